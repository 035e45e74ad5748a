"""Information measures. Samples become counts, and measures take counts."""

from fastprml.information._clustering import (
    adjusted_mutual_information,
    normalized_mutual_information,
)
from fastprml.information._contingencies import Contingency, contingency
from fastprml.information._dependence import (
    conditional_entropy,
    conditional_mutual_information,
    joint_entropy,
    mutual_information,
)
from fastprml.information._features import (
    mutual_information_matrix,
    mutual_information_p_values,
    mutual_information_scores,
    select_features,
)
from fastprml.information._histograms import Histogram, histogram
from fastprml.information._knn import knn_entropy, knn_mutual_information
from fastprml.information._measures import (
    cross_entropy,
    differential_entropy,
    entropy,
    js_divergence,
    kl_divergence,
    population_stability_index,
    surprisal,
)
from fastprml.information._report import DriftReference
from fastprml.information._significance import independence_test

__all__ = [
    "Contingency",
    "DriftReference",
    "Histogram",
    "adjusted_mutual_information",
    "conditional_entropy",
    "conditional_mutual_information",
    "contingency",
    "cross_entropy",
    "differential_entropy",
    "entropy",
    "histogram",
    "independence_test",
    "joint_entropy",
    "js_divergence",
    "kl_divergence",
    "knn_entropy",
    "knn_mutual_information",
    "mutual_information",
    "mutual_information_matrix",
    "mutual_information_p_values",
    "mutual_information_scores",
    "normalized_mutual_information",
    "population_stability_index",
    "select_features",
    "surprisal",
]

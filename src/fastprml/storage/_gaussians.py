"""The description of a Gaussian."""

import numpy as np

from fastprml.probability import Gaussian
from fastprml.storage._record import Fields, Record


def describe_gaussian(gaussian: Gaussian) -> Fields:
    spread, factor = ("covariance", "cholesky") if gaussian._is_full else ("variance", "sd")
    return {
        "mean": gaussian._mean,
        spread: gaussian._spread,
        factor: gaussian._factor,
        "labels": gaussian._labels,
    }


def restore_gaussian(record: Record) -> Gaussian:
    mean = record.array("mean", None)
    record.require(mean.ndim <= 1 and mean.size and np.isfinite(mean), "mean")
    if mean.ndim and record.has("covariance"):
        spread, factor = (record.array(name, mean.shape * 2) for name in ("covariance", "cholesky"))
        record.require(np.isfinite(spread) & (spread.diagonal() > 0), "covariance")
        record.require((factor.diagonal() > 0) & np.isfinite(factor), "cholesky")
        record.require(not np.triu(factor, 1).any(), "cholesky", "is not triangular")
    else:
        spread = record.array("variance", mean.shape)
        factor = record.masses("sd", mean.shape, ["f8"])
        record.require(spread >= 0, "variance")  # the square of an sd may be 0 or inf
        record.require(factor > 0, "sd")
    return Gaussian._from_parts(mean, spread, factor, record.labels_if_any("labels", mean.size))

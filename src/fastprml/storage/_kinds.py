"""The results that can be stored. `docs/storage.md` gives the description of each.

Format 1 is read for ever. To change a description, raise `FORMAT` and convert the older entries.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastprml import information, polynomial, probability
from fastprml.storage import _counts, _drift, _fits, _gaussians
from fastprml.storage._record import Fields, Record, flatten

FORMAT = 1


class Kind(NamedTuple):
    name: str  # in files, so it outlasts the name of the class
    describe: Callable[[Any], Fields]
    restore: Callable[[Record], object]


KINDS: dict[type, Kind] = {
    polynomial.PolynomialFit: Kind("fit", _fits.describe_fit, _fits.restore_fit),
    polynomial.MultivariatePolynomialFit: Kind(
        "multivariate_fit", _fits.describe_surface, _fits.restore_surface
    ),
    polynomial.BayesianPolynomialFit: Kind(
        "bayesian_fit", _fits.describe_bayesian, _fits.restore_bayesian
    ),
    polynomial.QuantilePolynomialFit: Kind(
        "quantile_fit", _fits.describe_quantile, _fits.restore_quantile
    ),
    polynomial.PolynomialSelection: Kind(
        "selection", _fits.describe_selection, _fits.restore_selection
    ),
    polynomial.PolynomialAccumulator: Kind(
        "accumulator", _fits.describe_accumulator, _fits.restore_accumulator
    ),
    information.Histogram: Kind("histogram", _counts.describe_histogram, _counts.restore_histogram),
    information.Contingency: Kind(
        "contingency", _counts.describe_contingency, _counts.restore_contingency
    ),
    information.DriftReference: Kind(
        "drift_reference", _drift.describe_reference, _drift.restore_reference
    ),
    probability.Gaussian: Kind(
        "gaussian", _gaussians.describe_gaussian, _gaussians.restore_gaussian
    ),
}
_BY_NAME = {kind.name: kind for kind in KINDS.values()}


def describe(result: object) -> Fields:
    if (kind := KINDS.get(type(result))) is None:
        raise TypeError(
            f"result is of type {type(result).__name__}, which cannot be stored. Pass one of "
            f"{', '.join(own.__name__ for own in KINDS)}; for plain arrays, use numpy.save."
        )
    return dict(flatten({"kind": kind.name, **kind.describe(result)}))


def restore(entries: Fields) -> object:
    """It uses the ``entries`` up."""
    record = Record(entries)
    result = _BY_NAME[record.text("kind", list(_BY_NAME))].restore(record)
    record.finish()
    return result

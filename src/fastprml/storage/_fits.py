"""The descriptions of fits, selections and accumulators.

The kernels trust the shapes of a fit's two records, and none of their values. So the records are
put together here from parts of the right shapes.
"""

import math

import numpy as np

from fastprml._arrays import FLOAT64, Array
from fastprml._input.times import clock_of
from fastprml.polynomial import (
    BayesianPolynomialFit,
    MultivariatePolynomialFit,
    PolynomialAccumulator,
    PolynomialFit,
    PolynomialSelection,
    QuantilePolynomialFit,
)
from fastprml.polynomial import _records as rows
from fastprml.polynomial._abscissa import PLAIN, Abscissa
from fastprml.polynomial._monomials import MAX_TERMS, monomials
from fastprml.polynomial._samples import MAX_DEGREE, ONE_SERIES, Layout
from fastprml.polynomial._statistics import LeastSquaresFit
from fastprml.storage._record import INTEGERS, MOST_DIMENSIONS, Fields, Record, as_objects

_WEIGHTINGS = {"none": rows.UNWEIGHTED, "sample_weight": rows.RELATIVE, "sigma": rows.SIGMA}
_X_TYPES = {
    "numbers": FLOAT64,
    "durations": np.dtype("m8[D]"),
    "naive times": np.dtype("M8[D]"),
    "zoned times": np.dtype("M8[D]", metadata={"zone": "UTC"}),
}
# In the order of the design record, each with the sign that it has there.
_DESIGN_SCALARS = {
    "n_observations": 1,
    "log_roots": 1,
    "lowest": -1,
    "highest": 1,
    "lightest": -1,
    "degrees_of_freedom": 1,
    "rank": 1,
    "condition": 1,
}


def _heights(terms: int) -> tuple[dict[str, int], dict[str, int]]:
    """The rows of each part of the design and of the solution. The last of either may be absent."""
    triangle = terms * (terms + 1) // 2
    design = dict.fromkeys(_DESIGN_SCALARS, 1) | dict.fromkeys(("nodes", "scales"), terms)
    design |= dict.fromkeys(("whitener", "power_whitener", "whitener_low"), triangle)
    solution = dict.fromkeys(("residual_norm", "r_squared"), 1)
    return design, solution | dict.fromkeys(("coefficients", "newton", "newton_low"), terms)


def _describe_records(terms: int, *records: Array) -> Fields:
    fields = {}
    for record, heights in zip(records, _heights(terms), strict=True):
        for name, height in heights.items():
            if len(record):
                fields[name], record = _signed(name, record[:height]), record[height:]
    return fields


def _read_records(record: Record, terms: int, series: int, has_low: bool) -> tuple[Array, Array]:
    designs = series if record.peek("nodes").shape[1:] != (1,) else 1
    optional = ("whitener_low", *["newton_low"] * (not has_low))
    design, solution = (
        np.concatenate(
            [
                _signed(name, record.array(name, (height, width)))
                for name, height in heights.items()
                if name not in optional or record.has(name)
            ]
        ).astype(FLOAT64, order="C", copy=False)
        for heights, width in zip(_heights(terms), (designs, series), strict=True)
    )
    count = design[rows.COUNT]
    record.require((count >= 0) & (count < 2**63), "n_observations")
    design.flags.writeable = solution.flags.writeable = False
    return design, solution


def _signed(name: str, part: Array) -> Array:
    return -part if _DESIGN_SCALARS.get(name) == -1 else part


def _describe_x(abscissa: Abscissa) -> Fields:
    kinds = {clock_of(dtype): kind for kind, dtype in _X_TYPES.items()}
    calendar = abscissa.clock.removeprefix("dates of the ").removesuffix(" calendar")
    return {
        "kind": kinds.get(abscissa.clock, "calendar"),
        "calendar": None if abscissa.clock in kinds else calendar,
        "origin": float(abscissa.origin),
        "ticks_per_week": float(abscissa.week),
    }


def _read_x(record: Record) -> Abscissa:
    kind = record.text("kind", [*_X_TYPES, "calendar"])
    own = {"calendar": record.text("calendar")} if kind == "calendar" else {}
    clock = clock_of(np.dtype("M8[D]", metadata=own) if own else _X_TYPES[kind])
    origin = int(record.number("origin", -(2.0**63), 2.0**64))
    abscissa = Abscissa(clock, origin, record.number("ticks_per_week", 1e-30, 1e30))
    return PLAIN if abscissa == PLAIN else abscissa


def _describe_series(layout: Layout) -> Fields:
    return {
        "shape": np.array(layout.shape, np.int64),
        "order": np.array(layout.order, np.int64),
        "sample_axis": layout.axis,
        "labels": list(layout.labels),
        "dims": as_objects(layout.dims) if layout.dims else None,
        "are_groups": layout.grouped,
    }


def _read_series(record: Record) -> Layout:
    if not record.has("shape"):
        return ONE_SERIES
    shape = tuple(record.masses("shape", (None,), INTEGERS).tolist())
    record.require(
        0 < len(shape) < MOST_DIMENSIONS and math.prod(filter(None, shape)) < 2**40, "shape"
    )
    order = tuple(record.array("order", (len(shape),), INTEGERS).tolist())
    record.require(sorted(order) == list(range(len(shape))), "order")
    labels = tuple(record.labels_if_any(f"labels.{i}", size) for i, size in enumerate(shape))
    dims = tuple(record.labels("dims", len(shape) + 1)) if record.has("dims") else ()
    axis, grouped = record.integer("sample_axis", 0, len(shape)), record.flag("are_groups")
    record.require(not grouped or (len(shape) == 1 and labels[0] is not None), "are_groups")
    return Layout(axis, shape, order, labels, dims, grouped)


def _describe_least_squares(fit: LeastSquaresFit) -> Fields:
    degree, intercept, ridge, penalize_intercept = fit._options[:4]
    return {
        "degree": degree,
        "intercept": bool(intercept),
        "ridge": ridge,
        "penalize_intercept": bool(penalize_intercept),
        "weighting": next(name for name, own in _WEIGHTINGS.items() if own == fit._weighting),
        "series": _describe_series(fit._layout) if fit._layout.shape else None,
        **_describe_records(fit._term_count(), fit._design, fit._solution),
    }


def _read_model(record: Record) -> tuple[rows.Options, int, Layout]:
    options = rows.Options(
        record.integer("degree", 0, MAX_DEGREE),
        record.flag("intercept"),
        record.number("ridge"),
        record.flag("penalize_intercept"),
    )
    weighting = _WEIGHTINGS[record.text("weighting", list(_WEIGHTINGS))]
    return options, weighting, _read_series(record.part("series"))


def describe_fit(fit: PolynomialFit) -> Fields:
    return _describe_least_squares(fit) | {"x": _describe_x(fit._abscissa)}


def restore_fit(record: Record) -> PolynomialFit:
    (options, weighting, layout), abscissa = _read_model(record), _read_x(record.part("x"))
    series = math.prod(layout.shape)
    has_low = series == 1 or weighting != rows.UNWEIGHTED
    records = _read_records(record, options.degree + 1, series, has_low)
    return PolynomialFit(*records, options.over(abscissa), weighting, abscissa, layout)


def describe_surface(fit: MultivariatePolynomialFit) -> Fields:
    return _describe_least_squares(fit) | {"powers": fit._monomials().powers, "columns": fit._names}


def restore_surface(record: Record) -> MultivariatePolynomialFit:
    options, weighting, layout = _read_model(record)
    powers = record.array("powers", (None, None), ("int16",))
    terms, variables = powers.shape
    is_whole = variables and terms == math.comb(variables + options.degree, options.degree)
    record.require(is_whole and terms <= MAX_TERMS, "powers", "does not match the degree")
    records = _read_records(record, terms, math.prod(layout.shape), has_low=True)
    record.require(powers == monomials(variables, options.degree).powers, "powers")
    names = record.labels_if_any("columns", variables)
    return MultivariatePolynomialFit(*records, options, weighting, layout, variables, names)


def describe_bayesian(fit: BayesianPolynomialFit) -> Fields:
    precisions = {"prior_precision": fit.prior_precision, "noise_precision": fit.noise_precision}
    return describe_fit(fit._fit) | precisions


def restore_bayesian(record: Record) -> BayesianPolynomialFit:
    fit, names = restore_fit(record), ("prior_precision", "noise_precision")
    record.require(fit._weighting == rows.SIGMA, "weighting")
    return BayesianPolynomialFit(fit, *(_precision(record, name, fit._layout) for name in names))


def _precision(record: Record, name: str, layout: Layout) -> float | Array:
    """One for all the series, or one for each, which is NaN if it has no rows."""
    if not record.peek(name).ndim:
        return record.number(name, math.ulp(0))
    precisions = record.array(name, layout.shape).view()
    record.require(~(precisions <= 0), name)
    precisions.flags.writeable = False
    return precisions


def describe_quantile(fit: QuantilePolynomialFit) -> Fields:
    return describe_fit(fit._fit) | {"quantile": fit.quantile, "loss": fit.loss}


def restore_quantile(record: Record) -> QuantilePolynomialFit:
    record.require(not record.has("series.shape"), "series.shape", "does not belong")
    quantile, loss = record.number("quantile", 0, 1), record.number("loss", 0, math.inf)
    return QuantilePolynomialFit(restore_fit(record), quantile, loss)


def describe_selection(selection: PolynomialSelection) -> Fields:
    return {
        "degrees": selection.degrees,
        "ridges": selection.ridges,
        "training_rms": selection.training_rms,
        "validation_rms": selection.validation_rms,
        "degree": selection.degree,
        "ridge": selection.ridge,
        "best": describe_fit(selection.best),
    }


def restore_selection(record: Record) -> PolynomialSelection:
    degrees, ridges = record.masses("degrees", (None,), INTEGERS), record.masses("ridges", (None,))
    shape = len(degrees), len(ridges)
    training, validation = (
        record.array(name, shape) for name in ("training_rms", "validation_rms")
    )
    degree, ridge = record.integer("degree", 0, MAX_DEGREE), record.number("ridge")
    best = restore_fit(record.part("best"))
    return PolynomialSelection(degrees, ridges, training, validation, degree, ridge, best)


def describe_accumulator(accumulator: PolynomialAccumulator) -> Fields:
    summary = accumulator._summary
    return {
        "degree": accumulator.degree,
        "n_observations": accumulator.n_observations,
        "error_growth": accumulator._condition,
        "x_was_rounded": bool(accumulator._rounded),
        "x": _describe_x(accumulator._abscissa),
        "summary": summary and {"degree": summary[0] - 1, **_describe_records(*summary)},
    }


def restore_accumulator(record: Record) -> PolynomialAccumulator:
    accumulator = PolynomialAccumulator(record.integer("degree", 0, MAX_DEGREE))
    accumulator._count = record.integer("n_observations", 0)
    accumulator._condition = float(
        record.array("error_growth", ())
    )  # inf or NaN once it has failed
    accumulator._rounded = record.flag("x_was_rounded")
    accumulator._abscissa = _read_x(record.part("x"))
    if accumulator._count:
        terms = record.integer("summary.degree", 0, accumulator.degree) + 1
        accumulator._summary = terms, *_read_records(record.part("summary"), terms, 1, has_low=True)
    return accumulator

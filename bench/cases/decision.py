"""Decisions, calibration and regression losses. The NumPy and JAX formulas check nothing."""

import math

import numpy as np

import fastprml as fp
from bench.cases._tables import arrange, distributions, jitted, table, tolerance
from bench.table import Case, Draw, Work, pick


def decide(rng, rows, columns, dtype="float64", layout="c", costs=False, threshold=None):
    posteriors = distributions(rng, (rows, columns), dtype, layout)
    # In float64, because float32 risks would order some near ties wrongly.
    loss = rng.random((columns, columns)) if costs else None

    def numpy():
        decisions = (posteriors @ loss).argmin(axis=1) if costs else posteriors.argmax(axis=1)
        if threshold is not None:
            largest = posteriors.max(axis=1) if costs else posteriors[np.arange(rows), decisions]
            decisions[largest <= threshold] = columns
        return decisions

    def formula(xp, p, loss):
        decisions = (p @ loss).argmin(axis=1) if costs else p.argmax(axis=1)
        if threshold is None:
            return decisions
        return xp.where(p.max(axis=1) <= threshold, columns, decisions)

    return Work(
        lambda: fp.decide(posteriors, loss=loss, reject_threshold=threshold),
        numpy,
        (posteriors,),
        jitted(formula, posteriors, loss),
        8 * rows,
    )


def expected_loss(rng, rows, columns, dtype, layout):
    posteriors = distributions(rng, (rows, columns), dtype, layout)
    loss = rng.random((columns, columns)).astype(dtype)
    return Work(
        lambda: fp.expected_loss(posteriors, loss),
        lambda: posteriors @ loss,
        (posteriors,),
        jitted(lambda xp, *arrays: xp.matmul(*arrays), posteriors, loss),
        posteriors.nbytes,
        tolerance(dtype),
    )


def normalized(terms):
    terms /= (terms @ np.ones(terms.shape[1], terms.dtype))[:, None]
    return terms


def normalized_product(_, *factors):
    terms = math.prod(factors)
    return terms / terms.sum(axis=1, keepdims=True)


def adjust_priors(rng, rows, columns, dtype="float64", layout="c"):
    posteriors = distributions(rng, (rows, columns), dtype, layout)
    training, true = distributions(rng, (2, columns), dtype)
    return Work(
        lambda: fp.adjust_priors(posteriors, training_priors=training, true_priors=true),
        lambda: normalized(posteriors * (true / training)),
        (posteriors,),
        jitted(normalized_product, posteriors, true / training),
        posteriors.nbytes,
        tolerance(dtype),
    )


def combine(rng, rows, columns, dtype, layout, models):
    tables = [distributions(rng, (rows, columns), dtype, layout) for _ in range(models)]
    priors = np.full(columns, 1 / columns, dtype)

    def numpy():
        terms = tables[0] * priors ** (1 - models)
        for other in tables[1:]:
            terms *= other
        return normalized(terms)

    return Work(
        lambda: fp.combine_posteriors(tables, priors),
        numpy,
        tuple(tables),
        jitted(normalized_product, priors ** (1 - models), *tables),
        tables[0].nbytes,
        tolerance(dtype),
    )


def calibration(rng, rows, columns, dtype="float64", layout="c", curve=False):
    probabilities = distributions(rng, (rows, columns), dtype, layout)
    labels, bins = rng.integers(columns, size=rows), 15

    def numpy():
        predicted = probabilities.argmax(axis=1)
        confidence = probabilities[np.arange(rows), predicted]
        slots = np.ceil(confidence * bins).astype(np.intp) - 1
        if not curve:
            return np.abs(np.bincount(slots, confidence - (predicted == labels))).sum() / rows
        counts = np.bincount(slots, minlength=bins)
        means = (np.bincount(slots, x, bins) / counts for x in (confidence, predicted == labels))
        return *means, counts

    def formula(xp, p, labels):
        confidence, is_right = p.max(axis=1).astype(float), p.argmax(axis=1) == labels
        slots = xp.ceil(confidence * bins).astype(int) - 1
        if not curve:
            return abs(xp.bincount(slots, confidence - is_right, length=bins)).sum() / rows
        counts = xp.bincount(slots, length=bins)
        sums = (xp.bincount(slots, x, length=bins) for x in (confidence, is_right.astype(float)))
        return *(own / counts for own in sums), counts

    function = fp.reliability_curve if curve else fp.calibration_error
    return Work(
        lambda: function(probabilities, labels),
        numpy,
        (probabilities, labels),
        jitted(formula, probabilities, labels),
        tolerance=tolerance(dtype),
    )


def classified(rng, rows, columns, dtype, layout):
    """Calibrated posteriors for balanced classes, of rows whose classes are not; and the labels."""
    labels = rng.choice(columns, rows, p=rng.dirichlet(np.full(columns, 2.0)))
    separation = 1 + np.sqrt(np.log(columns)) / 2
    logits = separation * rng.standard_normal((rows, columns))
    logits[np.arange(rows), labels] += separation**2
    return arrange(fp.softmax(logits), dtype, layout), labels


def rare_events(rng, size):
    forecasts, bins = rng.beta(0.5, 50, size), 10
    labels = (rng.random(size) < forecasts).astype(np.int64)

    def numpy():
        edges = np.sort(forecasts)[np.arange(1, bins) * size // bins - 1]
        slots = np.searchsorted(edges, forecasts)
        counts = np.bincount(slots)
        return tuple(np.bincount(slots, x) / counts for x in (forecasts, labels))

    def sklearn():
        from sklearn.calibration import calibration_curve

        return lambda: calibration_curve(labels, forecasts, n_bins=bins, strategy="quantile")[::-1]

    return Work(
        lambda: fp.reliability_curve(forecasts, labels, bins=bins, strategy="quantile")[:2],
        numpy,
        (forecasts, labels),
        {"scikit-learn": sklearn},
    )


def estimate_priors(rng, rows, columns, dtype="float64", layout="c"):
    posteriors, _ = classified(rng, rows, columns, dtype, layout)
    training = np.full(columns, 1 / columns)

    last_change = 1e-6 if posteriors.itemsize < 8 else 1e-8

    def step(xp, p, priors):
        """EM, with two matrix-vector products. It stops well short of our accuracy."""
        ratios = (priors / training).astype(p.dtype)
        shares = (1 / (p @ ratios)) @ p * ratios
        shares = shares / shares.sum(dtype=float)
        # A tiny prior that still grows moves little, but is far from its end.
        growth = (shares / (priors + 1e-300)).max() - 1
        return shares, xp.maximum(abs(shares - priors).max(), growth / 10)

    def numpy():
        priors, change = training, 1.0
        while change > last_change:
            priors, change = step(np, posteriors, priors)
        return priors

    def formula(xp, p):
        from jax.lax import while_loop

        start = training, 1.0
        return while_loop(lambda at: at[1] > last_change, lambda at: step(xp, p, at[0]), start)[0]

    return Work(
        lambda: fp.estimate_priors(posteriors, training_priors=training),
        numpy,
        (posteriors,),
        jitted(formula, posteriors),
        tolerance=1e-2,
    )


def reject_threshold(rng, rows, columns, dtype="float64", layout="c"):
    posteriors, labels = classified(rng, rows, columns, dtype, layout)

    def numpy():
        predicted = posteriors.argmax(axis=1)
        confidence = posteriors[np.arange(rows), predicted]
        order = confidence.argsort()[::-1]
        confidence = np.append(confidence[order], 0)
        meets = (predicted != labels)[order].cumsum() <= 0.05 * np.arange(1, rows + 1)
        last = np.flatnonzero(meets & (confidence[:-1] > confidence[1:]))
        return confidence[last[-1] + 1] if len(last) else 1.0

    def formula(xp, p, labels):
        confidence, is_wrong = p.max(axis=1), p.argmax(axis=1) != labels
        order = confidence.argsort()[::-1]
        confidence = xp.append(confidence[order], 0)
        meets = is_wrong[order].cumsum() <= 0.05 * xp.arange(1, rows + 1)
        return xp.where(meets & (confidence[:-1] > confidence[1:]), confidence[1:], 1).min()

    return Work(
        lambda: fp.choose_reject_threshold(posteriors, labels, max_error=0.05),
        numpy,
        (posteriors, labels),
        jitted(formula, posteriors, labels),
    )


def temperature(rng, rows, columns, dtype="float64", layout="c"):
    rows = max(rows, 8)
    labels, index = rng.integers(columns, size=rows), np.arange(rows)
    logits = 2.5 * rng.standard_normal((rows, columns), np.float32)
    logits[index, labels] += 7.5
    logits[0, labels[0]] = logits[0].min() - 0.1
    logits = arrange(logits, dtype, layout)

    def numpy():
        """Newton's method on the logarithm of the inverse temperature."""
        gaps = logits.max(axis=1, keepdims=True) - logits
        label_gap, beta, step = gaps[index, labels].sum(dtype=float), 1.0, 1.0
        while abs(step) > 1e-4:
            mass = gaps * -beta
            totals = np.exp(mass, out=mass).sum(axis=1)
            mass *= gaps
            means = mass.sum(axis=1) / totals
            bend = beta * np.sum(np.einsum("ij,ij->i", mass, gaps) / totals - means**2)
            step = np.clip(np.log(means.sum() / label_gap) * means.sum() / bend, -1, 1)
            beta *= float(np.exp(step))
        return 1 / beta

    def sklearn():
        from sklearn.calibration import _TemperatureScaling

        return lambda: 1 / _TemperatureScaling().fit(logits, labels).beta_

    return Work(
        lambda: fp.fit_temperature(logits, labels),
        numpy,
        (logits, labels),
        {"scikit-learn": sklearn},
        tolerance=1e-2,
    )


def minkowski_loss(rng, rows, columns, dtype, layout, q, weighted):
    shape = (rows, columns) if columns > 1 else rows
    predictions, targets = (arrange(rng.normal(size=shape), dtype, layout) for _ in range(2))
    weights = rng.random(rows) if weighted else None

    def numpy():
        errors = predictions - targets
        if q != 2:
            np.abs(errors, out=errors)
        if q != 1:
            errors **= q
        return np.sum(weights @ errors) / weights.sum() if weighted else errors.sum() / rows

    def formula(xp, y, t, weights):
        errors = (abs(y - t) ** q).reshape(rows, -1).sum(axis=1)
        return xp.average(errors, weights=weights)

    return Work(
        lambda: fp.minkowski_loss(predictions, targets, q, sample_weight=weights),
        numpy,
        (predictions, targets),
        jitted(formula, predictions, targets, weights),
        tolerance=tolerance(dtype),
    )


def minkowski_estimate(rng, size, q):
    values = rng.exponential(size=size).round(2 if q < 1 else 12)

    def numpy():
        if q < 1:
            levels, counts = np.unique(values, return_counts=True)
            return levels[
                (np.abs(levels[:, None] - levels) ** q @ counts if q else -counts).argmin()
            ]
        if q in (1, 2):
            return np.median(values) if q == 1 else values.mean()
        from scipy.optimize import brentq

        def slope(y):
            errors = y - values
            return np.copysign(np.abs(errors) ** (q - 1), errors).sum()

        return brentq(slope, values.min(), values.max())

    peers = jitted(lambda xp, x: xp.median(x) if q == 1 else x.mean(), values)
    return Work(
        lambda: fp.minkowski_estimate(values, q), numpy, (values,), peers if q in (1, 2) else {}
    )


def decompose(rng, rows, columns, dtype, layout):
    joint = arrange(distributions(rng, rows * columns).reshape(rows, columns), dtype, layout)
    predictions, values = rng.random(rows).astype(dtype), rng.random(columns).astype(dtype)

    def formula(_, predictions, values, joint):
        p_x = joint.sum(axis=1)
        best = joint @ values / p_x
        return p_x @ (predictions - best) ** 2, (joint * (values - best[:, None]) ** 2).sum()

    return Work(
        lambda: fp.decompose_squared_loss(predictions, values, joint),
        lambda: formula(np, predictions, values, joint),
        (joint,),
        jitted(formula, predictions, values, joint),
        tolerance=tolerance(dtype),
    )


def decide_parameters(rng, size):
    costs = pick(rng, False, True)
    shape = table(rng, size, widest=300 if costs else 250_000)
    return shape | {"costs": costs, "threshold": pick(rng, None, 0.4)}


def loss_parameters(rng, size):
    shape = table(rng, size)
    shape = pick(rng, shape, shape | {"rows": size, "columns": 1})
    return shape | {"q": pick(rng, 0.5, 1, 1.5, 2, 3), "weighted": pick(rng, False, True)}


MILLION_ROWS = {"rows": 10**6, "columns": 10}

CASES = [
    Case("decide, 1M × 10", decide, MILLION_ROWS, 3),
    Case(
        "decide with costs and rejection, 1M × 10",
        decide,
        MILLION_ROWS | {"costs": True, "threshold": 0.4},
        3,
    ),
    Case("adjust_priors, 1M × 10", adjust_priors, MILLION_ROWS, 3),
    Case("calibration_error, 1M × 10", calibration, MILLION_ROWS, 3),
    Case("reliability_curve by quantiles, 1M", rare_events, {"size": 10**6}),
    Case("estimate_priors, 1M × 10", estimate_priors, MILLION_ROWS),
    Case("choose_reject_threshold, 1M × 10", reject_threshold, MILLION_ROWS),
    Case(
        "fit_temperature, 50k × 1000, float32",
        temperature,
        {"rows": 50_000, "columns": 1000, "dtype": "float32"},
        {"scikit-learn": 3},
    ),
]

DRAWS = [
    Draw("decide", decide, decide_parameters),
    Draw("expected_loss", expected_loss, lambda rng, size: table(rng, size, widest=300)),
    Draw("adjust_priors", adjust_priors, table),
    Draw(
        "combine_posteriors",
        combine,
        lambda rng, size: table(rng, size // 2) | {"models": pick(rng, 2, 3)},
    ),
    Draw("calibration_error", calibration, table),
    Draw("reliability_curve", calibration, lambda rng, size: table(rng, size) | {"curve": True}),
    Draw(
        "reliability_curve by quantiles",
        rare_events,
        lambda _, size: {"size": size // 10 * 10 + 10},
    ),
    Draw(
        "estimate_priors", estimate_priors, lambda rng, size: table(rng, size, widest=1000), 10**7
    ),
    Draw("choose_reject_threshold", reject_threshold, table),
    Draw("fit_temperature", temperature, table, 10**7),
    Draw("minkowski_loss", minkowski_loss, loss_parameters),
    Draw(
        "minkowski_estimate",
        minkowski_estimate,
        lambda rng, size: {"size": size, "q": pick(rng, 0, 0.5, 1, 1.5, 2, 3)},
        10**7,
    ),
    Draw("decompose_squared_loss", decompose, table),
]

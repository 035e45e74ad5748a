"""Bayes' rule, tables, moments and the Gaussian. The NumPy and JAX formulas check nothing."""

import numpy as np

import fastprml as fp
from bench.cases._tables import arrange, distributions, jitted, table, tolerance
from bench.table import Case, Draw, Work, pick


def posterior(rng, rows, columns, dtype="float64", layout="c", logs=False):
    prior = distributions(rng, columns, dtype)
    likelihood = arrange(
        rng.normal(-9, 3, (rows, columns)) if logs else rng.random((rows, columns)), dtype, layout
    )
    ones = np.ones(columns, dtype)

    def numpy():
        if logs:
            terms = likelihood + np.log(prior)
            top = terms.max(axis=1)
            terms -= top[:, None]
            np.exp(terms, out=terms)
        else:
            terms, top = likelihood * prior, 0
        evidence = terms @ ones
        terms /= evidence[:, None]
        return terms, np.log(evidence) + top

    def scipy():
        from scipy.special import logsumexp, softmax

        def call():
            terms = likelihood + np.log(prior)
            return softmax(terms, axis=1), logsumexp(terms, axis=1)

        return call

    def formula(xp, prior, likelihood):
        terms = likelihood + xp.log(prior) if logs else likelihood * prior
        top = terms.max(axis=1) if logs else 0
        terms = xp.exp(terms - top[:, None]) if logs else terms
        evidence = terms.sum(axis=1)
        return terms / evidence[:, None], xp.log(evidence) + top

    argument = {"log_likelihood" if logs else "likelihood": likelihood}
    return Work(
        lambda: fp.posterior(prior, **argument),
        numpy,
        (likelihood,),
        jitted(formula, prior, likelihood) | ({"SciPy": scipy} if logs else {}),
        likelihood.nbytes + rows * likelihood.itemsize,
        tolerance(dtype),
    )


def gaussian(rng, columns):
    if not columns:
        return fp.Gaussian(0.5, sd=2)
    root = rng.normal(size=(columns, 2 * columns))
    return fp.Gaussian(rng.normal(size=columns), covariance=root @ root.T / columns)


def points(rng, rows, columns, dtype, layout):
    return arrange(rng.normal(1, 1, (rows, columns) if columns else rows), dtype, layout)


def log_density(rng, rows, columns, dtype="float64", layout="c", exponentiate=False):
    model, x = gaussian(rng, columns), points(rng, rows, columns, dtype, layout)
    mean, peak = np.asarray(model.mean, dtype), model.logpdf(model.mean)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(model.covariance))).T.astype(dtype)
    name = "pdf" if exponentiate else "logpdf"

    def numpy():
        z = x - mean
        if columns:
            z = z @ whitening
            z = np.einsum("ij,ij->i", z, z)
        else:
            z *= z
        z *= -0.5 if columns else -0.5 / model.variance
        z += peak
        return np.exp(z, out=z) if exponentiate else z

    def scipy():
        from scipy import stats

        frozen = (
            stats.multivariate_normal(model.mean, model.covariance)
            if columns
            else stats.norm(model.mean, model.sd)
        )
        return lambda: getattr(frozen, name)(x)

    def formula(xp, x, mean, whitening):
        z = (
            (((x - mean) @ whitening) ** 2).sum(axis=1)
            if columns
            else (x - mean) ** 2 / model.variance
        )
        return xp.exp(peak - z / 2) if exponentiate else peak - z / 2

    method, peers = getattr(model, name), {"SciPy": scipy} | jitted(formula, x, mean, whitening)
    return Work(lambda: method(x), numpy, (x,), peers, rows * x.itemsize, tolerance(dtype))


def fit(rng, rows, columns, dtype="float64", layout="c", weighted=False):
    x = points(rng, max(rows, 2 * columns), columns, dtype, layout)
    weights = rng.random(len(x)) if weighted else None
    p = weights / weights.sum() if weighted else np.full(len(x), 1 / len(x))

    def ours():
        model = fp.Gaussian.fit(x, sample_weight=weights)
        return model.mean, model.covariance

    def formula(xp, x, p):
        mean = p @ x if columns or weighted else x.mean(dtype=float)
        centred = x - mean
        spread = (centred.T * p) @ centred if weighted else centred.T @ centred / len(x)
        # The factor must be used, or JAX would leave it out.
        return mean, (spread + 0 * xp.linalg.cholesky(spread) if columns else spread)

    def scipy():
        from scipy import stats

        if columns:
            return lambda: stats.multivariate_normal.fit(x)
        return lambda: (lambda mean, sd: (mean, sd**2))(*stats.norm.fit(x))

    def sklearn():
        from sklearn.covariance import EmpiricalCovariance

        model = EmpiricalCovariance(store_precision=False)
        return lambda: (model.fit(x).location_, model.covariance_)

    peers = {} if weighted else {"SciPy": scipy} | ({"scikit-learn": sklearn} if columns else {})
    peers, inputs = peers | jitted(formula, x, p), (x, weights) if weighted else (x,)
    return Work(ours, lambda: formula(np, x, p), inputs, peers, 0, tolerance(dtype))


def sample(rng, rows, columns, **_):
    model = gaussian(rng, columns)
    factor = np.linalg.cholesky(np.atleast_2d(model.covariance)).T

    def numpy():
        generator = np.random.default_rng(0)
        if not columns:
            return generator.normal(model.mean, model.sd, rows)
        return generator.standard_normal((rows, columns)) @ factor + model.mean

    return Work(lambda: model.sample(rows, 0), numpy, (), output_bytes=8 * rows * max(columns, 1))


def divergence(rng, columns):
    p, q = gaussian(rng, columns), gaussian(rng, columns)

    arrays = p.covariance, q.covariance, p.mean - q.mean

    def formula(xp, first, second, gap):
        solved = xp.linalg.solve(second, xp.column_stack([first, gap]))
        own, other = (xp.linalg.slogdet(matrix)[1] for matrix in (first, second))
        entropy = (own + columns * np.log(2 * np.pi * np.e)) / 2
        return (solved.trace() - columns + other - own + gap @ solved[:, -1]) / 2, entropy

    return Work(
        lambda: (p.kl_divergence(q), p.entropy()),
        lambda: formula(np, *arrays),
        arrays,
        jitted(formula, *arrays),
    )


def moment(rng, rows, columns, dtype, layout, axis, weighted, spread):
    x = (
        points(rng, rows, columns, dtype, layout)
        if axis is not None
        else points(rng, rows * columns, 0, dtype, layout)
    )
    axis = axis or 0
    p = distributions(rng, x.shape[axis], dtype) if weighted else None

    def formula(_, x, p):
        if not weighted:
            return x.var(axis) if spread else x.mean(axis)
        samples = x.T if axis else x
        mean = p @ samples
        return p @ (samples - mean) ** 2 if spread else mean

    function = fp.variance if spread else fp.expectation
    return Work(
        lambda: function(x, p, axis=axis),
        lambda: formula(np, x, p),
        (x, p) if weighted else (x,),
        jitted(formula, x, p),
        tolerance=tolerance(dtype),
    )


def covariance(rng, rows, columns, dtype, layout, others):
    x = points(rng, rows, columns, dtype, layout)
    y = points(rng, rows, others, dtype, layout) if others else None

    def formula(_, x, y):
        centred = x - x.mean(axis=0)
        return centred.T @ (y - y.mean(axis=0) if others else centred) / rows

    return Work(
        lambda: fp.covariance(x, y),
        lambda: formula(np, x, y),
        (x, y) if others else (x,),
        jitted(formula, x, y),
        tolerance=tolerance(dtype),
    )


def rule(rng, rows, columns, dtype, layout, axis, name):
    joint = arrange(distributions(rng, rows * columns).reshape(rows, columns), dtype, layout)
    values = rng.random(joint.shape[1 - axis]).astype(dtype)
    prior, likelihood = (
        joint.sum(axis=0),
        arrange(joint / joint.sum(axis=0, dtype=float), dtype, layout),
    )
    prior /= prior.sum()
    ours, formula, written = {
        "marginal": (lambda: fp.marginal(joint, axis), lambda _, joint: joint.sum(1 - axis), 0),
        "conditional": (
            lambda: fp.conditional(joint, axis),
            lambda _, joint: joint / joint.sum(1 - axis, keepdims=True),
            joint.nbytes,
        ),
        "joint_distribution": (
            lambda: fp.joint_distribution(prior, likelihood),
            lambda _, likelihood: likelihood * prior,
            joint.nbytes,
        ),
        "conditional_expectation": (
            lambda: fp.conditional_expectation(values, joint, axis),
            lambda _, joint: (values @ joint if axis else joint @ values) / joint.sum(1 - axis),
            0,
        ),
    }[name]
    read = likelihood if name == "joint_distribution" else joint
    return Work(
        ours, lambda: formula(np, read), (read,), jitted(formula, read), written, tolerance(dtype)
    )


def transformed(rng, size, dtype):
    y = (rng.random(size) + 0.1).astype(dtype)

    def laplace(x, xp=np):
        return xp.exp(-abs(x)) / 2

    def formula(xp, y):
        return laplace(xp.log(y), xp) * abs(xp.reciprocal(y))

    density = fp.transform_density(laplace, np.log, np.reciprocal)
    return Work(
        lambda: density(y),
        lambda: formula(np, y),
        (y,),
        jitted(formula, y),
        y.nbytes,
    )


def sample_shape(rng, size):
    shape = table(rng, size, widest=min(500, int(size**0.5)))
    return pick(rng, shape, shape, shape | {"rows": size, "columns": 0})


def rule_draw(name):
    return Draw(
        name, rule, lambda rng, size: table(rng, size) | {"axis": pick(rng, 0, 1), "name": name}
    )


def moment_draw(name):
    def parameters(rng, size):
        return table(rng, size) | {
            "axis": pick(rng, None, 0, 1),
            "weighted": pick(rng, False, True),
            "spread": name == "variance",
        }

    return Draw(name, moment, parameters)


CASES = [
    Case("posterior, 1M × 10", posterior, {"rows": 10**6, "columns": 10}, 3),
    Case(
        "posterior from logarithms, 1M × 10",
        posterior,
        {"rows": 10**6, "columns": 10, "logs": True},
        3,
    ),
    Case("Gaussian.logpdf, 1M × 8", log_density, {"rows": 10**6, "columns": 8}),
    Case("Gaussian.logpdf, 10M scalars", log_density, {"rows": 10**7, "columns": 0}),
    Case("Gaussian.fit, 1M × 8", fit, {"rows": 10**6, "columns": 8}),
    Case("Gaussian.fit, 10M scalars", fit, {"rows": 10**7, "columns": 0}),
]

DRAWS = [
    Draw(
        "posterior",
        posterior,
        lambda rng, size: table(rng, size) | {"logs": pick(rng, False, True)},
    ),
    Draw(
        "Gaussian.logpdf and pdf",
        log_density,
        lambda rng, size: sample_shape(rng, size) | {"exponentiate": pick(rng, False, True)},
    ),
    Draw(
        "Gaussian.fit",
        fit,
        lambda rng, size: sample_shape(rng, size) | {"weighted": pick(rng, False, True)},
    ),
    Draw("Gaussian.sample", sample, sample_shape, 10**7),
    Draw(
        "Gaussian.kl_divergence and entropy",
        divergence,
        lambda _, size: {"columns": int(size**0.5)},
        10**6,
    ),
    Draw(
        "covariance",
        covariance,
        lambda rng, size: table(rng, size, widest=500) | {"others": pick(rng, 0, 0, 1, 5)},
    ),
    Draw(
        "transform_density",
        transformed,
        lambda rng, size: {"size": size, "dtype": pick(rng, "float32", "float64")},
    ),
    *map(moment_draw, ["expectation", "variance"]),
    *map(rule_draw, ["marginal", "conditional", "joint_distribution", "conditional_expectation"]),
]

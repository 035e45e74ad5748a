"""Curve fitting. The baseline is NumPy's fastest way, raw normal equations, where they work."""

import numpy as np

import fastprml as fp
from bench.cases._polynomial_tables import by_group, quantile_fit, rolling_slope, smoothing
from bench.table import Case, Draw, Work, log_uniform, pick

LOOSE = 1e-3  # raw normal equations keep few digits at degree 9


def curve(rng, rows, dtype="float64", spread="uniform", noise=0.1, strided=False):
    x = {
        "uniform": lambda: rng.uniform(-1, 1, rows),
        "sorted": lambda: np.linspace(-1, 1, rows),
        "normal": lambda: rng.normal(0, 0.4, rows),
        "counts": lambda: np.minimum(rng.poisson(3, rows), 12) / 6 - 1,
        "lognormal": lambda: rng.lognormal(-2, 0.7, rows),
    }[spread]()
    y = 1 + x + np.sin(3 * x) * (noise > 1e-3) + noise * rng.standard_normal(rows)
    if strided:
        return np.column_stack([x, y]).astype(dtype).T
    return x.astype(dtype), y.astype(dtype)


def powers_of(x, degree):
    """A row for each power, which is the faster layout for large x."""
    if len(x) < 300:
        return np.vander(x.astype(float, copy=False), degree + 1, increasing=True).T
    powers = np.empty((degree + 1, len(x)))
    powers[0] = 1
    for k in range(degree):
        np.multiply(powers[k], x, out=powers[k + 1])
    return powers


def solve_normal(powers, y, weights=None, ridge=0.0):
    weighted = powers if weights is None else powers * weights
    gram = weighted @ powers.T
    if ridge:
        gram[1:, 1:] += ridge * np.eye(len(gram) - 1)
    return np.linalg.solve(gram, weighted @ y)


def one_fit(rng, rows, degree, weighted=False, ridge=0.0, gaps=False, **shape):
    x, y = curve(rng, rows, **shape)
    weights = rng.uniform(0.5, 2, rows) if weighted else None
    if gaps:
        y[3::10] = np.nan
    policy = "omit" if gaps else "raise"

    def numpy():
        if not gaps:
            return solve_normal(powers_of(x, degree), y, weights, ridge)
        kept = ~np.isnan(y)
        powers = powers_of(x[kept], degree)
        return solve_normal(powers, y[kept], weights[kept] if weighted else None, ridge)

    def ours():
        return fp.fit_polynomial(
            x, y, degree, sample_weight=weights, ridge=ridge, nan_policy=policy
        ).coefficients

    def scipy():
        from scipy.linalg import lstsq

        return lambda: lstsq(powers_of(x, degree).T, y, check_finite=False, lapack_driver="gelsy")[
            0
        ]

    def torch():
        import torch

        tx, ty = torch.from_numpy(x).double(), torch.from_numpy(y).double()

        def call():
            powers = torch.linalg.vander(tx, N=degree + 1)
            return torch.linalg.solve(powers.T @ powers, powers.T @ ty)

        return call

    def jax():
        import jax
        import jax.numpy as jnp

        @jax.jit
        def call(x, y):
            powers = jnp.stack([x**k for k in range(degree + 1)])
            return jnp.linalg.solve(powers @ powers.T, powers @ y)

        jax.config.update("jax_enable_x64", True)
        jx, jy = jnp.asarray(x, float), jnp.asarray(y, float)
        return lambda: call(jx, jy).block_until_ready()

    peers = {}
    if not (ridge or gaps):
        roots = np.sqrt(weights) if weighted else None
        peers["np.polyfit"] = lambda: lambda: np.polyfit(x, y, degree, w=roots)[::-1]
        if not weighted:
            peers |= {"SciPy": scipy, "PyTorch": torch, "JAX": jax}
    inputs = (x, y, weights) if weighted else (x, y)
    return Work(ours, numpy, inputs, peers, tolerance=LOOSE)


def many_fits(rng, series, rows, degree, own="nothing", axis=0, dtype="float64", noise=1.0):
    x = np.linspace(-1, 1, rows)
    y = noise * rng.standard_normal((rows, series)) + rng.normal(10, 1, series) + x[:, None]
    weights = rng.uniform(0.5, 2, y.shape) if own == "weights" else None
    if own == "gaps":
        y[degree + 1 :][rng.random((rows - degree - 1, series)) < 0.1] = np.nan
    y = y.astype(dtype)
    if axis:
        y, weights = y.T.copy(), None if weights is None else weights.T.copy()
    policy = "omit" if own == "gaps" else "raise"

    def numpy():
        columns = y.T if axis else y
        if own == "nothing":
            return np.linalg.pinv(powers_of(x, degree).T) @ columns
        if own == "gaps":
            present = ~np.isnan(columns)
            counted, weighted = present.astype(float), np.where(present, columns, 0)
        else:
            counted = weights.T if axis else weights
            weighted = counted * columns
        powers, index = powers_of(x, 2 * degree), np.arange(degree + 1)
        grams = (powers @ counted).T[:, index[:, None] + index]
        return np.linalg.solve(grams, (powers[: degree + 1] @ weighted).T[..., None])[..., 0].T

    def xarray():
        import xarray

        cube = xarray.DataArray(y, dims=("s", "x") if axis else ("x", "s"), coords={"x": x})
        return lambda: cube.polyfit("x", degree, skipna=True).polyfit_coefficients.values[::-1]

    def ours():
        return fp.fit_polynomial(
            x, y, degree, sample_weight=weights, axis=axis, nan_policy=policy
        ).coefficients

    peers = {"xarray": xarray} if own == "gaps" else {}
    inputs = (y,) if weights is None else (y, weights)
    return Work(ours, numpy, inputs, peers, 8 * series * (degree + 1), LOOSE)


def horner(coefficients, x):
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def prediction(rng, rows, degree, method="call", **shape):
    fit = fp.fit_polynomial(*curve(rng, 200), degree)
    x, y = curve(rng, rows, **shape)
    w, covariance, wide = fit.coefficients, fit.covariance, lambda: x.astype(float, copy=False)

    def band():
        from scipy.special import stdtrit

        powers = powers_of(x, degree)
        width = np.sqrt(np.einsum("ij,ij->j", covariance @ powers, powers))
        width *= stdtrit(199 - degree, 0.975)
        centre = w @ powers
        return centre - width, centre + width

    ours, numpy = {
        "call": (lambda: fit(x), lambda: horner(w, wide())),
        "derivative": (lambda: fit.derivative(x), lambda: np.polyval(np.polyder(w[::-1]), wide())),
        "rms": (lambda: fit.rms(x, y), lambda: np.sqrt(np.mean((horner(w, wide()) - y) ** 2))),
        "band": (lambda: fit.confidence_interval(x), band),
    }[method]
    outputs = {"rms": 0, "band": 2}.get(method, 1)
    return Work(ours, numpy, (x, y) if method == "rms" else (x,), {}, 8 * rows * outputs)


def selection(rng, rows, top, folds=10, ridges=(0.0,)):
    x, y = curve(rng, rows)

    def parts():
        return np.array_split(np.random.default_rng(0).permutation(rows), folds)

    def numpy():
        powers, squares = powers_of(x, top), np.zeros((top + 1, len(ridges)))
        gram, products = powers @ powers.T, powers @ y
        for part in [None] if folds == "loo" else parts():
            held, target = (powers, y) if part is None else (powers[:, part], y[part])
            left = gram if part is None else gram - held @ held.T
            right = products if part is None else products - held @ target
            for terms, j in np.ndindex(squares.shape):
                k = terms + 1
                matrix = left[:k, :k] + np.diag([0] + [ridges[j]] * terms)
                errors = np.linalg.solve(matrix, right[:k]) @ held[:k] - target
                if part is None:
                    errors /= 1 - np.einsum("ij,ij->j", np.linalg.inv(matrix) @ held[:k], held[:k])
                squares[terms, j] += errors @ errors
        return np.sqrt(squares / rows)

    def grid_search():
        from sklearn.linear_model import LinearRegression
        from sklearn.model_selection import GridSearchCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import PolynomialFeatures

        search = GridSearchCV(
            make_pipeline(PolynomialFeatures(), LinearRegression(fit_intercept=False)),
            {"polynomialfeatures__degree": range(top + 1)},
            cv=[(np.delete(np.arange(rows), part), part) for part in parts()],
            scoring="neg_mean_squared_error",
        )
        return lambda: np.sqrt(-search.fit(x[:, None], y).cv_results_["mean_test_score"])[:, None]

    def ours():
        return fp.select_polynomial(x, y, range(top + 1), ridges=ridges, folds=folds).validation_rms

    peers = {"GridSearchCV": grid_search} if folds != "loo" and ridges == (0.0,) else {}
    return Work(ours, numpy, (x, y), peers, tolerance=1e-2)


def surface(rng, rows, variables, degree, order="C", dtype="float64", predict=False):
    x = rng.uniform(-1, 1, (rows, variables)).astype(dtype, order=order)
    y = np.sin(x.sum(axis=1, dtype=float)) + 0.1 * rng.standard_normal(rows)
    fit = fp.fit_multivariate_polynomial(x, y, degree)
    numbers = {tuple(row): k for k, row in enumerate(fit.powers)}
    unit = np.eye(variables, dtype=int)
    steps = [(numbers[tuple(p - unit[p.argmax()])], p.argmax()) for p in fit.powers[1:]]

    def table():
        columns, terms = x.T.astype(float, order="C"), np.empty((len(numbers), rows))
        terms[0] = 1
        for k, (parent, variable) in enumerate(steps, 1):
            np.multiply(terms[parent], columns[variable], out=terms[k])
        return terms

    def sklearn():
        from sklearn.linear_model import LinearRegression
        from sklearn.preprocessing import PolynomialFeatures

        model = LinearRegression(fit_intercept=False, copy_X=False)
        return lambda: model.fit(PolynomialFeatures(degree).fit_transform(x), y).coef_

    if predict:
        return Work(lambda: fit(x), lambda: fit.coefficients @ table(), (x,), {}, 8 * rows)
    return Work(
        lambda: fp.fit_multivariate_polynomial(x, y, degree).coefficients,
        lambda: solve_normal(table(), y),
        (x, y),
        {"scikit-learn": sklearn},
        tolerance=LOOSE,
    )


def bayesian(rng, rows, degree, **shape):
    x, y = curve(rng, rows, **shape)

    def numpy():
        powers = powers_of(x, degree)
        return np.linalg.solve(powers @ powers.T + 0.01 * np.eye(degree + 1), powers @ y)

    def ours():
        fit = fp.fit_bayesian_polynomial(x, y, degree, prior_precision=1, noise_precision=100)
        return fit.coefficients

    return Work(ours, numpy, (x, y), tolerance=LOOSE)


def evidence(rng, rows, degree, **shape):
    x, y = curve(rng, rows, **shape | {"noise": 0.1})

    def sklearn():
        from sklearn.linear_model import BayesianRidge

        flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
        model = BayesianRidge(fit_intercept=False, tol=1e-6, **flat)
        return lambda: model.fit(powers_of(x, degree).T, y).coef_

    def ours():
        return fp.fit_bayesian_polynomial(x, y, degree).coefficients

    return Work(ours, None, (x, y), {"scikit-learn": sklearn}, tolerance=LOOSE)


def reading(rng, size):
    """Readings off a quadratic calibration curve. The peer finds the same three roots."""
    x = np.linspace(0, 1, 30)
    y, unknowns = x + x**2 / 4 + rng.normal(0, 0.01, 30), rng.uniform(0.1, 1.1, size)
    fit = fp.fit_polynomial(x, y, 2)

    def scipy():
        from scipy import stats
        from scipy.optimize.elementwise import find_root

        w, covariance = np.polyfit(x, y, 2, cov=True)
        variance = np.bincount(np.add.outer(range(3), range(3)).ravel(), covariance.ravel())
        variance[-1] += np.square(np.polyval(w, x) - y).sum() / 27
        sides = np.array([[0], [1], [-1]]) * stats.t.ppf(0.975, 27)

        def miss(x, y, side):
            return np.polyval(w, x) + side * np.sqrt(np.polyval(variance, x)) - y

        return lambda: tuple(find_root(miss, (0, 1), args=(unknowns, sides)).x)

    return Work(lambda: tuple(fit.inverse(unknowns)), None, (unknowns,), {"SciPy": scipy})


def cube(rng, series, rows, gaps):
    import xarray as xr

    from fastprml.xarray import fit_polynomial

    values = rng.standard_normal((rows, series))
    values[3:][rng.random((rows - 3, series)) < 0.1 * gaps] = np.nan
    array = xr.DataArray(values, {"year": np.arange(rows)}, ("year", "site"))

    def xarray():
        return array.polyfit("year", 1, skipna=gaps).polyfit_coefficients.values[::-1]

    return Work(
        lambda: fit_polynomial(array, "year", 1, nan_policy="omit").coefficients.values,
        None,
        (values,),
        {"xarray": lambda: xarray},
    )


def stream(rng, rows, degree, chunks, **shape):
    x, y = curve(rng, rows, **shape)
    parts = list(zip(np.array_split(x, chunks), np.array_split(y, chunks), strict=True))

    def ours():
        accumulator = fp.PolynomialAccumulator(degree)
        for part in parts:
            accumulator.add(*part)
        return accumulator.fit().coefficients

    def numpy():
        gram = products = 0
        for part_x, part_y in parts:
            powers = powers_of(part_x, degree)
            gram, products = gram + powers @ powers.T, products + powers @ part_y
        return np.linalg.solve(gram, products)

    return Work(ours, numpy, (x, y), tolerance=LOOSE)


YEAR = {"rows": 365, "degree": 2}

CASES = [
    *(
        Case(f"fit, {name} points, degree {degree}", one_fit, {"rows": rows, "degree": degree}, 4)
        for name, rows in {"1M": 10**6, "10M": 10**7}.items()
        for degree in (1, 3, 9)
    ),
    Case("fit, 1,000 points, degree 3", one_fit, {"rows": 1000, "degree": 3}, 2),
    Case("fit, 20 points, degree 2", one_fit, {"rows": 20, "degree": 2}, 1),
    Case(
        "weighted fit, 1M points, degree 3",
        one_fit,
        {"rows": 10**6, "degree": 3, "weighted": True},
        4,
    ),
    Case("prediction, 1M points, degree 3", prediction, {"rows": 10**6, "degree": 3}, 4),
    Case("100k series of 365, shared x", many_fits, {"series": 10**5, **YEAR}, 1),
    Case("100k series of 365, by rows", many_fits, {"series": 10**5, "axis": 1, **YEAR}, 1),
    Case(
        "20k series with 10% gaps",
        many_fits,
        {"series": 20000, "own": "gaps", **YEAR},
        {"xarray": 20, "NumPy": 2},
    ),
    Case("20k series with own weights", many_fits, {"series": 20000, "own": "weights", **YEAR}, 2),
    Case(
        "10-fold choice of degree 0-9, 100k points",
        selection,
        {"rows": 10**5, "top": 9},
        {"GridSearchCV": 200},
    ),
    Case(
        "1M points, 5 variables, degree 3",
        surface,
        {"rows": 10**6, "variables": 5, "degree": 3},
        {"scikit-learn": 3},
    ),
    *(
        Case(
            f"{shape} for {name} groups in 10M {order} rows",
            by_group,
            {"rows": 10**7, "count": count, "degree": degree, "order": order},
            2 if (degree, order) == (1, "shuffled") else 4,
        )
        for shape, degree in {"lines": 1, "cubics": 3}.items()
        for name, count in {"1k": 10**3, "100k": 10**5, "1M": 10**6}.items()
        for order in ("shuffled", "sorted")
    ),
    Case("rolling slope, 1M rows, uneven x", rolling_slope, {"rows": 10**6, "window": 252}, 3),
    Case(
        "rolling slope, 1M rows, even x",
        rolling_slope,
        {"rows": 10**6, "window": 252, "spacing": "even"},
        1,
    ),
    *(
        Case(
            f"centred cubic, 1M rows, window {window}",
            smoothing,
            {"rows": 10**6, "window": window},
            target,
        )
        for window, target in {11: 2, 101: 4, 1001: 4}.items()
    ),
    *(
        Case(
            f"quantile {quantile}, cubic, {name} rows",
            quantile_fit,
            {"rows": rows, "quantile": quantile},
            target,
        )
        for name, rows, target in (("1M", 10**6, 30), ("300", 300, 5))
        for quantile in (0.5, 0.9)
    ),
]


def draw_curve(rng, size):
    rows = max(size // 2, 10)
    return {
        "rows": rows,
        "degree": min(pick(rng, 1, 1, 2, 3, 5, 9), rows // 4),
        "dtype": pick(rng, "float64", "float64", "float32"),
        "spread": pick(rng, "uniform", "sorted", "normal", "counts" if rows > 2000 else "normal"),
        "noise": pick(rng, 0.1, 0.1, 1e-9),
        "strided": pick(rng, False, False, True),
    }


def draw_cube(rng, size):
    rows = log_uniform(rng, 5, min(size // 2, 2000))
    return {"series": size // rows, "rows": rows, "gaps": pick(rng, False, True)}


def draw_fit(rng, size):
    options = pick(rng, {}, {}, {"weighted": True}, {"ridge": 0.1}, {"gaps": True})
    return draw_curve(rng, size) | options


def draw_many(rng, size):
    rows = log_uniform(rng, 8, size / 2)
    return {
        "series": max(size // rows, 2),
        "rows": rows,
        "degree": pick(rng, 1, 2, 3),
        "own": pick(rng, "nothing", "gaps", "weights"),
        "axis": pick(rng, 0, 1),
        "dtype": pick(rng, "float64", "float32"),
        "noise": pick(rng, 1.0, 1e-3),
    }


def draw_prediction(rng, size):
    return draw_curve(rng, size) | {"method": pick(rng, "call", "derivative", "rms", "band")}


def draw_selection(rng, size):
    return {
        "rows": max(size // 2, 30),
        "top": pick(rng, 3, 6),
        "folds": pick(rng, 5, 10, "loo"),
        "ridges": pick(rng, (0.0,), (0.0, 1e-3, 1.0)),
    }


def draw_surface(rng, size):
    variables, degree = pick(
        rng, (2, 1), (2, 4), (3, 2), (5, 3), (10, 2), (10, 3), (30, 1), (200, 1)
    )
    terms = fp.polynomial_term_count(variables, degree)
    return {
        "rows": max(size // terms, 3 * terms),
        "variables": variables,
        "degree": degree,
        "order": pick(rng, "C", "F"),
        "dtype": pick(rng, "float64", "float32"),
        "predict": pick(rng, False, False, True),
    }


def draw_stream(rng, size):
    return draw_curve(rng, size) | {"chunks": log_uniform(rng, 1, min(size / 10, 100))}


def draw_groups(rng, size):
    rows = max(size // 3, 40)
    return {
        "rows": rows,
        "count": log_uniform(rng, 2, rows / 20),
        "degree": pick(rng, 1, 1, 2, 3),
        "order": pick(rng, "shuffled", "sorted"),
        "labels": pick(rng, "integers", "integers", "strings"),
    }


def draw_slope(rng, size):
    rows = max(size // 2, 30)
    window = log_uniform(rng, 5, min(rows / 2, 5000))
    return {"rows": rows, "window": window, "spacing": pick(rng, "uneven", "even")}


def draw_smoothing(rng, size):
    rows = max(size, 30)
    window = log_uniform(rng, 7, min(rows / 2, 500)) | 1
    return {"rows": rows, "window": window, "degree": pick(rng, 2, 3, 4)}


def draw_quantile(rng, size):
    return {
        "rows": max(size // 2, 50),
        "quantile": pick(rng, 0.1, 0.5, 0.9),
        "degree": pick(rng, 1, 2, 3, 5),
    }


DRAWS = [
    Draw("fit_polynomial, groups", by_group, draw_groups, 3 * 10**6),
    Draw("rolling_polynomial, slopes", rolling_slope, draw_slope, 2 * 10**6),
    Draw("rolling_polynomial, smoothing", smoothing, draw_smoothing, 2 * 10**6),
    Draw("fit_quantile_polynomial", quantile_fit, draw_quantile, 2 * 10**5),
    Draw("fit_polynomial", one_fit, draw_fit, 3 * 10**7),
    Draw("fit_polynomial, many series", many_fits, draw_many, 3 * 10**7),
    Draw("PolynomialFit", prediction, draw_prediction, 3 * 10**7),
    Draw("select_polynomial", selection, draw_selection, 2 * 10**6),
    Draw("fit_multivariate_polynomial", surface, draw_surface, 5 * 10**7),
    Draw("fit_bayesian_polynomial", bayesian, draw_curve, 3 * 10**7),
    Draw("fit_bayesian_polynomial, evidence", evidence, draw_curve, 3 * 10**6),
    Draw("PolynomialFit.inverse", reading, lambda _, size: {"size": size}, 10**5),
    Draw("xarray.fit_polynomial", cube, draw_cube, 3 * 10**6),
    Draw("PolynomialAccumulator", stream, draw_stream, 3 * 10**7),
]

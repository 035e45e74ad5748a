"""Nearest neighbours, sparse columns, p-values and the drift report."""

import functools

import numpy as np

import fastprml as fp
from bench.cases import _information_numpy as plain
from bench.cases._tables import arrange
from bench.table import Case, Draw, Work, log_uniform, pick


def knn_scores(rng, n, d, classes=0, neighbors=3, layout="c"):
    X = rng.normal(size=(n, d))
    y = X[:, 0] + np.sin(2 * X[:, -1]) + rng.normal(size=n) / 2
    y = y.argsort().argsort() * classes // n if classes else y
    X = arrange(X, "float64", layout)

    def sklearn():
        from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

        peer = mutual_info_classif if classes else mutual_info_regression
        jobs = fp.get_num_threads() if n * d > 10**4 else 1
        return lambda: peer(X, y, n_neighbors=neighbors, n_jobs=jobs, random_state=0)

    return Work(
        lambda: fp.mutual_information_scores(X, y, estimator="knn", neighbors=neighbors),
        None,
        (X, y),
        {"scikit-learn": sklearn},
        tolerance=1e-4,  # its jitter changes a few counts, and so its own answer from seed to seed
    )


def knn_conditional(rng, n, conditions):
    z = rng.normal(size=(n, conditions))
    x = z.sum(axis=1) + rng.normal(size=n)
    y, given = x + z.sum(axis=1) + rng.normal(size=n) / 2, z if conditions else None

    def ennemi():
        from ennemi import estimate_mi

        return lambda: max(estimate_mi(y, x, cond=given).item(), 0)

    return Work(
        lambda: fp.knn_mutual_information(x, y, given=given),
        None,
        (x, y, z),
        {"ennemi": ennemi},
        tolerance=1e-4,
    )


def knn_entropy(rng, n, d):
    samples = rng.standard_t(4, (n, d))

    def scipy():
        from scipy import spatial, special

        def entropy():
            scales = samples.std(axis=0)
            tree = spatial.KDTree(samples / scales)
            radii = tree.query(tree.data, [4], p=np.inf, workers=fp.get_num_threads())[0]
            volume = d * np.log(2 * radii).mean() + np.log(scales).sum()
            return special.digamma(n) - special.digamma(3) + volume

        return entropy

    return Work(lambda: fp.knn_entropy(samples), None, (samples,), {"SciPy": scipy})


def sparse_scores(rng, n, d, entries, classes, values="flags", layout="csr"):
    """A few columns hold most entries, as words do. The peer sees only whether one is stored."""
    from scipy import sparse

    columns = (d * rng.random(entries) ** 3).astype(np.int32)
    places = rng.integers(n, size=entries, dtype=np.int32), columns
    X = sparse.coo_array((np.ones(entries), places), (n, d)).asformat(layout)
    flags = type(X)((np.ones(X.nnz), X.indices, X.indptr), X.shape)
    if values != "flags":
        X.data = rng.geometric(0.7, X.nnz) if values == "counts" else rng.random(X.nnz)
    X, y = flags if values == "flags" else X, rng.permutation(n) % classes

    def x_log_x(counts):
        return counts * np.log(np.maximum(counts, 1))

    def numpy():
        onehot = np.eye(classes)[y]
        on, sizes = flags.T @ onehot, onehot.sum(axis=0)
        total = on @ np.ones(classes)
        cells = (x_log_x(on) + x_log_x(sizes - on)) @ np.ones(classes)
        return (cells - x_log_x(total) - x_log_x(n - total) - x_log_x(sizes).sum()) / n + np.log(n)

    return Work(
        lambda: fp.mutual_information_scores(X, y),
        numpy,
        (X.data, X.indices, y),
        comparable=lambda: fp.mutual_information_scores(flags, y, correction=None),
    )


def p_values(rng, n, d, levels=0, classes=3):
    """Beside the scores themselves. With no ``levels`` or ``classes``, that side is continuous."""
    X = rng.integers(levels, size=(n, d)) if levels else rng.normal(size=(n, d))
    y = rng.integers(classes, size=n) if classes else rng.normal(size=n)
    scores = functools.partial(fp.mutual_information_scores, X, y)
    return Work(
        lambda: fp.mutual_information_p_values(X, y),
        None,
        (X, y),
        {"the scores": lambda: scores},
        comparable=scores,
    )


def independence(rng, shape):
    table = rng.poisson(10**4, shape)

    def scipy():
        from scipy.stats import chi2_contingency

        return lambda: chi2_contingency(table, False, "log-likelihood").pvalue

    return Work(
        lambda: fp.independence_test(table).p_value, None, (table,), {"SciPy": scipy}, tolerance=0.1
    )


def mixed_columns(rng, n, d, shift):
    import pandas as pd

    words = [f"label {i}" for i in range(20)]
    kinds = [
        lambda: rng.normal(shift, 1, n),
        lambda: pd.Categorical.from_codes(rng.integers(20, size=n, dtype=np.int8), words),
        lambda: rng.geometric(0.02, n),
        lambda: np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
        lambda: rng.random(n, np.float32),
    ]
    return pd.DataFrame({f"x{j}": kinds[j % len(kinds)]() for j in range(d)}, copy=False)


def drift(rng, n, d, batch_rows):
    """From two frames to each column's PSI. NumPy's way is to sort both sides of a column."""
    reference, batch = mixed_columns(rng, n, d, 0), mixed_columns(rng, batch_rows, d, 0.5)
    labels = set(reference.select_dtypes("category"))
    pairs = {
        name: [
            f[name].array.codes if name in labels else f[name].to_numpy()
            for f in (reference, batch)
        ]
        for name in reference
    }

    def psi(name):
        if name in labels:
            p, q = (np.bincount(own, minlength=20) for own in pairs[name])
        else:
            ordered = [np.sort(own) for own in pairs[name]]
            known = [
                own[: own.searchsorted(own[-1])] if np.isnan(own[-1]) else own for own in ordered
            ]
            edges = known[0][np.arange(1, 10) * len(known[0]) // 10]
            p, q = (
                np.diff([0, *part.searchsorted(edges), len(part), len(whole)])
                for part, whole in zip(known, ordered, strict=True)
            )
        return plain.population_stability_index(p + 0.5, q + 0.5, -1)

    def polars_ds():
        import polars as pl
        import polars_ds as pds

        sides = [pl.from_pandas(own) for own in (reference, batch)]
        measures = [
            (pds.psi_discrete if name in labels else pds.psi)(
                *(pl.lit(f[name]) for f in sides[::-1])
            ).alias(name)
            for name in reference
        ]
        return lambda: pl.select(measures).row(0)

    return Work(
        lambda: fp.DriftReference(reference).compare(batch)["psi"],
        lambda: [psi(name) for name in reference],
        tuple(own for pair in pairs.values() for own in pair),
        {"polars-ds": polars_ds},
        # Each treats ties, rare labels and values beyond the range in its own way, which
        # matters as much as the noise in an index: about its cells over the rows.
        tolerance=0.05 + 200 / batch_rows,
    )


CASES = [
    *(
        Case(
            f"k-NN scores, 100k × 50, {title}", knn_scores, {"n": 10**5, "d": 50, "classes": k}, 25
        )
        for title, k in [("continuous target", 0), ("4 classes", 4)]
    ),
    Case("k-NN, 20k rows, two conditions", knn_conditional, {"n": 20_000, "conditions": 2}),
    Case("knn_entropy, 100k × 3", knn_entropy, {"n": 10**5, "d": 3}),
    *(
        Case(
            f"sparse scores, 50k × 50k, 2.5M {values}, {classes} classes",
            sparse_scores,
            {"n": 50_000, "d": 50_000, "entries": 2_500_000, "classes": classes, "values": values},
            1,
        )
        for values, classes in [("flags", 2), ("flags", 20), ("counts", 2), ("weights", 2)]
    ),
    *(
        Case(f"p-values, {title}", p_values, parameters, 1 / 3)
        for title, parameters in [
            ("100k × 200 continuous", {"n": 10**5, "d": 200}),
            ("2k × 5,000 of 8 levels", {"n": 2000, "d": 5000, "levels": 8}),
        ]
    ),
    Case(
        "drift, 1M × 100 mixed columns",
        drift,
        {"n": 10**6, "d": 100, "batch_rows": 10**6},
        {"NumPy": 2, "polars-ds": 10},
    ),
]


def draw_shape(rng, size, widest):
    """With rows enough for every class to have neighbours."""
    d = log_uniform(rng, 1, min(size // 50, widest))
    return {"n": max(size // d, 50), "d": d}


def draw_knn_scores(rng, size):
    return draw_shape(rng, size, 200) | {
        "classes": pick(rng, 0, 0, 2, 5),
        "neighbors": pick(rng, 3, 3, 1, 8),
        "layout": pick(rng, "c", "fortran", "strided"),
    }


def draw_sparse(rng, size):
    n, d = (log_uniform(rng, 20 + 3 * size**0.5, min(size, 10**6)) for _ in range(2))
    return {
        "n": n,
        "d": d,
        "entries": size,
        "classes": pick(rng, 2, 2, 5, 20),
        "values": pick(rng, "flags", "counts", "weights"),
        "layout": pick(rng, "csr", "csr", "csc"),
    }


def draw_drift(rng, size):
    shape = draw_shape(rng, size, 200)
    return shape | {"batch_rows": max(shape["n"] // pick(rng, 1, 1, 10), 50)}


DRAWS = [
    Draw("k-NN scores", knn_scores, draw_knn_scores, 5 * 10**5),
    Draw(
        "knn_mutual_information",
        knn_conditional,
        lambda rng, size: {"n": size, "conditions": pick(rng, 0, 1, 2, 4)},
        50_000,
    ),
    Draw("knn_entropy", knn_entropy, functools.partial(draw_shape, widest=6), 10**6),
    Draw("sparse scores", sparse_scores, draw_sparse, 10**7),
    Draw(
        "independence_test",
        independence,
        lambda rng, size: {"shape": (rows := log_uniform(rng, 2, size // 2), size // rows)},
        10**4,
    ),
    Draw("DriftReference", drift, draw_drift, 3 * 10**7),
]

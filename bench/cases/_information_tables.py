"""Jobs on whole tables: nearest neighbours, sparse columns, p-values and drift."""

import functools

import numpy as np

import fastprml as fp
from bench.table import Case, Draw, Work, log_uniform, pick


def knn_scores(rng, n, d, classes):
    X = rng.normal(size=(n, d))
    y = X[:, 0] + rng.normal(size=n)
    y = np.digitize(y, [-1, 0, 1]) if classes else y

    def sklearn():
        from sklearn.feature_selection import mutual_info_classif, mutual_info_regression

        scores = mutual_info_classif if classes else mutual_info_regression
        return lambda: scores(X, y, n_jobs=fp.get_num_threads(), random_state=0)

    ours = functools.partial(fp.mutual_information_scores, X, y, estimator="knn")
    return Work(ours, None, (X, y), {"scikit-learn": sklearn}, tolerance=1e-4)


def knn_conditional(rng, n, conditions):
    z = rng.normal(size=(n, conditions))
    x = z.sum(axis=1) + rng.normal(size=n)
    y = x + z[:, 0] + rng.normal(size=n)

    def ennemi():
        from ennemi import estimate_mi

        return lambda: estimate_mi(y, x, cond=z).item()

    ours = functools.partial(fp.knn_mutual_information, x, y, given=z)
    return Work(ours, None, (x, y, z), {"ennemi": ennemi}, tolerance=1e-4)


def knn_entropy(rng, n, d):
    X = rng.normal(size=(n, d))
    X /= X.std(axis=0)

    def scipy():
        from scipy.spatial import KDTree
        from scipy.special import digamma

        def entropy():
            radii = KDTree(X).query(X, [4], p=np.inf, workers=fp.get_num_threads())[0]
            return digamma(n) - digamma(3) + d * np.log(2 * radii).mean()

        return entropy

    return Work(lambda: fp.knn_entropy(X), None, (X,), {"SciPy": scipy})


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

    # The time is that of the default, which also corrects for chance. The product does not.
    ours = functools.partial(fp.mutual_information_scores, X, y)
    plug_in = functools.partial(fp.mutual_information_scores, flags, y, correction=None)
    return Work(ours, numpy, (X.data, X.indices), comparable=plug_in)


def p_values(rng, n, d, levels, classes):
    """Beside the scores themselves. With no ``levels`` or ``classes``, that side is continuous."""
    X = rng.integers(0, levels, (n, d)) if levels else rng.normal(size=(n, d))
    y = rng.integers(0, classes, n) if classes else rng.normal(size=n)
    scores = functools.partial(fp.mutual_information_scores, X, y)
    ours = functools.partial(fp.mutual_information_p_values, X, y)
    return Work(ours, None, (X, y), {"the scores": lambda: scores}, comparable=scores)


def independence(rng, rows, columns):
    table = rng.poisson(10**6, (rows, columns))

    def scipy():
        from scipy.stats import chi2_contingency

        return lambda: chi2_contingency(table, False, "log-likelihood").pvalue

    return Work(
        lambda: fp.independence_test(table).p_value,
        None,
        (table,),
        {"SciPy": scipy},
        tolerance=0.02,
    )


def drift(rng, n, d, bins=10):
    """Of every ten columns, six are floats, two whole numbers and two categoricals."""
    import pandas as pd

    words = [f"label {i}" for i in range(12)]

    def column(j, shift):
        if j % 10 < 6:
            return rng.normal(shift, 1, n).astype("f4" if j % 2 else "f8")
        if j % 10 < 8:
            return rng.normal(1000 * shift, 1000, n).astype(np.int64)
        return pd.Categorical.from_codes((rng.random(n) ** (1 + shift) * 12).astype("i1"), words)

    tables = [pd.DataFrame({f"x{j}": column(j, s) for j in range(d)}, copy=False) for s in (0, 0.5)]
    arrays = [[getattr(x.array, "codes", x.values) for _, x in t.items()] for t in tables]

    def psi(j, reference, batch):
        if j % 10 >= 8:
            counts = [np.bincount(codes, minlength=12) for codes in (reference, batch)]
        else:
            ordered = np.sort(reference), np.sort(batch)
            edges = ordered[0][np.arange(1, bins) * n // bins]
            counts = [np.diff(x.searchsorted(edges), prepend=0, append=n) for x in ordered]
        p, q = ((own + 0.5) / (own + 0.5).sum() for own in counts)
        return (p - q) @ np.log(p / q)

    def polars_ds():
        import polars as pl
        import polars_ds

        both = pl.from_pandas(tables[0].join(tables[1], rsuffix=" new"))
        measures = [polars_ds.psi_discrete if j % 10 >= 8 else polars_ds.psi for j in range(d)]
        wanted = [f(f"x{j} new", f"x{j}").alias(str(j)) for j, f in enumerate(measures)]
        return lambda: both.select(wanted).to_numpy()[0]

    return Work(
        lambda: fp.DriftReference(tables[0], bins=bins).compare(tables[1])["psi"].to_numpy(),
        lambda: np.array(list(map(psi, range(d), *arrays))),
        (*arrays[0], *arrays[1]),
        {"polars-ds": polars_ds},
        tolerance=0.02 + 100 / n,  # they lack the cells for values beyond the range
    )


CASES = [
    *(
        Case(f"k-NN scores, 100k × 50, {title}", knn_scores, {"n": 10**5, "d": 50} | options, 25)
        for title, options in [("continuous", {"classes": False}), ("classes", {"classes": True})]
    ),
    Case(
        "conditional k-NN, 20k rows, 2 conditions", knn_conditional, {"n": 20_000, "conditions": 2}
    ),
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
        Case(
            f"p-values, {title}", p_values, {"n": n, "d": d, "levels": 0, "classes": classes}, 1 / 3
        )
        for title, n, d, classes in [("100k × 50", 10**5, 50, 2), ("1k × 2k", 1000, 2000, 0)]
    ),
    Case("independence_test, 10 × 10", independence, {"rows": 10, "columns": 10}, 1),
    Case("drift, 1M × 100", drift, {"n": 10**6, "d": 100}, {"NumPy": 2, "polars-ds": 10}),
]


def _shape(rng, size, widest, shortest=100):
    d = log_uniform(rng, 1, min(size // shortest, widest))
    return {"n": max(size // d, shortest), "d": d}


def _draw_sparse(rng, size):
    n, d = (log_uniform(rng, 4 * size**0.5, max(size // 10, 4 * size**0.5)) for _ in "nd")
    options = {"classes": pick(rng, 2, 5, 20), "layout": pick(rng, "csr", "csc")}
    values = pick(rng, "flags", "flags", "counts", "weights")
    return {"n": n, "d": d, "entries": size, "values": values} | options


DRAWS = [
    Draw(
        "k-NN scores",
        knn_scores,
        lambda rng, size: _shape(rng, size, 50) | {"classes": pick(rng, False, True)},
        3 * 10**5,
    ),
    Draw(
        "knn_mutual_information",
        knn_conditional,
        lambda rng, size: {"n": max(size // 4, 100), "conditions": pick(rng, 1, 2, 3)},
        10**5,
    ),
    Draw("knn_entropy", knn_entropy, lambda rng, size: _shape(rng, size, 6), 3 * 10**5),
    Draw("sparse scores", sparse_scores, _draw_sparse, 10**7),
    Draw(
        "mutual_information_p_values",
        p_values,
        lambda rng, size: (
            _shape(rng, size, 2000)
            | {"levels": pick(rng, 0, 2, 30), "classes": pick(rng, 0, 2, 10)}
        ),
        10**7,
    ),
    Draw(
        "independence_test",
        independence,
        lambda rng, size: {name: log_uniform(rng, 2, size**0.5) for name in ("rows", "columns")},
        10**6,
    ),
    Draw("DriftReference", drift, lambda rng, size: _shape(rng, size, 100, 1000), 10**7),
]

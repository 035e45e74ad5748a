"""Histograms, contingency tables, the measures on them, and feature ranking."""

import functools
import importlib
import math

import numpy as np

import fastprml as fp
from bench.cases import _information_numpy as plain
from bench.cases import _information_tables as tables
from bench.table import Case, Draw, Work, log_uniform, pick


def laid_out(array, layout):
    if layout == "strided":
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return np.asarray(array, order=layout)


def counts(rng, shape, dtype, layout="C"):
    """Counts above 0, so that no peer has to treat zeros."""
    whole = np.dtype(dtype).kind != "f"
    return laid_out(
        (rng.integers(1, 100, shape) if whole else rng.random(shape) + 0.01).astype(dtype), layout
    )


def traced(name, library, axis):
    """The formula of a measure over torch or jax.numpy."""

    def measure(p, q):
        p = p / p.sum(axis, keepdims=True)
        if name == "entropy":
            return -(p * library.log(p)).sum(axis)
        q = q / q.sum(axis, keepdims=True)
        if name == "js_divergence":
            m = (p + q) / 2
            return (p * library.log(p / m) + q * library.log(q / m)).sum(axis) / 2
        if name == "cross_entropy":
            return -(p * library.log(q)).sum(axis)
        return ((p if name == "kl_divergence" else p - q) * library.log(p / q)).sum(axis)

    return measure


def rows(rng, name, shape, dtype, axis=-1, layout="C"):
    p = counts(rng, shape, dtype, layout)
    inputs = (p,) if name == "entropy" else (p, counts(rng, shape, dtype, layout))
    q = inputs[-1]

    def scipy():
        from scipy import spatial, stats

        if name == "js_divergence":
            return lambda: spatial.distance.jensenshannon(p, q, axis=axis) ** 2
        return lambda: stats.entropy(*inputs, axis=axis)

    def torch(compile):
        import torch

        measure = traced(name, torch, axis)
        if compile:
            torch.compiler.reset()  # past eight shapes of one function, it runs uncompiled
            measure = torch.compile(measure, dynamic=False)
        return functools.partial(measure, torch.from_numpy(p), torch.from_numpy(q))

    def jax():
        import jax

        jax.config.update("jax_enable_x64", True)
        measure, a, b = jax.jit(traced(name, jax.numpy, axis)), *map(jax.numpy.asarray, (p, q))
        return lambda: measure(a, b).block_until_ready()

    peers = {"SciPy": scipy} if name in ("entropy", "kl_divergence", "js_divergence") else {}
    peers |= {"PyTorch": lambda: torch(False), "torch.compile": lambda: torch(True), "JAX": jax}
    function, baseline = getattr(fp, name), getattr(plain, name)
    return Work(
        lambda: function(*inputs, axis=axis),
        lambda: baseline(p, q, axis),
        inputs,
        peers,
        tolerance=1e-3 if p.itemsize <= 4 else 1e-9,
    )


def surprisal(rng, shape, dtype, layout):
    p = laid_out(rng.uniform(0.001, 1, shape).astype(dtype), layout)
    wide = np.promote_types(dtype, "float32")
    return Work(
        lambda: fp.surprisal(p), lambda: -np.log(p, dtype=wide), (p,), {}, p.size * wide.itemsize
    )


def histogram(rng, n, dimensions, bins, edges="range", dtype="float64", weighted=False, layout="C"):
    """``edges`` is "range" (given), "data" (from the extremes), "uneven" or "quantile"."""
    scale = 1 if np.dtype(dtype).kind == "f" else 100
    samples = [
        laid_out((rng.beta(3, 3, n) * scale).astype(dtype), layout) for _ in range(dimensions)
    ]
    weights = rng.random(n) if weighted else None
    limits = [(0, scale)] * dimensions if edges == "range" else None
    if edges == "uneven":
        bins = [np.linspace(0, 1, bins + 1) ** 1.5 * scale] * dimensions
    options = {"bins": bins, "range": limits, "sample_weight": weights}
    options["strategy"] = "quantile" if edges == "quantile" else "uniform"

    def numpy():
        grid = bins
        if edges == "quantile":
            grid = [np.quantile(x, np.linspace(0, 1, bins + 1)) for x in samples]
        if dimensions > 1:
            return np.histogramdd(samples, grid, limits, weights=weights)[0]
        grid = grid[0] if isinstance(grid, list) else grid
        return np.histogram(samples[0], grid, limits and limits[0], weights=weights)[0]

    def ranges():  # these two leave the top edge out
        return limits or [(float(x.min()), float(x.max()) + 1e-9 * scale) for x in samples]

    def boost(threads):
        import boost_histogram as bh

        def fill():
            flow = {"underflow": False, "overflow": False}
            if edges == "uneven":
                axes = [bh.axis.Variable(grid, **flow) for grid in bins]
            else:
                axes = [bh.axis.Regular(bins, *pair, **flow) for pair in ranges()]
            return bh.Histogram(*axes).fill(*samples, weight=weights, threads=threads).values()

        return fill

    def fast():
        from fast_histogram import histogram1d, histogram2d

        if dimensions == 1:
            return lambda: histogram1d(*samples, bins, ranges()[0], weights)
        return lambda: histogram2d(*samples, bins, ranges(), weights)

    peers = {}
    if edges != "quantile":
        peers["boost-histogram"] = lambda: boost(None)
        peers["boost-histogram, threaded"] = lambda: boost(fp.get_num_threads())
    if edges in ("range", "data") and dimensions <= 2:
        peers["fast-histogram"] = fast
    return Work(
        lambda: fp.histogram(*samples, **options).counts,
        numpy,
        (*samples, *([weights] if weighted else [])),
        peers,
        tolerance=0.5 if edges == "quantile" else 1e-3,  # NumPy's cuts can be one sample off
    )


def image(rng, side, bits, smooth=True):
    """A bin for each level of an image's pixels."""
    levels, dtype = 2**bits, np.uint8 if bits <= 8 else np.uint16
    shades = np.sin(np.add.outer(*rng.normal(0, 0.05, (2, side)).cumsum(1))) * 0.45 + 0.5
    shades = shades + rng.uniform(-0.02, 0.02, shades.shape) if smooth else rng.random(shades.shape)
    pixels = (shades * levels).astype(dtype)

    def ihist():
        import ihist

        return lambda: ihist.histogram(pixels, bits=bits)

    return Work(
        lambda: fp.histogram(pixels, bins=levels, range=(0, levels)).counts,
        lambda: np.bincount(pixels.ravel(), minlength=levels),
        (pixels,),
        {"ihist": ihist},
    )


def differential_entropy(rng, bins):
    made = fp.histogram(rng.random(4 * bins), bins=bins)

    def numpy():
        p = made.counts / made.counts.sum()
        return -p @ np.log(p / np.diff(made.edges[0]) + (p == 0))

    return Work(lambda: fp.differential_entropy(made), numpy, (made.counts, *made.edges))


def label_pairs(rng, n, levels):
    x = rng.integers(0, levels, n)
    return x, np.where(rng.random(n) < 0.3, x, rng.integers(0, levels, n))


def labels(rng, n, levels, kind="int64", weighted=False):
    """From two columns of labels to their mutual information."""
    x, y = label_pairs(rng, n, levels)
    weights, inputs, peers = rng.random(n) if weighted else None, (x, y), {}
    if kind in ("strings", "categorical"):
        import pandas as pd

        words = np.array([f"label {i}" for i in range(levels)], object)
        x, y = (
            pd.Series(words[k], dtype="category" if kind == "categorical" else None) for k in (x, y)
        )
        encode = (
            (lambda k: k.cat.codes.to_numpy())
            if kind == "categorical"
            else lambda k: pd.factorize(k)[0]
        )
        inputs = [k.array.codes for k in (x, y)] if kind == "categorical" else inputs
    elif kind in ("unicode", "identifiers"):
        inputs = x, y = [k.astype("U7") if kind == "unicode" else k * 10**11 for k in (x, y)]
        encode = plain.codes
    else:
        inputs = x, y = x.astype(kind), y.astype(kind)
        encode = (lambda k: k.astype(np.intp)) if x.dtype.kind == "f" else np.asarray

    def sklearn():
        from sklearn.metrics import mutual_info_score

        return lambda: mutual_info_score(x, y)

    if kind == "int64" and not weighted:
        peers["scikit-learn"] = sklearn
    return Work(
        lambda: fp.mutual_information(fp.contingency(x, y, sample_weight=weights)),
        lambda: plain.label_information(encode(x), encode(y), weights),
        (*inputs, *([weights] if weighted else [])),
        peers,
    )


def table(rng, name, shape, dtype, layout, **options):
    joint = counts(rng, shape, dtype, layout)
    function, baseline = getattr(fp, name), getattr(plain, name)
    return Work(
        lambda: function(joint, **options),
        lambda: baseline(joint, **options),
        (joint,),
        tolerance=0.02 if joint.dtype == np.float32 else 1e-6,
    )


def adjusted(rng, n, clusters):
    x, y = label_pairs(rng, n, clusters)

    def sklearn():
        from sklearn.metrics import adjusted_mutual_info_score

        return lambda: adjusted_mutual_info_score(x, y)

    return Work(
        lambda: fp.adjusted_mutual_information(fp.contingency(x, y)),
        None,
        (x, y),
        {"scikit-learn": sklearn},
    )


def columns(
    rng,
    job,
    n,
    d,
    levels=8,
    dtype="int64",
    layout="C",
    weighted=False,
    k=20,
    counts=False,
    frame=None,
):
    """``job`` is "scores", "p-values", "matrix" or a method of selection. Floats are continuous."""
    continuous = np.dtype(dtype).kind == "f"
    X = (
        rng.random((n, d))
        if continuous
        else rng.integers(0, rng.integers(2, levels + 1, d), (n, d))
    )
    if counts and not continuous:  # mostly zeros, and rare high values
        X[1:] = np.minimum(rng.geometric(0.6, (n - 1, d)), levels) - 1
    y = np.digitize(X[:, :30] @ rng.random(min(d, 30)) / X[:, :30].sum(1).mean(), [0.45, 0.55])
    y[:2] = 0, 1
    X, weights = laid_out(X.astype(dtype), layout), rng.random(n) + 0.5 if weighted else None
    options = {"sample_weight": weights, "bins": levels if continuous else None}
    k, peers, held = min(k, d), {}, X
    if frame:
        held = importlib.import_module(frame).DataFrame({f"x{j}": x for j, x in enumerate(X.T)})

    def fast_select():
        from fast_select import mRMR
        from fast_select import mutual_information as peer

        if job == "mrmr":
            return lambda: mRMR(k, backend="cpu").fit(X, y).top_features_
        if job == "scores":
            pair = functools.partial(peer.calculate_mi_single_pair, backend="cpu", unit="nat")
            return lambda: np.array([pair(x, y) for x in np.ascontiguousarray(X.T)])
        diagonal = np.diag([fp.entropy(np.bincount(x)) for x in X.T])  # which it leaves at 0
        return lambda: peer.calculate_mi_matrices(X, y, backend="cpu", unit="nat")[1] + diagonal

    if job in ("scores", "p-values"):
        ours = functools.partial(fp.mutual_information_scores, held, y, **options)
        numpy = functools.partial(plain.scores, y=y, weights=weights)
    elif job == "matrix":
        ours = functools.partial(fp.mutual_information_matrix, held, **options)
        numpy = functools.partial(plain.matrix_by_loop, weights=weights)
    else:
        ours = functools.partial(fp.select_features, held, y, k, method=job, **options)
        numpy = functools.partial(plain.select_features, y=y, k=k, method=job, weights=weights)
    # The time is that of the default, which also corrects for chance. The peers do not.
    plug_in = functools.partial(ours.func, X, *ours.args[1:], **ours.keywords, correction=None)
    if job == "p-values":  # the peers give only the statistic
        ours = functools.partial(fp.mutual_information_p_values, held, y, bins=options["bins"])
    if not (continuous or weighted) and job in ("scores", "matrix", "mrmr"):
        peers["fast-select"] = fast_select
        if job == "matrix" and levels <= 8:
            return Work(ours, lambda: plain.matrix_by_product(X), (X,), peers, comparable=plug_in)
    # NumPy's quantiles take no notice of the weights, and can be one sample off.
    tolerance = 1 if continuous else 1e-6
    return Work(
        ours,
        lambda: numpy(plain.column_codes(X, levels)),
        (X,),
        peers,
        tolerance=tolerance,
        comparable=plug_in,
    )


TEN_MILLION = 10**7
BOOST = {"boost-histogram": 2, "boost-histogram, threaded": 2}

CASES = [
    *(
        Case(
            f"{name}, {title} bins, {dtype}",
            rows,
            {"name": name, "shape": bins, "dtype": dtype},
            target,
        )
        for bins, title, target in [(TEN_MILLION, "10M", 3), (100, "100", 1)]
        for name in ("entropy", "kl_divergence")
        for dtype in ("float32", "float64")
    ),
    *(
        Case(
            f"{name}, 1M × 10, {dtype}",
            rows,
            {"name": name, "shape": (10**6, 10), "dtype": dtype},
            {"NumPy": 3},
        )
        for name in ("entropy", "kl_divergence", "js_divergence")
        for dtype in ("float32", "float64")
    ),
    *(
        Case(
            f"histogram, 10M samples, {dimensions}-D, {title}",
            histogram,
            {"n": TEN_MILLION, "dimensions": dimensions, "bins": 100} | options,
            BOOST if options else 2,
        )
        for dimensions in (1, 2)
        for title, options in [
            ("uniform", {}),
            ("uneven edges", {"edges": "uneven"}),
            ("weights", {"weighted": True}),
        ]
    ),
    *(
        Case(f"histogram, 2048 × 2048 pixels of {bits} bits", image, {"side": 2048, "bits": bits})
        for bits in (8, 12)
    ),
    Case("mutual information, 10M integer pairs", labels, {"n": TEN_MILLION, "levels": 20}, 3),
    *(
        Case(f"mutual information, 1M {title}", labels, {"n": 10**6, "levels": 50, "kind": kind}, 1)
        for kind, title in [("strings", "string pairs"), ("categorical", "categorical pairs")]
    ),
    Case(
        "adjusted_mutual_information, 500 clusters of 100k",
        adjusted,
        {"n": 10**5, "clusters": 500},
        20,
    ),
    Case(
        "mutual_information_matrix, 50k × 200", columns, {"job": "matrix", "n": 50_000, "d": 200}, 3
    ),
    Case("mutual_information_scores, 1M × 50", columns, {"job": "scores", "n": 10**6, "d": 50}, 3),
    *(
        Case(
            f"select_features, 20 of 1,000, 10k rows, {job}",
            columns,
            {"job": job, "n": 10_000, "d": 1000},
            3,
        )
        for job in ("mrmr", "cmim")
    ),
    *tables.CASES,
]

LAYOUTS = ("C", "C", "F", "strided")
COUNT_TYPES = ("float64", "float64", "float32", "int64", "int32")


def draw_rows(name):
    def parameters(rng, size):
        bins = pick(rng, size, log_uniform(rng, 2, min(size, 250_000)))
        axis = pick(rng, -1, -1, 0)
        shape = (bins,) if 2 * bins > size else (size // bins, bins)[:: -1 if axis == 0 else 1]
        dtype, layout = pick(rng, *COUNT_TYPES, "float16"), pick(rng, *LAYOUTS)
        return {"name": name, "shape": shape, "dtype": dtype, "axis": axis, "layout": layout}

    return Draw(name, rows, parameters)


def draw_table(name, dimensions=2):
    def parameters(rng, size):
        cells = pick(rng, size, log_uniform(rng, 4, size))
        shape = []
        for left in range(dimensions, 0, -1):
            room = max(2, cells // math.prod(shape) // 2 ** (left - 1))
            shape.append(log_uniform(rng, 2, room) if left > 1 else room)
        if 2 * math.prod(shape) <= size:
            shape.insert(0, size // math.prod(shape))
        options = {"given": pick(rng, 0, 1)} if name == "conditional_entropy" else {}
        dtype, layout = pick(rng, *COUNT_TYPES), pick(rng, *LAYOUTS)
        return {"name": name, "shape": tuple(shape), "dtype": dtype, "layout": layout} | options

    return Draw(name, table, parameters, 3 * 10**7)


def draw_histogram(rng, size):
    dimensions, edges = pick(rng, 1, 1, 2, 3), pick(rng, "range", "data", "uneven", "quantile")
    n, quantile = max(size // dimensions, 5), edges == "quantile"
    return {
        "n": n,
        "dimensions": dimensions,
        "bins": log_uniform(rng, 2, min(n / 4 if quantile else n, 250_000) ** (1 / dimensions)),
        "edges": edges,
        "dtype": pick(rng, "float64", "float32", "float64" if quantile else "int64"),
        "weighted": not quantile and pick(rng, False, False, True),
        "layout": pick(rng, "C", "C", "strided"),
    }


def draw_labels(rng, size):
    kinds = (
        "int64",
        "int32",
        "uint8",
        "float64",
        "identifiers",
        "unicode",
        "strings",
        "categorical",
    )
    kind = pick(rng, "int64", *kinds)
    levels = log_uniform(rng, 2, min(size // 2, 256 if kind == "uint8" else 250_000))
    return {
        "n": size // 2,
        "levels": levels,
        "kind": kind,
        "weighted": pick(rng, False, False, True),
    }


def draw_columns(*jobs):
    def parameters(rng, size):
        d = log_uniform(rng, 2, min(size // 5, 2000 if jobs[0] in ("scores", "p-values") else 200))
        return {
            "job": pick(rng, *jobs),
            "n": size // d,
            "d": d,
            "levels": pick(rng, 2, 4, 8, 30),
            "dtype": pick(rng, "int64", "int32", "uint8", "float64", "float32"),
            "layout": pick(rng, *LAYOUTS),
            "weighted": pick(rng, False, False, "p-values" not in jobs),
            "k": pick(rng, 2, 5, 20),
            "counts": pick(rng, False, True),
            "frame": pick(rng, None, None, "pandas", "polars"),
        }

    return parameters


DRAWS = [
    *map(
        draw_rows,
        [
            "entropy",
            "cross_entropy",
            "kl_divergence",
            "js_divergence",
            "population_stability_index",
        ],
    ),
    Draw(
        "surprisal",
        surprisal,
        lambda rng, size: {
            "shape": pick(rng, (size,), (size // 5, 5)),
            "dtype": pick(rng, "float64", "float32", "float16"),
            "layout": pick(rng, *LAYOUTS),
        },
    ),
    Draw("differential_entropy", differential_entropy, lambda _, size: {"bins": size}, 10**6),
    Draw("histogram", histogram, draw_histogram, 3 * 10**7),
    Draw(
        "histogram of an image",
        image,
        lambda rng, size: {
            "side": math.isqrt(size),
            "bits": pick(rng, 8, 8, 12, 16),
            "smooth": pick(rng, True, False),
        },
        3 * 10**7,
    ),
    Draw("contingency", labels, draw_labels, 10**7),
    *map(
        draw_table,
        [
            "joint_entropy",
            "conditional_entropy",
            "mutual_information",
            "normalized_mutual_information",
        ],
    ),
    draw_table("conditional_mutual_information", 3),
    Draw(
        "adjusted_mutual_information",
        adjusted,
        lambda rng, size: {"n": size, "clusters": log_uniform(rng, 2, min(size // 2, 300))},
        2 * 10**5,
    ),
    Draw("mutual_information_scores", columns, draw_columns("scores"), 3 * 10**7),
    Draw("mutual_information_p_values", columns, draw_columns("p-values"), 3 * 10**7),
    Draw("mutual_information_matrix", columns, draw_columns("matrix"), 3 * 10**6),
    Draw("select_features", columns, draw_columns("cmim", "mrmr", "jmi"), 10**7),
    *tables.DRAWS,
]

"""The adapters, beside what their own libraries offer."""

import dataclasses
import importlib.util
from functools import cache, partial

import numpy as np

import fastprml as fp
from bench.cases.losses import distillation, draw_layer, eager_and_compiled
from bench.table import Case, Draw, Work, log_uniform, pick


def torch_loss(rng, name, rows, classes, dtype="float32"):
    import torch

    import fastprml.torch

    logits = torch.from_numpy(rng.standard_normal((rows, classes), dtype)).requires_grad_()
    labels = (
        rng.integers(classes, size=rows)
        if name == "cross_entropy"
        else rng.random(logits.shape, dtype)
    )
    target = torch.from_numpy(labels)

    def step(module):
        loss = getattr(module, name)(logits, target)
        return loss, *torch.autograd.grad(loss, logits)

    return Work(
        partial(step, fastprml.torch),
        None,
        (logits.detach().numpy(), labels),
        {"PyTorch": lambda: partial(step, torch.nn.functional)},
        logits.nbytes,
        1e-4,
    )


def torch_linear(rng, rows, features, classes, dtype="float32", ignored=0.0):
    import torch
    from torch.nn import LinearCrossEntropyOptions, functional

    import fastprml.torch

    arrays = [rng.standard_normal((n, features), np.float32) for n in (rows, classes)]
    x, w = (torch.from_numpy(a).to(getattr(torch, dtype)) for a in arrays)
    labels = np.where(
        rng.permutation(rows) < ignored * rows, -100, rng.integers(classes, size=rows)
    )
    tensors = x, w / features**0.5, labels

    def eager(function, **options):
        return eager_and_compiled(partial(function, **options), tensors, 2)["PyTorch"]

    peers = eager_and_compiled(functional.linear_cross_entropy, tensors, 2)
    for chunk in (256, 1024):
        options = LinearCrossEntropyOptions(batch_chunk_size=chunk, chunking_method=None)
        peers[f"PyTorch, chunks of {chunk}"] = eager(
            functional.linear_cross_entropy, options=options
        )
    ours, tolerance = eager(fastprml.torch.linear_cross_entropy)(), 1e-4 if x.itemsize > 2 else 3e-2
    return Work(ours, None, arrays, peers, x.nbytes + w.nbytes, tolerance)


def torch_distillation(rng, name, rows, classes, dtype="float32"):
    import fastprml.torch

    work = distillation(rng, (rows, classes), dtype)
    ours = eager_and_compiled(
        lambda q, p: getattr(fastprml.torch, name)(p, q, temperature=2.0), work.inputs[::-1], 1
    )
    return dataclasses.replace(work, ours=ours["PyTorch"]())


def blobs(rng, rows, features, classes):
    y = rng.permutation(rows) % classes
    return rng.normal(size=(rows, features)) + rng.normal(0, 0.3, (classes, features))[y], y


def softmax_regression(rng, rows, features, classes):
    from sklearn.linear_model import LogisticRegression

    from fastprml.sklearn import SoftmaxRegression

    X, y = blobs(rng, rows, features, classes)

    def fit(model):
        return model().fit(X, y).predict_proba(X[:9])

    peers = {"scikit-learn": lambda: partial(fit, LogisticRegression)}
    return Work(partial(fit, SoftmaxRegression), None, (X, y), peers, tolerance=2e-2)


def classified(rng, data):
    """Real digits, or rows with the spectrum of embeddings, or the word counts of 20 topics."""
    from scipy import sparse
    from sklearn.datasets import load_digits
    from sklearn.feature_extraction.text import TfidfTransformer

    if data == "digits":
        return load_digits(return_X_y=True)
    y = rng.integers(20, size=10_000)
    if data == "embeddings":
        latent = rng.normal(size=(len(y), 768)) + rng.normal(0, 0.1, (20, 768))[y]
        mixing = np.linalg.qr(rng.normal(size=(768, 768)))[0] / np.arange(1, 769)[:, None] ** 0.5
        return (3 * latent @ mixing + 0.2).astype(np.float32), y
    words = np.exp(rng.uniform(0, np.log(50_000), (len(y), 150))).astype(int)
    words = np.where(rng.random(words.shape) < 0.05, (words + 997 * y[:, None]) % 50_000, words)
    counts = sparse.coo_array((np.ones(words.size), (np.arange(words.size) // 150, words.ravel())))
    return TfidfTransformer().fit_transform(counts.tocsr()), y


def to_the_same_objective(rng, data):
    """Each solver has the loosest tolerance that brings it within 1e-4 of our objective."""
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import ThreadpoolController

    from fastprml.sklearn import SoftmaxRegression

    X, y = classified(rng, data) if isinstance(data, str) else data

    def objective(model):
        coef = model.coef_.astype(float)
        loss = fp.linear_cross_entropy(X, coef, y, bias=model.intercept_, reduction="sum")
        return loss + np.sum(coef**2) / 2

    @cache
    def tuned(solver):
        goal = objective(SoftmaxRegression().fit(X, y)) * (1 + 1e-4)
        for tol in 10 ** -np.arange(3, 9, 0.5):
            model = LogisticRegression(solver=solver, tol=tol, max_iter=10**4)
            if objective(model.fit(X, y)) <= goal:
                break
        return model

    everything = ThreadpoolController()
    numpys = everything.select(
        filepath=[lib["filepath"] for lib in everything.info() if "numpy" in lib["filepath"]]
    )

    def fit(model):
        return objective(model.fit(X, y))

    def prepare(solver, threads):
        # Only NumPy's BLAS gets the threads. Pools that spin beside it make a fit 30 times slower.
        def call():
            with everything.limit(limits=1), numpys.limit(limits=threads):
                return fit(model)

        with everything.limit(limits=1):
            model = tuned(solver)
        return call

    peers = {
        f"scikit-learn {solver}, {threads} thread(s)": partial(prepare, solver, threads)
        for solver in ("lbfgs", "newton-cg")
        for threads in sorted({1, fp.get_num_threads()})
    }
    values = X.data if hasattr(X, "nnz") else X
    return Work(partial(fit, SoftmaxRegression()), None, (values, y), peers, tolerance=5e-4)


def gaussian_classifier(rng, rows, features, classes):
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    from fastprml.sklearn import GaussianClassifier

    X, y = blobs(rng, rows, features, classes)

    def fit(model):
        return model().fit(X, y).predict_proba(X)

    peers = {"scikit-learn": lambda: partial(fit, QuadraticDiscriminantAnalysis)}
    return Work(partial(fit, GaussianClassifier), None, (X, y), peers)


def polynomial_regressor(rng, rows, features, degree):
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    from fastprml.sklearn import PolynomialRegressor

    X, y = rng.normal(size=(rows, features)), rng.normal(size=rows)

    def fit(model):
        return model.fit(X, y).predict(X)

    pipeline = make_pipeline(PolynomialFeatures(degree), LinearRegression())
    peers = {"scikit-learn": lambda: partial(fit, pipeline)}
    return Work(partial(fit, PolynomialRegressor(degree)), None, (X, y), peers)


def selector(rng, rows, features, classes):
    from sklearn.feature_selection import SelectKBest, mutual_info_classif

    from fastprml.sklearn import MutualInformationSelector

    X, y = blobs(rng, rows, features, classes)
    X = X.round().astype(int)

    def fit(model):
        return model.fit(X, y).scores_

    best = SelectKBest(partial(mutual_info_classif, discrete_features=True), k=1)
    peers = {"scikit-learn": lambda: partial(fit, best)}
    ours, plug_in = (
        partial(fit, MutualInformationSelector(1, method="scores", correction=correction))
        for correction in ("chance", None)
    )
    return Work(ours, None, (X, y), peers, comparable=plug_in)


def dask_call(rng, name, rows, chunks):
    """Beside the same job in Dask's own array operations, on its threaded scheduler."""
    import dask.array as da

    import fastprml.dask as ours

    values, classes = rng.random((rows, 4)), rng.integers(4, size=(rows, 5))
    table, codes = (
        da.from_array(a, (-(-rows // chunks), -1), name=False) for a in (values, classes)
    )
    x, y, a, b = table[:, 0], table[:, 1], codes[:, 0], codes[:, 1]

    def normal_equations():
        powers = da.stack([x**k for k in range(3)])
        return np.linalg.solve(*da.compute(powers @ powers.T, powers @ y))

    def cross_entropy():
        shifted = table - table.max(axis=1, keepdims=True)
        chosen = (shifted * (a[:, None] == np.arange(4))).sum(axis=1)
        return (da.log(da.exp(shifted).sum(axis=1)) - chosen).mean().compute()

    def scores():
        cells = (np.arange(4) * 4 + codes[:, 1:]) * 4 + a[:, None]
        joint = da.bincount(cells.ravel(), minlength=64).compute().reshape(4, 4, 4) / rows
        independent = joint.sum(1, keepdims=True) * joint.sum(2, keepdims=True)
        return np.nansum(joint * np.log(joint / independent), axis=(1, 2))

    call, theirs, inputs = {
        "fit_polynomial": (
            lambda: ours.fit_polynomial(x, y, 2).coefficients,
            normal_equations,
            values,
        ),
        "histogram": (
            lambda: ours.histogram(x, bins=50, range=(0, 1)).counts,
            lambda: da.histogram(x, 50, (0, 1))[0].compute(),
            values,
        ),
        "contingency": (
            lambda: ours.contingency(a, b).counts,
            lambda: da.bincount(a * 4 + b, minlength=16).compute().reshape(4, 4),
            classes,
        ),
        "softmax_cross_entropy": (
            lambda: ours.softmax_cross_entropy(table, a),
            cross_entropy,
            values,
        ),
        "mutual_information_scores": (
            partial(ours.mutual_information_scores, codes[:, 1:], a),
            scores,
            classes,
        ),
    }[name]
    plug_in = partial(call, correction=None) if theirs is scores else None
    return Work(call, None, (inputs,), {"Dask": lambda: theirs}, comparable=plug_in)


def torch_shape(name, rng, size):
    classes = log_uniform(rng, 2, min(size, 250_000))
    dtype = pick(rng, "float32", "float64")
    return {"name": name, "rows": max(size // classes, 1), "classes": classes, "dtype": dtype}


def layer_shape(rng, size):
    shape = dict(
        zip(("rows", "features", "classes"), draw_layer("", rng, size)["shape"], strict=True)
    )
    return shape | {"ignored": pick(rng, 0, 0, 0.5)}


def classifier_shape(rng, size):
    features, classes = log_uniform(rng, 2, 40), log_uniform(rng, 2, 12)
    rows = max(size // features, 4 * features * classes)
    return {"rows": rows, "features": features, "classes": classes}


def regressor_shape(rng, size):
    features = pick(rng, 1, 1, 2, 4)
    return {"rows": max(size // features, 99), "features": features, "degree": pick(rng, 1, 2, 3)}


def dask_shape(name, rng, size):
    return {"name": name, "rows": max(size // 4, 400), "chunks": pick(rng, 2, 8, 32)}


CASES, DRAWS = [], []
if importlib.util.find_spec("torch"):
    CASES += [
        Case(
            f"torch.{name}, forward + backward, {rows} × {classes}",
            torch_loss,
            {"name": name, "rows": rows, "classes": classes},
        )
        for name, rows, classes in [
            ("cross_entropy", 4096, 32000),
            ("binary_cross_entropy_with_logits", 100_000, 100),
        ]
    ]
    head = {"rows": 2048, "features": 768, "classes": 50257}
    CASES += [
        Case(
            f"torch.linear_cross_entropy, 2048 × 768 × 50257, {note}",
            torch_linear,
            head | own,
            goal,
        )
        for note, own, goal in [
            ("float32", {}, 2),
            ("half ignored", {"ignored": 0.5}, 3),
            ("bfloat16", {"dtype": "bfloat16"}, 1),
        ]
    ]
    CASES += [
        Case(
            "torch.softmax_kl_divergence, forward + backward, 1024 × 50257",
            torch_distillation,
            {"name": "softmax_kl_divergence", "rows": 1024, "classes": 50257},
            {"torch.compile": 5},
        )
    ]
    DRAWS += [
        Draw("torch.linear_cross_entropy", torch_linear, layer_shape, 10**7),
        Draw(
            "torch.softmax_kl_divergence",
            torch_distillation,
            partial(torch_shape, "softmax_kl_divergence"),
            5 * 10**7,
        ),
    ]
    DRAWS += [
        Draw(f"torch.{name}", torch_loss, partial(torch_shape, name))
        for name in ("cross_entropy", "binary_cross_entropy_with_logits")
    ]
if importlib.util.find_spec("sklearn"):
    shape = {"rows": 200_000, "features": 50, "classes": 20}
    CASES += [
        Case("SoftmaxRegression, 200k × 50, 20 classes", softmax_regression, shape, 1),
        *(
            Case(
                f"SoftmaxRegression to one objective, {data}", to_the_same_objective, {"data": data}
            )
            for data in ("digits", "embeddings", "TF-IDF")
        ),
        Case("GaussianClassifier, fit and predict, the same", gaussian_classifier, shape),
    ]
    DRAWS += [
        Draw("SoftmaxRegression", softmax_regression, classifier_shape, 10**7),
        Draw("GaussianClassifier", gaussian_classifier, classifier_shape, 10**7),
        Draw("PolynomialRegressor", polynomial_regressor, regressor_shape, 10**6),
        Draw("MutualInformationSelector", selector, classifier_shape, 10**6),
    ]
if importlib.util.find_spec("dask"):
    DRAWS += [
        Draw(f"dask.{name}", dask_call, partial(dask_shape, name), 3 * 10**7)
        for name in (
            "fit_polynomial",
            "histogram",
            "contingency",
            "softmax_cross_entropy",
            "mutual_information_scores",
        )
    ]

"""The linear loss, against the loss of logits that are held whole."""

import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import fastprml as fp
from fastprml._run.memory import STORE
from fastprml.losses import _layer, _linear


def whole(x, w, labels, bias=None, **options):
    """In float64, with NumPy's products and SciPy's softmax."""
    x, w = np.asarray(x, float), np.asarray(w, float)
    temperature, smoothing = options.get("temperature", 1), options.get("label_smoothing", 0)
    log_p = special.log_softmax((x @ w.T + (0 if bias is None else bias)) / temperature, -1)
    t = labels if np.ndim(labels) == x.ndim else np.equal.outer(labels, np.arange(len(w))) * 1.0
    s, c = options.get("sample_weight", 1) * t.sum(-1), options.get("class_weight", 1)
    mass = s[..., None] * c * ((1 - smoothing) * t + smoothing / len(w))
    losses = -(mass * log_p).sum(-1)
    reduction = options.get("reduction", "mean")
    divisor = (s * (c * t).sum(-1)).sum() if reduction == "mean" else 1
    grad = (mass.sum(-1, keepdims=True) * np.exp(log_p) - mass) / (temperature * divisor)
    flat = grad.reshape(-1, len(w))
    return (
        losses if reduction == "none" else losses.sum() / divisor,
        grad @ w,
        flat.T @ x.reshape(-1, x.shape[-1]),
        None if bias is None else flat.sum(0),
    )


def assert_same(got, wanted, tolerance=1e-12):
    for own, other in zip(got, wanted, strict=True):
        if other is None:
            assert own is None
        else:
            assert np.shape(own) == np.shape(other)
            np.testing.assert_allclose(own, other, 0, tolerance * np.abs(other).max())


def problem(rng, rows, n_features, n_classes):
    x, w = rng.normal(size=(*rows, n_features)), rng.normal(size=(n_classes, n_features)) / 3
    return x, w, rng.integers(n_classes, size=rows), rng.normal(size=n_classes)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(_layer, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(_layer, "_TILE_BYTES", 1)
    monkeypatch.setattr(_layer, "_LEAST_WORK", 1)
    monkeypatch.setattr(_linear, "_CACHED_BYTES", 1)


@pytest.mark.usefixtures("isa", "small_chunks")
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(
    ("rows", "n_classes"), [((), 3), ((700,), 3), ((45,), 1500), ((3, 21), 200)], ids=str
)
def test_every_option(rng, rows, n_classes, soft, reduction):
    x, w, labels, bias = problem(rng, rows, 9, n_classes)
    everything = {
        "bias": bias,
        "sample_weight": rng.poisson(1, rows) if rows else 2,
        "class_weight": rng.random(n_classes),
        "label_smoothing": 0.1,
        "temperature": 2.0,
    }
    if soft:
        labels = rng.dirichlet(np.ones(n_classes), rows)
    elif rows:
        labels[..., ::4] = -100
    for options in ({}, everything):
        options = options | {"reduction": reduction, "ignore_index": -100}
        got = fp.linear_cross_entropy_and_grad(x, w, labels, **options)
        assert_same(got, whole(x, w, labels, **options))
        np.testing.assert_allclose(
            fp.linear_cross_entropy(x, w, labels, **options), got.loss, 1e-13
        )


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", ">f4", "i1"], ids=str)
def test_any_type_and_layout(rng, dtype):
    x, w, labels, _ = problem(rng, (4, 11), 8, 300)
    x, w = x.astype(dtype)[:, :-1], w.astype(dtype)
    for weight in (w, np.asfortranarray(w), np.repeat(w, 2, 1)[:, ::2], w[::-1]):
        got = fp.linear_cross_entropy_and_grad(x, weight, labels[:, 1:])
        assert got.grad_weight.dtype == got.grad_features.dtype == ("f8" if dtype == "i1" else "f4")
        assert_same(got, whole(x, weight, labels[:, 1:]), 1e-5)
    channels = fp.linear_cross_entropy_and_grad(x.swapaxes(1, 2), weight, labels[:, 1:], axis=1)
    assert_same(channels, got._replace(grad_features=got.grad_features.swapaxes(1, 2)), 1e-6)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_features(rng, kind):
    x, w, labels, bias = problem(rng, (900,), 60, 70)
    x[rng.random(x.shape) < 0.7], labels[::3] = 0, -1
    got = fp.linear_cross_entropy_and_grad(kind(x), w, labels, bias=bias, ignore_index=-1)
    loss, _, *grads = whole(x, w, labels, bias)
    assert_same(got, (loss, None, *grads))


@pytest.mark.parametrize(
    "options", [{"ignore_index": 0}, {"class_weight": [0, 1, 1]}, {"sample_weight": [0, 1, 1]}]
)
def test_a_row_that_is_left_out_may_hold_anything(rng, options):
    x, w, _, _ = problem(rng, (3,), 4, 3)
    x[0] = np.nan
    loss, by_x, by_w, _ = fp.linear_cross_entropy_and_grad(x, w, [0, 1, 2], **options)
    assert not by_x[0].any()
    assert_same((loss, by_x[1:], by_w, None), whole(x[1:], w, [1, 2]))


@pytest.mark.parametrize("n_rows", [0, 3])
def test_the_mean_of_nothing_is_zero(n_rows):
    x, labels = np.ones((n_rows, 2)), np.full(n_rows, -1)
    got = fp.linear_cross_entropy_and_grad(x, np.eye(2), labels, bias=[1, 2], ignore_index=-1)
    assert [np.shape(part) for part in got] == [(), (n_rows, 2), (2, 2), (2,)]
    assert not any(np.any(part) for part in got)


def test_a_bias_of_minus_infinity_rules_a_class_out(rng):
    x, w, labels, _ = problem(rng, (9,), 4, 3)
    got = fp.linear_cross_entropy_and_grad(x, w, labels % 2, bias=[0, 0, -np.inf])
    assert not got.grad_weight[2].any()
    assert_same((*got[:2], got.grad_weight[:2], None), whole(x, w[:2], labels % 2))


@pytest.mark.parametrize("shape", [((300,), 64, 9000), ((30_000,), 30, 7)], ids=str)
def test_threads_change_no_bit(rng, threads, shape):
    x, w, labels, bias = problem(rng, *shape)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(fp.linear_cross_entropy_and_grad(x, w, labels, bias=bias))
    np.testing.assert_equal(results[1:], results[:2])
    assert_same(results[0], whole(x, w, labels, bias))


def test_frames_are_matched_by_label(rng):
    x, w, labels, bias = problem(rng, (8,), 3, 3)
    names = np.array(["z", "x", "y"])
    weight = pd.DataFrame(w, names, list("abc"))
    got = fp.linear_cross_entropy_and_grad(
        pd.DataFrame(x, columns=list("abc"))[list("bca")],
        weight,
        names[labels],
        bias=pd.Series(bias, names).sort_index(),
    )
    loss, by_x, *others = whole(x, w, labels, bias)
    assert_same(got, (loss, by_x[:, [1, 2, 0]], *others))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": np.ones((2, 3))}, r"shape \(classes, 2\)"),
        ({"weight": np.ones((0, 2))}, "no class"),
        ({"bias": [1, 2]}, "each of the 3 classes"),
        ({"labels": [0, 1, 2, 3]}, r"labels\[3\] is 3"),
        ({"labels": [0, 1]}, "labels has shape"),
        ({"sample_weight": [1, 1, -1, 1]}, r"sample_weight\[2\]"),
        ({"reduction": "all"}, "reduction"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"features": np.ones((4, 2)), "weight": np.ones((3, 2)), "labels": [0, 1, 2, 0]}
    with pytest.raises(ValueError, match=message):
        fp.linear_cross_entropy_and_grad(**arguments | change)


@pytest.mark.process
@pytest.mark.parametrize("shape", [(600, 256, 50_257), (300_000, 8, 300)], ids=str)
def test_memory_beyond_the_gradients(rng, threads, shape):
    threads(2)
    x, w = (rng.standard_normal((n, shape[1]), np.float32) for n in shape[::2])
    labels = rng.integers(len(w), size=len(x))
    STORE.kept.clear()
    tracemalloc.start()
    fp.linear_cross_entropy_and_grad(x, w, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - x.nbytes - w.nbytes < 64 * 2**20

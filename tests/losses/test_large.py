"""Input that takes several blocks, pieces or threads."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastprml as fp
from tests.awkward import LAYOUTS
from tests.losses import reference
from tests.losses.reference import assert_close

FLOAT32 = np.dtype("float32")


def everything(z, labels, other, weights):
    """The result of each function, as a flat list."""
    return [
        fp.softmax(z),
        fp.log_softmax(z),
        fp.logsumexp(z),
        fp.softmax_entropy(z),
        fp.softmax_kl_divergence(z, other),
        *fp.softmax_cross_entropy_and_grad(z, labels, sample_weight=weights),
        *fp.softmax_cross_entropy_grad_hess(z, labels),
        fp.categorical_cross_entropy(other, labels),
        fp.sigmoid(z),
        *fp.sigmoid_cross_entropy_and_grad(z, other, sample_weight=weights),
        fp.binary_cross_entropy(other, other),
    ]


def inputs(rng, shape):
    z = rng.standard_normal(shape, np.float32)
    return z, rng.integers(shape[-1], size=shape[:-1]), fp.softmax(z[::-1]), rng.random(shape[:-1])


def assert_identical(results, others):
    for result, other in zip(results, others, strict=True):
        np.testing.assert_array_equal(result, other)


@pytest.mark.parametrize("shape", [(400_000, 3), (40, 70, 900), (3, 800_000)], ids=str)
def test_results_do_not_depend_on_the_threads(shape, threads, rng):
    arguments = inputs(rng, shape)
    threads(1)
    alone = everything(*arguments)
    threads(3)
    assert_identical(everything(*arguments), alone)


def test_calls_from_many_threads(rng):
    arguments = inputs(rng, (1500, 1000))
    alone = everything(*arguments)
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: everything(*arguments), range(4)):
            assert_identical(results, alone)


@pytest.mark.parametrize("layout", sorted(LAYOUTS.keys() - {"fortran"}))
@pytest.mark.parametrize("shape", [(7, 90, 5), (5, 30, 131)], ids=str)
def test_layout_changes_no_bit(layout, shape, rng):
    arguments = inputs(rng, shape)
    assert_identical(everything(*map(LAYOUTS[layout], arguments)), everything(*arguments))


@pytest.mark.parametrize("shape", [(1, 9, 5), (9, 1, 131), (1, 1, 131)], ids=str)
def test_broadcast_input_changes_no_bit(shape, rng):
    views = [np.broadcast_to(a, (9, 9, *a.shape[2:])) for a in inputs(rng, shape)]
    assert_identical(everything(*views), everything(*(view.copy() for view in views)))


@pytest.fixture(
    scope="module",
    params=[((2, 530_001), "C"), ((21, 4500), "F"), ((300, 700), "F"), ((1200, 1000), "C")],
    ids=str,
)
def wide(request):
    """Logits with a masked start, labels, and the exact answers."""
    (rows, width), order = request.param
    rng = np.random.default_rng(1)
    z, q = (np.asarray(3 * rng.normal(size=(rows, width)), FLOAT32, order) for _ in range(2))
    z[0, : width // 2] = -np.inf
    z[1, -1] = 60
    labels = np.r_[width // 2, width - 1, rng.integers(width, size=rows - 2)]
    soft = fp.softmax(np.where(np.isinf(z), z, q))
    options = {"class_weight": rng.random(width), "label_smoothing": 0.1, "temperature": 2.0}
    calls = [(labels, {}), (labels, options), (soft, options)]
    exact = {
        "log_softmax": reference.log_softmax(z),
        "logsumexp": reference.logsumexp(z),
        "entropy": reference.entropy(z),
        "divergence": reference.divergence(z, q),
        "losses": [reference.softmax_loss(z, y, **options) for y, options in calls],
    }
    return z, q, calls, exact


def test_wide_rows_without_labels(isa, wide):
    z, q, _, exact = wide
    assert_close(fp.log_softmax(z), exact["log_softmax"], FLOAT32)
    assert_close(fp.softmax(z), np.exp(exact["log_softmax"].astype(float)), FLOAT32)
    assert_close(fp.logsumexp(z), exact["logsumexp"], FLOAT32)
    assert_close(fp.softmax_entropy(z), exact["entropy"], FLOAT32, np.maximum(exact["entropy"], 1))
    assert_close(fp.softmax_kl_divergence(z, q), exact["divergence"], FLOAT32)


def test_wide_rows_with_labels(isa, wide):
    z, q, calls, exact = wide
    for (labels, options), answer in zip(calls, exact["losses"], strict=True):
        losses = fp.softmax_cross_entropy(z, labels, reduction="none", **options)
        assert_close(losses, answer["loss"], FLOAT32)
        copy = z.copy(order="K")
        loss, _ = fp.softmax_cross_entropy_and_grad(copy, labels, out=copy, **options)
        assert_close(loss, answer["loss"].sum() / answer["divisor"], FLOAT32)
        scale = answer["weight"] if options else abs(answer["grad"]).max(1, keepdims=True)
        assert_close(copy, answer["grad"] / answer["divisor"], FLOAT32, scale / answer["divisor"])
    labels, answer = calls[0][0], exact["losses"][0]
    assert_close(fp.softmax_cross_entropy_grad_hess(z, labels).hess, answer["hess"], FLOAT32)
    p = fp.softmax(q)
    expected = -np.log(p[np.arange(len(p)), labels].astype(float)).mean()
    assert_close(fp.categorical_cross_entropy(p, labels), expected, FLOAT32)


def test_special_values_and_errors_in_a_row_of_pieces():
    z = np.zeros((4, 600_000), np.float32)
    z[0, -1], z[1, 5], z[2], z[3, [0, -1]] = np.nan, np.inf, -np.inf, [np.inf, np.nan]
    np.testing.assert_array_equal(fp.logsumexp(z), [np.nan, np.inf, -np.inf, np.nan])
    loss, grad = fp.softmax_cross_entropy_and_grad(z, [-1] * 4, ignore_index=-1)
    assert loss == 0
    assert not grad.any()
    with pytest.raises(ValueError, match=r"labels\[3\] is 600000"):
        fp.softmax_cross_entropy(z, [0, 0, 0, 600_000])
    with pytest.raises(ValueError, match=r"labels\[0\] sums to 0"):
        fp.softmax_cross_entropy(z, np.zeros_like(z))


@pytest.mark.process
def test_offsets_past_32_bits():
    z = np.zeros((2**16 + 1, 2**15), np.float32)  # pages that are only read take no memory
    z[-1, 7] = 10
    losses = fp.softmax_cross_entropy(z, np.full(len(z), 7), reduction="none")
    assert_close(losses[[0, -1]], [15 * np.log(2), 0.91132622850572708], FLOAT32)


@pytest.mark.parametrize("order", "CF")
def test_results_in_huge_pages_keep_their_order_and_values(order, rng):
    z = np.asarray(np.tile(rng.normal(size=(1000, 5)), (900, 1)), order=order)
    labels = np.ones(len(z))
    results = fp.softmax(z), *fp.softmax_cross_entropy_grad_hess(z, labels)
    parts = fp.softmax(z[:1000]), *fp.softmax_cross_entropy_grad_hess(z[:1000], labels[:1000])
    for result, part in zip(results, parts, strict=True):
        assert result.strides == z.strides
        assert (result == np.tile(part, (900, 1))).all()


def test_scoring_a_shifted_view_copies_nothing(rng):
    z = rng.standard_normal((4, 33, 20_000), np.float32).astype(np.float16)[:, :-1]
    labels = rng.integers(20_000, size=(4, 32))
    tracemalloc.start()
    try:
        fp.softmax_cross_entropy(z, labels, ignore_index=-100, reduction="none")
        fp.softmax_entropy(z)
        fp.softmax_kl_divergence(z, z[::-1])
        assert tracemalloc.get_traced_memory()[1] < z.nbytes / 10
    finally:
        tracemalloc.stop()

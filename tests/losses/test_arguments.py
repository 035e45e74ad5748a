"""Input as users hold it, and the errors for what is wrong with it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
from sklearn.metrics import log_loss

import fastprml as fp

Z = np.array([[0.0, 1.0, 2.0], [1.0, 0.5, -1.0]])
P = scipy.special.softmax(Z, 1)
T = np.array([[0.0, 1.0, 1.0], [1.0, 0.5, 0.0]])
NAN = np.nan

BAD_SOFTMAX_ARGUMENTS = [
    ({"labels": [0, 3]}, r"labels\[1\] is 3, outside \[0, 3\).*ignore_index=3"),
    ({"labels": [-1, 7]}, r"labels\[0\] is -1, outside"),
    ({"labels": [-100, -1], "ignore_index": -100}, r"labels\[1\] is -1"),
    ({"labels": np.array([0, 2**63], np.uint64)}, r"labels\[1\] is 9223372036854775808"),
    ({"labels": [0, 2**32]}, r"labels\[1\] is 4294967296"),
    ({"labels": [0, 1.5]}, r"labels\[1\] is 1.5, not a class index"),
    ({"labels": [None, 1]}, r"labels\[0\] is nan"),
    ({"labels": [0, np.inf]}, r"labels\[1\] is inf"),
    ({"labels": np.ma.array([0, 1], mask=[0, 1])}, r"labels\[1\] is nan"),
    ({"labels": [[0], [1]]}, r"labels has shape \(2, 1\)"),
    ({"labels": [0]}, r"labels has shape \(1,\)"),
    ({"labels": [[1, 0, 0], [0.5, 0.48, 0]]}, r"labels\[1\] sums to 0.98"),
    ({"labels": [[1, 0, 0], [1.5, -0.5, 0]]}, r"labels\[1, 1\] is -0.5"),
    ({"labels": [[1, 0, NAN], [1, 0, 0]]}, r"labels\[0, 2\] is nan"),
    ({"labels": P, "ignore_index": 0}, "ignore_index is 0"),
    ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
    ({"sample_weight": [np.inf, 1]}, r"sample_weight\[0\] is inf"),
    ({"sample_weight": [1, NAN], "reduction": "sum"}, r"sample_weight\[1\] is nan"),
    ({"sample_weight": [[1, 1], [1, 1]]}, r"sample_weight has shape \(2, 2\)"),
    ({"sample_weight": [1]}, r"sample_weight has shape \(1,\)"),
    ({"class_weight": [1, 1]}, r"class_weight has shape \(2,\)"),
    ({"class_weight": [1, -2, 1]}, r"class_weight\[1\] is -2"),
    ({"label_smoothing": 1.5}, "label_smoothing is 1.5"),
    ({"label_smoothing": NAN}, "label_smoothing is nan"),
    ({"temperature": 0}, "temperature is 0"),
    ({"temperature": 1e-300}, "temperature is 1e-300"),
    ({"reduction": "avg"}, "reduction is 'avg'"),
    ({"axis": 2}, "axis is 2"),
]

BAD_SIGMOID_ARGUMENTS = [
    ({"labels": 2 * T - 1}, r"labels\[0, 0\] is -1.0, outside \[0, 1\]"),
    ({"labels": T + 1e-12}, r"labels\[0, 1\] is 1.000000000001"),
    ({"labels": [[0, 0, 0], [0, 0, None]]}, r"labels\[1, 2\] is nan"),
    ({"labels": T[0]}, r"labels has shape \(3,\)"),
    ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
    ({"sample_weight": [1, 1, 1]}, r"sample_weight has shape \(3,\)"),
    ({"pos_weight": [1, NAN, 1]}, r"pos_weight\[1\] is nan"),
    ({"pos_weight": -1}, "pos_weight is -1"),
    ({"pos_weight": [1, 1]}, r"pos_weight has shape \(2,\)"),
]


def assert_refused(loss, loss_and_grad, arguments, message):
    for dtype in (np.float32, np.float64):
        z = Z.astype(dtype)
        for function, extra in [(loss, {}), (loss_and_grad, {}), (loss_and_grad, {"out": z})]:
            with pytest.raises(ValueError, match=message):
                function(z, **arguments, **extra)
        np.testing.assert_array_equal(z, Z)


@pytest.mark.parametrize(("arguments", "message"), BAD_SOFTMAX_ARGUMENTS)
def test_softmax_loss_names_the_bad_argument(isa, arguments, message):
    functions = fp.softmax_cross_entropy, fp.softmax_cross_entropy_and_grad
    assert_refused(*functions, {"labels": [0, 1]} | arguments, message)


@pytest.mark.parametrize(("arguments", "message"), BAD_SIGMOID_ARGUMENTS)
def test_sigmoid_loss_names_the_bad_argument(isa, arguments, message):
    functions = fp.sigmoid_cross_entropy, fp.sigmoid_cross_entropy_and_grad
    assert_refused(*functions, {"labels": T} | arguments, message)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (fp.binary_cross_entropy, ([0, 1], [0.2, 0.9]), "swapped"),
        (fp.binary_cross_entropy, ([True, False], [1.0, 0.9]), r"labels\[1\] is 0.9.*swapped"),
        (fp.binary_cross_entropy, ([0.5, 1.5], [0, 1]), r"probabilities\[1\] is 1.5.*logits"),
        (fp.binary_cross_entropy, ([NAN, 0.5], [0, 1]), r"probabilities\[0\] is nan"),
        (fp.binary_cross_entropy, ([[0.5], [0.5]], [0, 1]), "must match"),
        (fp.categorical_cross_entropy, ([[0, 1, 0], [1, 0, 0]], P), "swapped"),
        (fp.categorical_cross_entropy, ([1, 0], P), "first"),
        (fp.categorical_cross_entropy, (Z, [0, 1]), r"probabilities\[0, 2\] is 2.0.*logits"),
        (fp.categorical_cross_entropy, (P / 2, [0, 1]), r"probabilities\[0\] sums to 0.5"),
        (fp.categorical_cross_entropy, (P, [0, 3]), r"labels\[1\] is 3.*sample_weight"),
        (fp.softmax_cross_entropy_grad_hess, (Z, [0.0, 3.0]), r"labels\[1\] is 3.0"),
        (fp.softmax_kl_divergence, (Z, Z[0]), "q_logits has shape"),
        (fp.softmax_cross_entropy, (np.ones((2, 0)), [0, 0]), "no class"),
        (fp.softmax_entropy, (np.ones((2, 0)),), "no class"),
        (fp.softmax, (1.0,), "axis"),
    ],
)
def test_other_errors(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"logits": Z + 0j}, "logits"),
        ({"labels": ["cat", "dog"]}, "labels"),
        ({"class_weight": {1, 2, 3}}, "class_weight"),
        ({"ignore_index": 0.5}, "ignore_index"),
        ({"out": Z.astype(np.float32)}, "out"),
    ],
)
def test_wrong_types(arguments, name):
    with pytest.raises(TypeError, match=name):
        fp.softmax_cross_entropy_and_grad(**{"logits": Z, "labels": [0, 1]} | arguments)


def test_error_in_a_late_block_names_the_first_index_and_spares_the_logits(rng):
    z = np.asfortranarray(rng.normal(size=(500, 700, 4)))
    labels, before = np.zeros((500, 700), int), z.copy()
    labels[499, 1], labels[3, 699] = 4, 5
    with pytest.raises(ValueError, match=r"labels\[3, 699\] is 5"):
        fp.softmax_cross_entropy_and_grad(z, labels, out=z)
    np.testing.assert_array_equal(z, before)


def test_out_may_overlap_only_the_logits_themselves():
    memory, targets = np.zeros((3, 3)), P.copy()
    with pytest.raises(ValueError, match="overlaps"):
        fp.softmax(memory[:2], out=memory[1:])
    with pytest.raises(ValueError, match="overlaps"):
        fp.sigmoid(memory[:2], out=memory[1:])
    with pytest.raises(ValueError, match="overlaps"):
        fp.softmax_cross_entropy_and_grad(Z, targets, out=targets)
    with pytest.raises(ValueError, match="overlaps"):
        fp.softmax_cross_entropy_and_grad(Z, [0, 1], class_weight=targets[0], out=targets)
    with pytest.raises(ValueError, match="overlaps"):
        fp.sigmoid_cross_entropy_and_grad(Z, targets, out=targets)


def test_soft_targets_are_renormalised():
    exact = fp.softmax_cross_entropy(Z, P)
    assert fp.softmax_cross_entropy(Z, P * (1 + 9e-5)) == pytest.approx(exact, 1e-13)
    rough = (P * 1.008).astype(np.float16)
    assert fp.softmax_cross_entropy(Z, rough) == pytest.approx(exact, 1e-3)


def test_weights_of_the_first_axes_cover_the_rest(rng):
    z, labels = rng.normal(size=(3, 5, 3, 3)), rng.integers(5, size=(3, 3, 3))
    weights = np.array([1.0, 0.0, 4.0])
    full = np.broadcast_to(weights[:, None, None], labels.shape).copy()
    expected = fp.softmax_cross_entropy(z, labels, axis=1, sample_weight=full)
    for short in (weights, weights[:, None, None]):
        assert fp.softmax_cross_entropy(z, labels, axis=1, sample_weight=short) == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", ">i8", "float16", "longdouble", "?"])
def test_labels_of_every_type(dtype):
    labels = np.array([1, 0], dtype)
    assert fp.softmax_cross_entropy(Z, labels) == fp.softmax_cross_entropy(Z, [1, 0])
    for z in (Z[:, 0], Z[:, 0].astype(np.float32)):
        assert fp.sigmoid_cross_entropy(z, labels) == fp.sigmoid_cross_entropy(z, [1.0, 0.0])


def test_empty_input():
    z = np.empty((0, 3), np.float32)
    assert fp.softmax(z).shape == fp.sigmoid(z).shape == (0, 3)
    assert fp.softmax_entropy(z).shape == (0,)
    assert fp.logsumexp(z, axis=0).tolist() == [-np.inf] * 3
    assert fp.softmax_cross_entropy_and_grad(z, []).loss == 0
    assert fp.sigmoid_cross_entropy_and_grad(z, z).loss == 0
    assert fp.binary_cross_entropy([], []) == 0


def test_types_of_results():
    z = Z.astype(np.float16)
    result = fp.softmax_cross_entropy_and_grad(z, [0, 1])
    assert (type(result.loss), result.grad.dtype) == (float, np.float32)
    assert fp.softmax_cross_entropy(z, [0, 1], reduction="none").dtype == np.float32
    assert fp.softmax([1, 2]).dtype == fp.softmax_kl_divergence(z, Z).dtype == np.float64
    assert type(fp.logsumexp(z[0])) is type(fp.sigmoid(0)) is float
    assert pickle.loads(pickle.dumps(result)).loss == result.loss
    grad, hess = fp.softmax_cross_entropy_grad_hess(np.asfortranarray(Z), [0, 1])
    assert grad.flags.f_contiguous
    assert hess.flags.f_contiguous


def test_frames_give_the_result_of_arrays():
    expected = fp.softmax_cross_entropy(Z, [2, 0])
    assert fp.softmax_cross_entropy(pd.DataFrame(Z), pd.Series([2, 0], dtype="Int64")) == expected
    assert fp.softmax_cross_entropy(pl.DataFrame(Z), pl.Series([2, 0])) == expected


def test_agrees_with_scipy_and_scikit_learn(rng):
    z, labels, weights = rng.normal(size=(60, 4)), np.arange(60) % 4, rng.random(60)
    for name in ("softmax", "log_softmax", "logsumexp"):
        ours, theirs = getattr(fp, name)(z, axis=0), getattr(scipy.special, name)(z, axis=0)
        np.testing.assert_allclose(ours, theirs, 1e-13)
    p = scipy.special.softmax(z, 1)
    expected = pytest.approx(log_loss(labels, p, sample_weight=weights), 1e-13)
    assert fp.categorical_cross_entropy(p, labels, sample_weight=weights) == expected
    assert fp.softmax_cross_entropy(z, labels, sample_weight=weights) == expected
    expected = pytest.approx(log_loss(labels > 1, p[:, 0]), 1e-13)
    assert fp.binary_cross_entropy(p[:, 0], labels > 1) == expected


def test_agrees_with_pytorch_on_tensors(rng):
    torch = pytest.importorskip("torch")
    z = torch.tensor(rng.normal(size=(3, 5, 4, 6)), requires_grad=True)
    labels, weights = torch.tensor(rng.integers(-1, 5, (3, 4, 6))), torch.tensor(rng.random(5))
    options = {"ignore_index": -1, "label_smoothing": 0.2}
    theirs = torch.nn.functional.cross_entropy(z, labels, weights, **options)
    theirs.backward()
    loss, grad = fp.softmax_cross_entropy_and_grad(
        z.detach(), labels, axis=1, class_weight=weights, **options
    )
    assert loss == pytest.approx(theirs.item(), 1e-13)
    np.testing.assert_allclose(grad, z.grad, atol=1e-15)
    half = z.detach().bfloat16()
    np.testing.assert_array_equal(fp.softmax(half), fp.softmax(half.float()))

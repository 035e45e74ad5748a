"""Inputs that other libraries get wrong, with answers from mpmath."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest

import fastprml as fp
from tests.losses import reference
from tests.losses.reference import assert_close
from tests.losses.strategies import FLOATS

INF = math.inf
pytestmark = pytest.mark.usefixtures("isa")
both_types = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def exactly(value):
    return pytest.approx(value, rel=1e-13, abs=0)


@pytest.mark.parametrize("labels", [[0, 1], [[1, 0], [0, 1]], [False, True]])
def test_weighted_mean_is_the_same_for_every_label_form(labels):
    loss = fp.softmax_cross_entropy([[0, 1], [2, 0]], labels, class_weight=[1, 3])
    assert loss == exactly(1.9235114301617851)


def test_target_of_zero_against_a_masked_logit():
    loss, grad = fp.softmax_cross_entropy_and_grad([[1, -INF, 0]], [[0.25, 0, 0.75]])
    assert loss == exactly(1.0632616875182228)
    assert grad[0] == exactly([0.48105857863000488, 0, -0.48105857863000488])


def test_smoothing_against_a_masked_logit():
    z = [[0, 1, -INF]]
    assert fp.softmax_cross_entropy(z, [1]) == exactly(0.31326168751822283)
    assert fp.softmax_cross_entropy(z, [1], label_smoothing=1 / 8) == INF
    assert fp.softmax_cross_entropy(z, [1], label_smoothing=1 / 8, class_weight=[1, 1, 0]) < INF


def test_infinite_binary_logits():
    z, t = [INF, -INF, INF, -INF], [1, 0, 0, 1]
    losses, grad = fp.sigmoid_cross_entropy_and_grad(z, t, reduction="none")
    assert losses.tolist() == [0, 0, INF, INF]
    assert grad.tolist() == [0, 0, 1, -1]
    assert fp.sigmoid_cross_entropy_grad_hess(z, t).hess.tolist() == [0, 0, 0, 0]


@both_types
@pytest.mark.parametrize("masked", [4096, 600_000])
def test_leading_block_all_masked(dtype, masked):
    z = np.r_[np.full(masked, -INF), 0, 1].astype(dtype)
    assert_close(fp.softmax_cross_entropy([z], [masked + 1]), 0.31326168751822283, dtype)


@pytest.mark.parametrize("width", [3, 100])
def test_every_row_ignored(width):
    z = np.full((5, width), np.nan)
    loss, grad = fp.softmax_cross_entropy_and_grad(z, [-100] * 5, ignore_index=-100)
    assert loss == 0
    assert not grad.any()


def test_row_of_weight_zero_may_hold_anything():
    z, weights = [[0, 1], [np.nan, INF]], [2, 0]
    for labels in ([1, 7], [1, None], [[0, 1], [-3, np.nan]]):
        loss, grad = fp.softmax_cross_entropy_and_grad(z, labels, sample_weight=weights)
        assert loss == exactly(0.31326168751822283)
        assert grad[1].tolist() == [0, 0]
        loss = fp.categorical_cross_entropy([[0.5, 0.5], [9, None]], labels, sample_weight=weights)
        assert loss == exactly(math.log(2))
    assert fp.sigmoid_cross_entropy([0, None], [1, 9], sample_weight=weights) == exactly(
        math.log(2)
    )
    assert fp.binary_cross_entropy([0.5, 9], [1, -1], sample_weight=weights) == exactly(math.log(2))


def test_tiny_loss():
    tiny = 2.8625185805493936e-20
    loss, grad = fp.softmax_cross_entropy_and_grad([[45, 0]], [0])
    assert loss == exactly(tiny)
    assert grad[0] == exactly([-tiny, tiny])
    assert fp.softmax_cross_entropy([[45, 0]], [[1, 0]]) == exactly(tiny)
    assert fp.softmax_cross_entropy_grad_hess([[45, 0]], [0]).hess[0] == exactly([tiny, tiny])
    assert fp.sigmoid_cross_entropy_and_grad(45, 1) == exactly((tiny, -tiny))
    assert fp.logsumexp([0, -45]) == exactly(tiny)
    assert fp.binary_cross_entropy([tiny], [0]) == exactly(tiny)


@both_types
@pytest.mark.parametrize("temperature", [1.0, 0.37, 11.0])
def test_losses_keep_their_digits_down_to_the_smallest_normal(dtype, temperature, rng):
    gaps = rng.uniform(0.6, 1, 3000) * -np.log(np.finfo(dtype).tiny) * temperature
    peaks = rng.normal(size=3000)
    z = np.c_[peaks, peaks - gaps].astype(dtype)
    losses = fp.softmax_cross_entropy(z, [0] * 3000, temperature=temperature, reduction="none")
    assert_close(losses, -reference.log_softmax(z, -1, temperature)[:, 0], dtype)


@both_types
def test_normal_loss_made_of_subnormal_terms(dtype):
    z = np.full(50_000, np.log(np.finfo(dtype).tiny) - 10, dtype)
    z[7] = 0
    exact = float((len(z) - 1) * mpmath.exp(float(z[0])))
    assert_close(fp.softmax_cross_entropy(z, 7), exact, dtype)


@both_types
@pytest.mark.parametrize("width", [50_257, 500_000])
def test_sums_of_equal_terms_do_not_drift(dtype, width):
    p, q = np.full((2, 4, width), [[-0.3], [-2.9], [-9.1], [-20.7]], dtype)
    p[:, 0], q[:, 0] = 0, -1
    assert_close(
        fp.softmax_cross_entropy(p, [0] * 4), -reference.log_softmax(p)[:, 0].mean(), dtype
    )
    entropy, divergence = reference.entropy(p), reference.divergence(q, p)
    assert_close(fp.softmax_entropy(p), entropy, dtype, np.maximum(entropy, 1))
    assert_close(fp.softmax_kl_divergence(q, p), divergence, dtype, np.maximum(divergence, 1))


@both_types
@pytest.mark.parametrize("width", [8, 200])
def test_masks_of_the_lowest_finite_number(dtype, width, rng):
    plain = rng.normal(size=(3, width)).astype(dtype)
    masked = np.where(np.arange(width) % 2, np.finfo(dtype).min, plain)
    assert_close(fp.softmax_entropy(masked), reference.entropy(masked), dtype)
    for p, q in [(plain, masked), (masked, plain), (masked, masked)]:
        exact = reference.divergence(p, q)
        assert_close(fp.softmax_kl_divergence(p, q), exact, dtype, np.maximum(exact, 1))
    losses = fp.softmax_cross_entropy(masked, [0] * 3, label_smoothing=0.1, reduction="none")
    assert_close(
        losses, reference.softmax_loss(masked, [0] * 3, label_smoothing=0.1)["loss"], dtype
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums(dtype):
    z = np.zeros((70_000, 2), dtype)
    assert fp.softmax_cross_entropy(z, np.zeros(70_000, int)) == pytest.approx(math.log(2), 1e-6)
    assert fp.sigmoid_cross_entropy(z, z) == pytest.approx(math.log(2), 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_number_is_read_exactly(dtype):
    z = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):  # on Arm, NumPy's own cast flags the signalling NaNs
        wanted = z.astype(np.float32)
    np.testing.assert_array_equal(fp.logsumexp(z[:, None]), wanted)


def test_probabilities_are_not_clipped():
    assert fp.binary_cross_entropy([2**-100, 0.5], [1, 0]) == exactly(35.003932618277238)
    assert fp.binary_cross_entropy([0, 0.5], [1, 0]) == INF
    assert fp.binary_cross_entropy([0.0, 1.0], [0, 1]) == 0
    assert fp.categorical_cross_entropy([[2**-1074, 1]], [0]) == exactly(1074 * math.log(2))
    assert fp.categorical_cross_entropy([[0.0, 1.0]], [[0, 1]]) == 0


def test_class_weights_with_smoothing():
    loss = fp.softmax_cross_entropy(
        [[0, 1, 2], [1, 0, 0], [5, 5, 0]],
        [0, 2, -100],
        class_weight=[1, 2, 5],
        ignore_index=-100,
        label_smoothing=1 / 8,
    )
    assert loss == exactly(1.6120404558556167)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_beyond_the_range_of_float32(scale):
    z, weights = np.array([[0, 1], [2, 0]], np.float32), np.array([1, 3]) * scale
    for options in ({"class_weight": weights}, {"sample_weight": weights}):
        loss, grad = fp.softmax_cross_entropy_and_grad(z, [0, 1], **options)
        exact = reference.softmax_loss(z, [0, 1], **options)
        assert_close(loss, 1.9235114301617851, z.dtype)
        assert_close(grad, exact["grad"] / exact["divisor"], z.dtype)


@both_types
def test_weight_restores_a_subnormal_sigmoid_loss(dtype):
    z = np.array([1 - np.log(np.finfo(dtype).tiny)], dtype)
    for options in ({"sample_weight": [4]}, {"pos_weight": 4}):
        loss = fp.sigmoid_cross_entropy(z, [1], reduction="none", **options)
        assert_close(loss, reference.sigmoid_loss(z, [1], **options)["loss"], dtype)


def test_tiny_class_weight_beside_an_ordinary_one():
    loss = fp.softmax_cross_entropy(np.zeros((1, 2), np.float32), [0], class_weight=[1e-60, 1])
    assert loss == pytest.approx(math.log(2), 1e-6)


@pytest.mark.parametrize("width", [4, 100])
def test_rows_that_are_no_distribution(width):
    z = np.zeros((7, width))
    z[0, 1], z[1, 1], z[2], z[3, :2], z[4], z[5, -2:] = np.nan, INF, -INF, INF, -INF, [INF, np.nan]
    z[4, -1] = np.nan
    expected = [np.nan, INF, -INF, INF, np.nan, np.nan, math.log(width)]
    np.testing.assert_allclose(fp.logsumexp(z), expected, 1e-13)
    losses, grad = fp.softmax_cross_entropy_and_grad(z, [0] * 7, reduction="none")
    for result in (losses, grad, fp.softmax(z), fp.log_softmax(z), fp.softmax_entropy(z)):
        assert np.isnan(result[:6]).all()
        assert np.isfinite(result[6]).all()


@pytest.mark.parametrize("target", [[0, 0, 1, 0], [0.125, 0.5, 0.375, 0]])
def test_softmax_derivatives_are_those_of_mpmath(target):
    z, weights = [0.3, -1.2, 2.5, -7.0], [1, 2, 0.5, 3]
    labels = 2 if 1 in target else target

    def loss(*logits, c=(1, 1, 1, 1), smoothing=0, temperature=1):
        total = mpmath.log(sum(mpmath.exp(x / temperature) for x in logits))
        return sum(
            weight * ((1 - smoothing) * t + smoothing / 4) * (total - x / temperature)
            for weight, t, x in zip(c, target, logits, strict=True)
        )

    grad, hess = fp.softmax_cross_entropy_grad_hess(z, labels)
    assert grad == exactly(reference.partial_derivatives(loss, z, 1))
    assert hess == exactly(reference.partial_derivatives(loss, z, 2))
    _, grad = fp.softmax_cross_entropy_and_grad(
        z, labels, class_weight=weights, label_smoothing=0.25, temperature=3
    )
    slopes = reference.partial_derivatives(
        lambda *x: loss(*x, c=weights, smoothing=0.25, temperature=3), z, 1
    )
    assert_close(grad, slopes / np.dot(weights, target), grad.dtype, abs(grad).max())


def test_sigmoid_derivatives_are_those_of_mpmath():
    z, labels = [0.0, -1.2, 30.0, -30.0, 4.0], [1, 0, 1, 0, 0.25]

    def loss(*logits, w=1):
        return sum(
            w * t * mpmath.log1p(mpmath.exp(-x)) + (1 - t) * mpmath.log1p(mpmath.exp(x))
            for x, t in zip(logits, labels, strict=True)
        )

    grad, hess = fp.sigmoid_cross_entropy_grad_hess(z, labels)
    assert grad == exactly(reference.partial_derivatives(loss, z, 1))
    assert hess == exactly(reference.partial_derivatives(loss, z, 2))
    _, grad = fp.sigmoid_cross_entropy_and_grad(z, labels, pos_weight=4)
    assert grad == exactly(reference.partial_derivatives(lambda *x: loss(*x, w=4) / 5, z, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 300])
def test_equal_logits_diverge_by_exactly_nothing(isa, rng, dtype, width):
    logits = rng.normal(size=(20, width)).astype(dtype)
    assert not fp.softmax_kl_divergence(logits, logits).any()


@pytest.mark.parametrize("weight", [1e308, 1e-320])
@pytest.mark.parametrize(
    "loss", [fp.softmax_cross_entropy_and_grad, fp.sigmoid_cross_entropy_and_grad]
)
def test_weights_whose_sum_leaves_float64_are_refused_before_any_write(loss, weight):
    logits = np.eye(2)
    with pytest.raises(ValueError, match="Rescale sample_weight"):
        loss(logits, np.eye(2), sample_weight=[weight] * 2, out=logits)
    np.testing.assert_array_equal(logits, np.eye(2))


@both_types
@pytest.mark.parametrize("padding", [0, 100])
def test_logits_whose_difference_overflows(dtype, padding):
    big = float(np.finfo(dtype).max) * 0.9
    z = np.array([[big, -big] + [big] * padding], dtype)
    targets = np.array([[0.75, 0.25] + [0] * padding])
    soft = fp.softmax_cross_entropy(z, targets)
    smoothed = fp.softmax_cross_entropy(z, [0], label_smoothing=0.5)
    tempered = fp.softmax_cross_entropy(z, [1], temperature=4)
    assert (soft, smoothed, tempered) == pytest.approx((big / 2, big / z.size, big / 2), rel=1e-5)
    assert fp.log_softmax(z, temperature=4)[0, 1] == pytest.approx(-big / 2, rel=1e-5)
    assert fp.softmax_kl_divergence(z, z)[0] == 0
    assert fp.softmax_kl_divergence(0 * z, z)[0] == pytest.approx(big / z.size * 2, rel=1e-5)


def test_a_weighted_sum_that_overflows_is_no_mean():
    with pytest.raises(ValueError, match="Rescale sample_weight"):
        fp.sigmoid_cross_entropy([1e300], [0], sample_weight=[1e20])

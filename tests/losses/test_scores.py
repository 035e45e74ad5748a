"""Scores of predictions and the gradient of a divergence, against SciPy and a stable sort."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import special

import fastprml as fp

pytestmark = pytest.mark.usefixtures("isa")
SHAPES = [(5,), (300, 1), (300, 3), (70, 47), (3, 25, 131), (21, 5000), (2, 530_001), (0, 4)]


def tied_logits(rng, shape, dtype):
    z = (3 * rng.normal(size=shape)).round(1)
    z[..., 1:][rng.random(z[..., 1:].shape) < 0.3] = -np.inf
    return z.astype(dtype)


def tolerance(dtype):
    return 1e-13 if dtype == "f8" else 1e-5


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8", ml_dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_scores_are_those_of_a_sort(rng, shape, dtype, order):
    z = np.asarray(tied_logits(rng, shape, dtype), order=order)
    labels, exact = rng.integers(shape[-1], size=shape[:-1]), z.astype(float, order="C")
    log_p = special.log_softmax(exact / 0.7, -1) if z.size else exact
    ranked = np.argsort(-exact, -1, kind="stable")
    close = {"rtol": tolerance(dtype), "atol": tolerance(dtype)}
    for top_k in {0, 1, min(20, shape[-1]), min(shape[-1], 5000)}:
        got = fp.score_predictions(z, labels, top_k=top_k, temperature=0.7)
        own = np.take_along_axis(exact, labels[..., None], -1)
        np.testing.assert_array_equal(got.rank, (exact > own).sum(-1))
        np.testing.assert_array_equal(got.top_indices, ranked[..., :top_k])
        best = np.take_along_axis(log_p, ranked[..., :top_k], -1)
        np.testing.assert_allclose(got.top_log_probabilities, best, **close)
    picked = np.take_along_axis(log_p, labels[..., None], -1)[..., 0]
    np.testing.assert_allclose(got.log_probability, picked, **close)
    np.testing.assert_allclose(got.entropy, special.entr(np.exp(log_p)).sum(-1), **close)


def test_classes_along_another_axis(rng):
    z, labels = rng.normal(size=(3, 60, 5, 7)), rng.integers(60, size=(3, 5, 7))
    got = fp.score_predictions(z, labels, top_k=4, axis=1)
    np.testing.assert_array_equal(got.top_indices, np.argsort(-z, 1)[:, :4])
    np.testing.assert_array_equal(got.rank, (z > np.take_along_axis(z, labels[:, None], 1)).sum(1))


@pytest.mark.parametrize("n_classes", [4, 100])
def test_ignored_and_undefined_rows_are_never_hits(n_classes):
    z = np.tile(np.arange(n_classes, dtype=np.float32), (5, 1))
    z[1, 0], z[2, 0], z[3], z[4] = np.nan, np.inf, -np.inf, np.nan
    got = fp.score_predictions(z, [-100, 1, 1, 1, -100], top_k=1, ignore_index=-100)
    np.testing.assert_array_equal(got.log_probability, [0, np.nan, np.nan, np.nan, 0])
    assert (got.rank == n_classes).all()
    assert (got.entropy[0], got.top_indices[0, 0]) == (fp.softmax_entropy(z[0]), n_classes - 1)
    assert np.isnan(got.top_log_probabilities[1:]).all()


def test_a_confident_score_keeps_its_digits():
    got = fp.score_predictions(np.float32([[45e-12, 0]]), [0], top_k=1, temperature=1e-12)
    assert got.log_probability.dtype == np.float32
    np.testing.assert_allclose(
        [got.log_probability, got.top_log_probabilities[0]], -np.exp(-45), 1e-5
    )


def test_bad_scoring_arguments_are_named():
    z = np.zeros((2, 3))
    for labels, top_k, message in [
        ([0, 3], 0, r"labels\[1\] is 3"),
        ([0, 1], 4, "at most the number of classes"),
        ([0, 1], -1, "top_k"),
        (z + 1 / 3, 0, "class indices"),
    ]:
        with pytest.raises(ValueError, match=message):
            fp.score_predictions(z, labels, top_k=top_k)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8", "f2"])
@pytest.mark.parametrize("shape", SHAPES[:-1], ids=str)
def test_the_gradient_of_a_divergence(rng, shape, dtype, order):
    teacher = tied_logits(rng, shape, dtype)
    student = np.asarray(rng.normal(size=shape), "f8" if dtype == "f8" else "f4", order)
    p, q = (special.softmax(z.astype(float) / 2, -1) for z in (teacher, student))
    losses, n_rows = special.rel_entr(p, q).sum(-1) / np.log(2), p.size // shape[-1]
    for reduction, loss in {"none": losses, "sum": losses.sum(), "mean": losses.mean()}.items():
        options = {"temperature": 2, "base": 2, "reduction": reduction}
        got = fp.softmax_kl_divergence_and_grad(teacher, student, **options)
        factor = 1 / (2 * np.log(2) * (n_rows if reduction == "mean" else 1))
        np.testing.assert_allclose(got.loss, loss, tolerance(dtype), tolerance(dtype))
        np.testing.assert_allclose(
            got.grad, factor * (q - p), 0, tolerance(dtype) * factor * p.max()
        )
    own = teacher.astype(student.dtype)
    np.testing.assert_equal(
        fp.softmax_kl_divergence_and_grad(own, student, **options, out=own), got
    )
    in_place = fp.softmax_kl_divergence_and_grad(teacher, student, **options, out=student)
    np.testing.assert_equal(in_place, got)
    assert in_place.grad is student


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_student_that_equals_its_teacher_stays(rng, shape):
    z = tied_logits(rng, shape, "f4")
    loss, grad = fp.softmax_kl_divergence_and_grad(z, z)
    assert loss == 0
    assert not grad.any()


def test_the_gradient_has_the_students_order_of_classes():
    teacher, student = pd.DataFrame({"a": [0], "b": [-np.inf]}), pd.DataFrame({"b": [0], "a": [0]})
    assert fp.softmax_kl_divergence_and_grad(teacher, student).grad.tolist() == [[0.5, -0.5]]

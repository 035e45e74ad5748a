import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import fastprml as fp
from tests.probability.draws import ARRANGEMENTS, FLOATS, GENERATORS, wide


def by_trying_all(table, errors, weights, percent):
    """In whole numbers, so that an error equal to the target meets it."""
    confidence = wide(table).max(axis=1)
    for threshold in np.r_[0, np.unique(confidence[weights > 0])[:-1]]:
        kept = weights * (confidence > threshold)
        if 100 * (kept * errors).sum() <= percent * kept.sum():
            return threshold
    return 1.0


@given(
    rng=GENERATORS,
    rows=st.sampled_from([1, 2, 7, 20, 100, 2049, 4000]),
    classes=st.sampled_from([2, 3, 10, 65]),
    dtype=FLOATS,
    layout=ARRANGEMENTS,
    percent=st.sampled_from([0, 1, 10, 20, 29, 50, 100]),
    digits=st.sampled_from([0, 9]),
    informative=st.booleans(),
    weighted=st.booleans(),
)
def test_it_rejects_the_fewest_rows(
    isa, rng, rows, classes, dtype, layout, percent, digits, informative, weighted
):
    logits = 3 * rng.normal(size=(rows, classes)).round(digits)
    table = special.softmax(logits, axis=1).astype(dtype)
    predicted = wide(table).argmax(axis=1)
    errors = rng.random(rows) > (wide(table).max(axis=1) if informative else 0.99 - percent / 100)
    weights = np.r_[1, rng.integers(4, size=rows - 1)] if weighted else np.ones(rows, int)
    threshold = fp.choose_reject_threshold(
        layout(table),
        layout((predicted + errors) % classes),
        max_error=percent / 100,
        sample_weight=weights / 10 if weighted else None,
    )
    assert threshold == by_trying_all(table, errors, weights, percent)
    rejected = fp.decide(table, reject_threshold=threshold) == classes
    np.testing.assert_array_equal(rejected, wide(table).max(axis=1) <= threshold)


def test_soft_labels_count_as_their_rows_would(rng):
    p, share = rng.random(3000), rng.integers(5, size=3000) / 4
    table, soft = np.c_[1 - p, p], np.c_[1 - share, share]
    soft = np.where((rng.random(3000) < table.max(axis=1))[:, None], table > 0.5, soft)
    hard = np.tile(table, (2, 1)), np.repeat([0, 1], 3000)
    wanted = fp.choose_reject_threshold(*hard, max_error=0.07, sample_weight=soft.T.ravel())
    assert 0.5 < fp.choose_reject_threshold(table, soft, max_error=0.07) == wanted < 1


def test_string_classes_in_any_order():
    frame = pd.DataFrame([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]], columns=["sick", "healthy"])
    labels = ["sick", "healthy", "healthy"]
    assert fp.choose_reject_threshold(frame, labels, max_error=0) == 0.7
    assert (
        fp.choose_reject_threshold(frame.values, labels, max_error=0, classes=frame.columns) == 0.7
    )


def test_a_target_out_of_reach_rejects_every_row():
    table = [[1.004, 0], [1, 0], [0.6, 0.4]]
    threshold = fp.choose_reject_threshold(table, [1, 0, 0], max_error=0.1)
    assert fp.decide(table, reject_threshold=threshold).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("table", "labels", "max_error", "message"),
    [
        ([[0.5, 0.5]], [0], 5, "max_error is 5.0"),
        ([[0.5, 0.5]], [0], np.nan, "max_error is nan"),
        ([[0.5, 0.5]], [2], 0.1, r"labels\[0\] is 2"),
        ([[3, -1]], [0], 0.1, r"posteriors\[0, 1\] is -1"),
        ([0.5, 0.5], [0, 1], 0.1, "a column for each class"),
        (np.empty((0, 2)), [], 0.1, "at least one"),
    ],
)
def test_errors(table, labels, max_error, message):
    with pytest.raises(ValueError, match=message):
        fp.choose_reject_threshold(table, labels, max_error=max_error)

from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastprml as fp
from fastprml._arrays import FLOAT32, FLOAT64, dense, float_type
from fastprml._input.numbers import as_numbers
from fastprml._input.output import check_out
from fastprml._input.weights import check_weights
from tests.awkward import LAYOUTS

GAPS = {
    "None": [1, None, 3],
    "NA": [1, pd.NA, 3],
    "NaT": [Decimal(1), pd.NaT, Fraction(3)],
    "masked": np.ma.array([1, 99, 3], mask=[0, 1, 0]),
    "masked rows": [np.ma.array([1, 99, 3], mask=[0, 1, 0])],
    "nullable": pd.Series([1, None, 3], dtype="Int64"),
    "frame": pd.DataFrame({"a": [1], "b": pd.array([None], dtype="Float32"), "c": [3.0]}),
    "polars": pl.Series([1, None, 3]),
}


@pytest.mark.parametrize("kind", GAPS)
def test_every_kind_of_gap_becomes_nan(kind):
    np.testing.assert_array_equal(as_numbers(GAPS[kind], "x").ravel(), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([1j], TypeError, "x holds complex"),
        (["1.5"], TypeError, r"x\[0\] is '1.5'"),
        (np.array([1, "2"], object), TypeError, r"x\[1\] is '2'"),
        ([[1], [1, 2]], ValueError, "x is not a rectangular"),
        ([10**400], ValueError, "too large"),
    ],
)
def test_what_is_not_real_numbers_is_named(value, error, message):
    with pytest.raises(error, match=message):
        as_numbers(value, "x")


def test_result_types():
    for dtype in (np.float16, ml_dtypes.bfloat16, ">f4"):
        assert float_type(np.zeros(1, dtype)) == FLOAT32
    for dtype in (bool, np.int8, np.uint32, np.longdouble):
        assert float_type(np.zeros(1, dtype)) == FLOAT64


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dense_blocks_are_fit_for_kernels(layout):
    plain = np.arange(6.0).reshape(2, 3)
    block = dense(LAYOUTS[layout](plain), FLOAT64)
    assert block.flags.aligned
    assert block.tobytes("A") == plain.tobytes()


def test_tensors_are_read_in_place():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, -2]], dtype=torch.bfloat16).T
    array = as_numbers(tensor, "x")
    assert array.ctypes.data == tensor.data_ptr()
    assert array.astype(float).tolist() == [[1.5], [-2]]


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_bad_weights_are_located(bad):
    with pytest.raises(ValueError, match=r"w\[1, 0\] is"):
        check_weights(np.array([[1, 0], [bad, bad]]), "w")


def test_out_may_be_the_input_but_not_overlap_it():
    memory = np.zeros(9)
    assert check_out(memory[:4], (4,), FLOAT64, memory[:4]).base is memory
    assert check_out(memory[1::2], (4,), FLOAT64, memory[:8:2]).base is memory
    with pytest.raises(ValueError, match="overlaps"):
        check_out(memory[1:5], (4,), FLOAT64, memory[:4])


def test_autograd_sees_a_write_to_out():
    torch = pytest.importorskip("torch")
    saved = torch.ones(3, requires_grad=True) * 1
    total = (saved * saved).sum()
    with torch.no_grad():
        fp.softmax(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()

"""Random inputs for the tests of probability and decisions."""

import json
from fractions import Fraction

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from tests.awkward import LAYOUTS

# Around each vector width, the switch between short and long rows, and those to other methods.
WIDTHS = st.sampled_from(
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 15, 16, 17, 31, 32, 33, 40, 48, 49, 64, 65, 77, 129, 200]
)
COUNTS = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 63, 64, 65, 130])
FLOATS = st.sampled_from([np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
ARRANGEMENTS = st.sampled_from(sorted(LAYOUTS)).map(LAYOUTS.get)
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)


def distributions(rng, shape, dtype=np.float64, zeros=0.0):
    """Rows that sum to 1, with about this share of zeros in all columns but the first."""
    masses = rng.random(shape) ** 3 + 1e-3
    masses[..., 1:] *= rng.random(shape)[..., 1:] >= zeros
    return (masses / masses.sum(axis=-1, keepdims=True)).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.float64)


def result_type(dtype):
    return np.float64 if np.dtype(dtype).itemsize == 8 else np.float32


def assert_close(actual, expected, dtype=np.float64, scale=0.0):
    """Within the accuracy of ``dtype``, relative to each entry or to ``scale``."""
    tolerance = 1e-12 if result_type(dtype) is np.float64 else 1e-6
    assert np.shape(actual) == np.shape(expected)
    if np.ndim(expected):
        assert actual.dtype == result_type(dtype)
    else:
        assert type(actual) is float
    np.testing.assert_allclose(
        actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=False
    )


def book(shared, name):
    return json.loads((shared / "prml" / "chapter1.json").read_text())[name]


def number(text):
    return float(Fraction(text))

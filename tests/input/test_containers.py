"""Every public function against every container."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastprml as fp

for library in ("torch", "dask.dataframe", "netCDF4"):
    pytest.importorskip(library)

from tests.input.calls import CALLS, ELSEWHERE, numbers_in  # noqa: E402
from tests.input.containers import CONTAINERS, with_nan  # noqa: E402


def each_call(wanted=lambda case: True):
    cases = list(filter(wanted, CALLS))
    names = [f"{case[0].__module__.split('.')[1]}.{case[0].__name__}" for case in cases]
    return pytest.mark.parametrize(("function", "given", "rows", "classes"), cases, ids=names)


def run(function, given):
    by_position = [value for key, value in given.items() if isinstance(key, int)]
    by_name = {key: value for key, value in given.items() if isinstance(key, str)}
    return numbers_in(function(*by_position, **by_name))


def arrays_in(given):
    return [key for key, value in given.items() if isinstance(value, np.ndarray)]


def keys(names):
    return [int(name) if name.isdigit() else name for name in names]


def test_every_public_function_is_called():
    public = {name for name, _ in inspect.getmembers(fp, inspect.isfunction)}
    assert public - {case[0].__name__ for case in CALLS} == ELSEWHERE


@pytest.mark.parametrize("container", CONTAINERS)
@each_call()
def test_a_container_gives_the_arrays_result(function, given, rows, classes, container):
    held = {key: CONTAINERS[container](given[key], None) for key in arrays_in(given)}
    np.testing.assert_allclose(run(function, given | held), run(function, given), 1e-9, 1e-12)


@pytest.mark.parametrize("container", CONTAINERS)
@each_call()
def test_a_gap_is_read_as_nan_is(function, given, rows, classes, container):
    for key in arrays_in(given)[:2]:
        gaps = np.arange(given[key].size).reshape(given[key].shape) == 1
        held = given | {key: CONTAINERS[container](given[key], gaps)}
        try:
            expected = run(function, given | {key: with_nan(given[key], gaps)})
        except ValueError as error:
            place = re.search(r"\w+(\[[\d, :]+\])+ is|contains NaN", str(error))[0]
            with pytest.raises(ValueError, match=re.escape(place)):
                run(function, held)
        else:
            np.testing.assert_allclose(run(function, held), expected, 1e-9, 1e-12)


def in_pandas(array, rows=None, columns=None):
    return pd.Series(array, rows) if array.ndim == 1 else pd.DataFrame(array, rows, columns)


def in_xarray(array, rows=None, columns=None):
    coordinates = {"row": rows, "class": columns}
    known = {dim: own for dim, own in coordinates.items() if own is not None}
    dims = ("class",) if array.ndim == 1 and len(array) == 3 else ("row", "class")[: array.ndim]
    return xr.DataArray(array, {"class": rows} if dims == ("class",) else known, dims)


@pytest.mark.parametrize("label", [in_pandas, in_xarray])
@each_call(lambda case: case[2])
def test_rows_in_another_order_are_refused(function, given, rows, classes, label):
    held = {key: label(given[key], np.arange(len(given[key]))) for key in keys(rows)}
    for key in keys(rows)[1:]:
        with pytest.raises(ValueError, match=r"same row labels in another order.*reindex.*arrays"):
            run(function, given | held | {key: held[key][::-1]})
    unrelated = label(given[key], np.arange(len(given[key]))[::-1] + 1000)
    np.testing.assert_allclose(run(function, given | held | {key: unrelated}), run(function, given))


@pytest.mark.parametrize("label", [in_pandas, in_xarray])
@pytest.mark.parametrize("names", [[0, 1, 2], ["b", "c", "a"]])
@each_call(lambda case: case[3])
def test_classes_are_matched_by_label(function, given, rows, classes, label, names):
    def labelled(array, order):
        own = np.array(names)[order]
        return label(array[order], own) if array.ndim == 1 else label(array[:, order], None, own)

    first, *others = keys(classes)
    held = {first: labelled(given[first], [0, 1, 2])}
    held |= {key: labelled(given[key], [2, 0, 1]) for key in others}
    np.testing.assert_allclose(run(function, given | held), run(function, given), 1e-9, 1e-12)

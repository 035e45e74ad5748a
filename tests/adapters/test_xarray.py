"""Fits along a dimension of a DataArray."""

import tracemalloc

import numpy as np
import pytest

import fastprml as fp

xr = pytest.importorskip("xarray")
adapter = pytest.importorskip("fastprml.xarray")


@pytest.fixture
def cube(rng):
    values = rng.normal(size=(3, 40, 4))
    values[0, ::3, 1] = values[2, :, 2] = np.nan
    days = np.datetime64("2020-01-01", "ns") + np.arange(40) * np.timedelta64(1, "D")
    cube = xr.DataArray(values, {"lat": [5, 6, 7], "time": days, "lon": list("abcd")})
    cube.lat.attrs["units"] = "degrees_north"
    return cube


@pytest.mark.parametrize("chunks", [None, {"lat": 1}, {"time": 7, "lon": 2}])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_result_is_the_plain_fit_with_coordinates(cube, chunks, weighted):
    weights = 1 + abs(cube.isel(lat=1, drop=True)) if weighted else None
    spread = weights.broadcast_like(cube).transpose(*cube.dims) if weighted else None
    expected = fp.fit_polynomial(cube.time, cube, 2, sample_weight=spread, nan_policy="omit")
    if chunks:
        pytest.importorskip("dask")
        cube = cube.chunk(chunks)
    result = adapter.fit_polynomial(cube, "time", 2, sample_weight=weights, nan_policy="omit")
    assert (result.coefficients.chunks is None) == (chunks is None)
    assert result.coefficients.dims == ("degree", "lat", "lon")
    xr.testing.assert_identical(result.lat, cube.lat)
    for name in result:
        np.testing.assert_allclose(result[name], getattr(expected, name), rtol=1e-9)


def test_one_series_and_bad_input(cube):
    assert adapter.fit_polynomial(cube[1, :, 0], "time", 1, sigma=2).n_observations == 40
    with pytest.raises(ValueError, match="dim is 'day'"):
        adapter.fit_polynomial(cube, "day", 1)
    with pytest.raises(ValueError, match="missing"):
        adapter.fit_polynomial(cube, "time", 1)


def test_a_cube_chunked_along_time_is_never_held_whole():
    dask = pytest.importorskip("dask")
    noise = pytest.importorskip("dask.array").random.default_rng(0)
    cube = xr.DataArray(noise.random((400, 50, 200), chunks=(50, -1, -1)), dims=["t", "y", "x"])
    cube = cube.isel(y=slice(1, None))
    expected = adapter.fit_polynomial(cube.compute(), "t", 1)
    with dask.config.set({"array.chunk-size": "1MiB", "scheduler": "synchronous"}):
        lazy = adapter.fit_polynomial(cube, "t", 1)
        tracemalloc.start()
        result = lazy.compute()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    xr.testing.assert_allclose(result, expected, rtol=1e-9)
    assert peak < 0.6 * cube.nbytes


def test_weights_go_by_their_labels_along_the_samples():
    array = xr.DataArray([0.0, 1, 2, 3, 40], {"t": range(5)})
    weights = xr.DataArray([1.0, 1, 1, 1, 0], array.coords)
    fit = adapter.fit_polynomial(array, "t", 1, sample_weight=weights[::-1])
    np.testing.assert_allclose(fit.coefficients, [0, 1], atol=1e-15)
    with pytest.raises(ValueError, match="another order"):
        adapter.fit_polynomial(array, "t", 1, sample_weight=weights.to_series()[::-1])
    with pytest.raises(ValueError, match="lacks some"):
        adapter.fit_polynomial(array, "t", 1, sample_weight=weights[1:])


def test_a_rolling_slope_has_neither_the_units_nor_the_packing_of_its_data():
    array = xr.DataArray(280 + 0.003 * np.arange(10), dims="t", attrs={"units": "K"})
    array.encoding = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280.0}
    slope = fp.rolling_polynomial(None, array, 1, 3, derivative=1)
    assert (slope.attrs, slope.encoding) == ({}, {})
    assert fp.rolling_polynomial(None, array, 1, 3).attrs == array.attrs == {"units": "K"}


def test_an_error_counts_in_the_axes_of_the_array_or_says_that_it_counts_in_a_chunk():
    values = np.arange(24.0).reshape(6, 4)
    values[5, 3] = np.nan
    array = xr.DataArray(values, dims=["t", "site"])
    with pytest.raises(ValueError, match=r"^y\[5, 3\]"):
        adapter.fit_polynomial(array, "t", 1)
    pytest.importorskip("dask")
    with pytest.raises(ValueError, match=r"^In one chunk.*y\[5, 1\]"):
        adapter.fit_polynomial(array.chunk(site=2), "t", 1).compute()


def test_a_coordinate_that_only_the_weights_have_is_kept():
    array = xr.DataArray(np.arange(12.0).reshape(6, 2), dims=["t", "site"])
    weights = xr.ones_like(array).assign_coords(site=["a", "b"])
    fit = adapter.fit_polynomial(array, "t", 1, sample_weight=weights)
    assert fit["site"].values.tolist() == ["a", "b"]

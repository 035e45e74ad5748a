"""The ways in which people hold an array. Each takes it, and a mask of its gaps or None."""

import itertools

import dask.array as da
import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch
import xarray as xr

_files = itertools.count()


def with_nan(array, gaps):
    return array if gaps is None else np.where(gaps, np.nan, array)


def masked(array, gaps):
    return np.ma.array(array if gaps is None else np.where(gaps, -999, array), mask=gaps)


def by_columns(series, frame):
    """A container from how it makes a series of a list, and a frame of a dict of those."""

    def hold(array, gaps):
        if array.ndim > 2:
            return with_nan(array, gaps)
        if array.ndim == 1:
            return series(masked(array, gaps).tolist())
        columns = masked(array, gaps).T.tolist()
        return frame({str(j): series(column) for j, column in enumerate(columns)})

    return hold


def numbered_frame(columns):
    return pd.DataFrame(columns).rename(columns=int)


def in_pieces(values):
    whole = pa.array(values)
    return pa.chunked_array([whole[:2], whole[2:]])


def in_netcdf(array, gaps):
    file = netCDF4.Dataset(f"{next(_files)}.nc", "w", diskless=True)
    axes = [file.createDimension(f"d{i}", size) for i, size in enumerate(array.shape)]
    variable = file.createVariable("v", array.dtype, axes, fill_value=-999)
    variable[...] = masked(array, gaps)
    return variable


def in_xarray(array, gaps):
    dims = [f"of {size}" for size in array.shape]
    return xr.DataArray(with_nan(array, gaps), dims=dims if len(set(dims)) == len(dims) else None)


def in_dask_frame(array, gaps):
    held = CONTAINERS["pandas nullable"](array, gaps)
    return held if array.ndim > 2 else dd.from_pandas(held, npartitions=2)


CONTAINERS = {
    "list": lambda array, gaps: masked(array, gaps).tolist(),
    "big-endian": lambda array, gaps: (own := with_nan(array, gaps)).astype(
        own.dtype.newbyteorder()
    ),
    "masked": masked,
    "pandas": by_columns(pd.Series, numbered_frame),
    "pandas nullable": by_columns(lambda values: pd.Series(pd.array(values)), numbered_frame),
    "pandas arrow": by_columns(
        lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))), numbered_frame
    ),
    "polars": by_columns(pl.Series, pl.DataFrame),
    "arrow chunked": by_columns(in_pieces, pa.table),
    "arrow dictionary": by_columns(
        lambda values: pa.array(values).dictionary_encode(),
        lambda columns: pa.table({name: own.dictionary_decode() for name, own in columns.items()}),
    ),
    "xarray": in_xarray,
    "tensor": lambda array, gaps: torch.tensor(with_nan(array, gaps).copy()),
    "dask": lambda array, gaps: da.from_array(masked(array, gaps), chunks=20),
    "dask frame": in_dask_frame,
    "netcdf": in_netcdf,
}

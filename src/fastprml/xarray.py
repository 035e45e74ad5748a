"""Fits along a dimension of a `DataArray`, with its coordinates. Dask-backed arrays stay lazy."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

import fastprml as fp
from fastprml._arrays import Array
from fastprml._input.axes import check_rows
from fastprml._input.options import NanPolicy, non_negative_number, omits_missing
from fastprml.polynomial._abscissa import read_x
from fastprml.polynomial._samples import check_degree, read_weights

__all__ = ["fit_polynomial"]

_BY_TERM = ("coefficients", "standard_errors", "p_values")
_BY_SERIES = ("n_observations", "residual_sd", "r_squared")
_CHUNKS_IN_A_SLAB = 4
_MOST_SLABS = 32  # of a chunk: each may have to compute the whole of it again


def fit_polynomial(
    array: xr.DataArray,
    dim: Hashable,
    degree: int,
    *,
    sample_weight: Any = None,
    sigma: Any = None,
    ridge: float = 0.0,
    penalize_intercept: bool = False,
    intercept: bool = True,
    nan_policy: NanPolicy = "raise",
) -> xr.Dataset:
    """`fastprml.fit_polynomial` of each series along ``dim``.

    Parameters
    ----------
    array : DataArray
        If Dask backs it, each task fits some whole series, and nothing is computed until asked.
    dim : hashable
        A dimension, or a 1-D coordinate. Its values are x; without any, x is 0, 1, 2, ….
    sample_weight, sigma : DataArray, number, or array_like along ``dim``, optional
    degree, ridge, penalize_intercept, intercept, nan_policy
        As in `fastprml.fit_polynomial`.

    Returns
    -------
    Dataset
        ``coefficients``, ``standard_errors`` and ``p_values``, with the powers in ascending order
        along ``degree``; and ``n_observations``, ``residual_sd`` and ``r_squared``.

    Examples
    --------
    >>> import xarray as xr
    >>> from fastprml.xarray import fit_polynomial
    >>> cube = xr.DataArray([[1, 3, 5], [0, 1, 2]], {"site": ["a", "b"], "year": [0, 1, 2]})
    >>> fit_polynomial(cube, "year", 1).coefficients.sel(degree=1, site="a").item()
    2.0
    """
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"array is a {type(array).__name__}. Pass a DataArray, such as one variable."
        )
    if (dim not in array.dims and dim not in array.coords) or array[dim].ndim != 1:
        raise ValueError(f"dim is {dim!r}, but array has dimensions {array.dims}. Name one.")
    x, along = read_x(array[dim]), array[dim].dims[0]
    if "degree" in set(array.dims) - {along}:
        raise ValueError("array has a dimension 'degree', which the result needs. Rename it.")
    # Bad options are refused now, and not when a task runs.
    terms = check_degree(degree) + 1
    non_negative_number(ridge, "ridge")
    omits_missing(nan_policy)
    read_weights(*(None if value is None else 1 for value in (sample_weight, sigma)))
    options: dict[str, Any] = {
        "ridge": ridge,
        "penalize_intercept": penalize_intercept,
        "intercept": intercept,
        "nan_policy": nan_policy,
    }
    name, weights = ("sample_weight", sample_weight) if sigma is None else ("sigma", sigma)
    arrays, axis = [array], array.dims.index(along)
    if weights is not None:
        if not isinstance(weights, xr.DataArray):
            check_rows(("array", name), array[along], weights)
            weights = xr.DataArray(np.broadcast_to(weights, x.shape), dims=[along])
        if not set(weights.dims) <= set(array.dims):
            raise ValueError(f"{name} has dimensions {weights.dims}. Use only {array.dims}.")
        if along in weights.indexes and along in array.indexes:
            if not array.indexes[along].isin(weights.indexes[along]).all():
                raise ValueError(f"{name} lacks some of array's {along!r}. Give both the same.")
            weights = weights.reindex({along: array.indexes[along]}, copy=False)
        _, weights = xr.align(array, weights, join="exact", copy=False, exclude=[along])
        only_theirs = set(weights.indexes) & set(weights.dims) - {along, *array.coords}
        array = array.assign_coords({key: weights.indexes[key] for key in only_theirs})
        arrays.append(weights if along in weights.dims else weights.expand_dims({along: len(x)}))

    def fit_block(*blocks: Array) -> tuple[Array, ...]:
        # With the axes in the array's order, which an error counts in.
        y, *given = (np.moveaxis(part, -1, axis) for part in np.broadcast_arrays(*blocks))
        own: dict[str, Any] = {name: given[0]} if given else {}
        try:
            fit = fp.fit_polynomial(x, y, degree, axis=axis, **options, **own)
        except ValueError as error:
            if not is_lazy:
                raise
            raise ValueError(f"In one chunk, where indices count from 0: {error}") from error
        tables = (np.moveaxis(getattr(fit, field), 0, -1) for field in _BY_TERM)
        return tuple(map(np.array, (*tables, *(getattr(fit, field) for field in _BY_SERIES))))

    # Bare variables spare aligning each result with the others.
    is_lazy = any(part.chunks is not None for part in arrays)
    results = xr.apply_ufunc(
        fit_block,
        *(_in_whole_series(part, along).variable for part in arrays),
        input_core_dims=[[along]] * len(arrays),
        output_core_dims=[["degree"]] * len(_BY_TERM) + [[]] * len(_BY_SERIES),
        exclude_dims={along},
        dask="parallelized",
        output_dtypes=[float] * len(_BY_TERM) + [np.int64, float, float],
        dask_gufunc_kwargs={"output_sizes": {"degree": terms}},
        keep_attrs=False,
    )
    fields = [own.transpose("degree", ...) for own in results[: len(_BY_TERM)]]
    fields += results[len(_BY_TERM) :]
    dropped = [key for key, own in array.coords.variables.items() if along in own.dims]
    kept = array.drop_vars([*dropped, "degree"], errors="ignore").coords
    named = dict(zip(_BY_TERM + _BY_SERIES, fields, strict=True))
    return xr.Dataset(named | {"degree": np.arange(terms)}, kept)


def _in_whole_series(array: xr.DataArray, along: Hashable) -> xr.DataArray:
    """One chunk along the samples, and as many more along the rest as keep chunks to their size."""
    if array.chunks is None or len(array.chunksizes[along]) == 1:
        return array
    import dask
    from dask.base import optimize

    chunks: dict[Hashable, Any] = {dim: -1 if dim == along else "auto" for dim in array.dims}
    # To regroup chunks, Dask holds all that share a series. Past a bound, it is given slabs.
    # Optimised apart, each has its own tasks to read it, and so is fitted and freed on its own.
    sizes = {dim: max(own) for dim, own in array.chunksizes.items() if dim != along}
    held = math.prod(sizes.values()) * array.sizes[along] * array.dtype.itemsize
    bound = _CHUNKS_IN_A_SLAB * dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    if held <= bound or not sizes:
        return array.chunk(chunks)
    widest = max(sizes, key=sizes.__getitem__)
    step = max(sizes[widest] * bound // held, math.ceil(sizes[widest] / _MOST_SLABS))
    slabs = (
        array.variable[{widest: slice(i, i + step)}] for i in range(0, array.sizes[widest], step)
    )
    apart = [slab.copy(data=optimize(slab.data)[0]).chunk(chunks) for slab in slabs]
    return array.copy(data=xr.Variable.concat(apart, widest).data)

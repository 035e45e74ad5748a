"""Fits by group, in windows and to quantiles, and the peers' ways to get them."""

import numpy as np

import fastprml as fp
from bench.table import Work


def by_group(rng, rows, count, degree, order="shuffled", labels="integers"):
    """Slopes with their standard errors, or the coefficients of a higher degree."""
    codes = np.arange(rows) * count // rows
    codes = rng.permutation(codes) if order == "shuffled" else codes
    x = rng.uniform(-1, 1, rows)
    y = x + rng.standard_normal(rows)
    groups = codes
    if labels == "strings":
        groups = np.array([f"device {i:07}" for i in range(count)], object)[codes]

    def ours():
        fit = fp.fit_polynomial(x, y, degree, groups=groups)
        return (fit.coefficients[1], fit.standard_errors[1]) if degree == 1 else fit.coefficients

    def numpy():
        keys = codes if labels == "integers" else np.unique(groups, return_inverse=True)[1]
        moments, targets, power = [np.bincount(keys)], [np.bincount(keys, y)], x
        for k in range(1, 2 * degree + 1):
            moments.append(np.bincount(keys, power))
            if k <= degree:
                targets.append(np.bincount(keys, power * y))
            power = power * x if k < 2 * degree else None
        if degree > 1:
            gram = np.array(moments).T[:, np.add.outer(*[np.arange(degree + 1)] * 2)]
            return np.linalg.solve(gram, np.array(targets).T[..., None])[..., 0].T
        (n, sx, sxx), (sy, sxy), syy = moments, targets, np.bincount(keys, y * y)
        return line(n, sxx - sx * sx / n, sxy - sx * sy / n, syy - sy * sy / n)

    def line(n, xx, xy, yy):
        return xy / xx, np.sqrt((yy - xy * xy / xx) / (n - 2) / xx)

    def polars():
        import polars as pl

        frame = pl.DataFrame({"g": groups, "x": x, "y": y})
        frame = frame.set_sorted("g") if order == "sorted" else frame
        parts = {"n": pl.len(), "xx": pl.var("x"), "xy": pl.cov("x", "y"), "yy": pl.var("y")}

        def call():
            sums = frame.lazy().group_by("g").agg(**parts).sort("g").collect()
            return line(*(sums[name].to_numpy() for name in parts))

        return call

    def duckdb():
        import duckdb
        import pandas as pd

        database = duckdb.connect()
        database.from_df(pd.DataFrame({"g": groups, "x": x, "y": y})).create("t")
        query = (
            "select regr_slope(y, x) slope, count(*) n, regr_sxx(y, x) xx, regr_syy(y, x) yy "
            "from t group by g order by g"
        )

        def call():
            slope, n, xx, yy = database.execute(query).fetchnumpy().values()
            return line(n, xx, slope * xx, yy)

        return call

    peers = {"Polars": polars, "DuckDB": duckdb} if degree == 1 else {}
    return Work(ours, numpy, (x, y, codes), peers, tolerance=1e-4)


def rolling_slope(rng, rows, window, spacing="uneven"):
    x = rng.exponential(size=rows).cumsum() if spacing == "uneven" else np.arange(float(rows))
    y = rng.standard_normal(rows).cumsum()

    def ours():
        return fp.rolling_polynomial(x if spacing == "uneven" else None, y, 1, window, derivative=1)

    def numpy():
        def sums(values):
            total = np.concatenate([[0], values.cumsum()])
            return total[window:] - total[:-window]

        sx, sy = sums(x), sums(y)
        slopes = (window * sums(x * y) - sx * sy) / (window * sums(x * x) - sx * sx)
        return np.concatenate([np.full(window - 1, np.nan), slopes])

    def pandas():
        import pandas as pd

        xs, ys = pd.Series(x), pd.Series(y)
        return lambda: xs.rolling(window).cov(ys) / xs.rolling(window).var()

    def polars():
        import polars as pl

        frame = pl.DataFrame({"x": x, "y": y})
        slope = pl.rolling_cov("x", "y", window_size=window) / pl.col("x").rolling_var(window)
        return lambda: frame.select(slope).to_series().to_numpy()

    def polars_ds():
        import polars as pl
        import polars_ds

        frame = pl.DataFrame({"x": x, "y": y})
        fits = polars_ds.rolling_lin_reg("x", target="y", window_size=window, add_bias=True)
        slope = fits.struct.field("coeffs").list.first()
        return lambda: frame.select(slope).to_series().to_numpy()

    def talib():
        import talib

        return lambda: talib.LINEARREG_SLOPE(y, window)

    peers = {"pandas": pandas, "Polars": polars, "polars-ds": polars_ds}
    peers = peers if spacing == "uneven" else {"TA-Lib": talib}
    # The peers' sliding sums keep few digits of a long series.
    return Work(ours, numpy, (x, y), peers, y.nbytes, tolerance=0.05)


def smoothing(rng, rows, window, degree=3):
    y = rng.standard_normal(rows).cumsum()

    def scipy():
        from scipy.signal import savgol_filter

        return lambda: savgol_filter(y, window, degree)

    def ours():
        return fp.rolling_polynomial(None, y, degree, window, center=True)

    return Work(ours, None, (y,), {"SciPy": scipy}, y.nbytes, tolerance=1e-5)


def quantile_fit(rng, rows, quantile, degree=3):
    x = rng.uniform(-1, 1, rows)
    y = 1 + x + np.sin(3 * x) + rng.standard_t(2, rows)

    def statsmodels():
        from statsmodels.regression.quantile_regression import QuantReg

        powers = np.vander(x, degree + 1, increasing=True)
        return lambda: QuantReg(y, powers).fit(quantile).params

    def ours():
        return fp.fit_quantile_polynomial(x, y, degree, quantile).coefficients

    return Work(ours, None, (x, y), {"statsmodels": statsmodels}, tolerance=1e-2)

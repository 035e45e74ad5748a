import os
import signal
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastprml as fp

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
ours = pytest.importorskip("fastprml.dask")

MEMORY_LIMIT = 400 * 2**20


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(params=["threads", pytest.param("cluster", marks=pytest.mark.process)])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


def chunked(array, chunks=101):
    return da.from_array(array, chunks, asarray=False)


def assert_same_histogram(got, wanted):
    np.testing.assert_array_equal(got.counts, wanted.counts, strict=True)
    for a, b in zip(got.edges, wanted.edges, strict=True):
        np.testing.assert_array_equal(a, b)
    assert got.outside == wanted.outside


def test_fit_matches_the_in_memory_call(scheduler, rng):
    x = np.sort(rng.uniform(1950, 2030, 2000))
    y, weights = np.sin(x / 9) + rng.normal(0, 0.1, 2000), rng.random(2000)
    y[:150] = np.nan
    wanted = fp.fit_polynomial(x, y, 5, sample_weight=weights, nan_policy="omit")
    got = ours.fit_polynomial(
        chunked(x), chunked(y, 333), 5, sample_weight=weights, nan_policy="omit"
    )
    np.testing.assert_allclose(got(x), wanted(x), rtol=0, atol=1e-8)
    np.testing.assert_allclose(got.standard_errors, wanted.standard_errors, rtol=1e-8)
    assert got.n_observations == 1850


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (3, [-9, 0, 1, 9])},
        {"bins": 4, "range": [(-1, 1), None], "outside": "drop"},
    ],
    ids=str,
)
def test_histogram_matches_the_in_memory_call(scheduler, rng, options):
    x, y, weights = *rng.normal(size=(2, 1000)), rng.integers(0, 3, 1000)
    x[:120], y[0] = np.nan, 8
    x[500], weights[500] = 1e9, 0
    options = options | {"sample_weight": weights, "nan_policy": "omit"}
    got = ours.histogram(chunked(x), chunked(y), **options)
    assert_same_histogram(got, fp.histogram(x, y, **options))


def test_histogram_treats_infinities_constants_and_masks_as_the_core_does():
    x = np.array([np.inf, 1, 2, 5, -np.inf, 3])
    assert_same_histogram(
        ours.histogram(chunked(x, 2), outside="clip"), fp.histogram(x, outside="clip")
    )
    with pytest.raises(ValueError, match="inf"):
        ours.histogram(chunked(x, 2))
    for x in (np.full(5, 7), np.ma.masked_greater([[1, 2], [99, 4]], 9)):
        got = ours.histogram(chunked(x, 1), nan_policy="omit")
        assert_same_histogram(got, fp.histogram(x, nan_policy="omit"))


def test_contingency_aligns_the_levels_of_different_chunks(scheduler, rng):
    a, b = np.sort(rng.integers(0, 30, 1500)), rng.choice(["x", "yy", "z"], 1500)
    got, wanted = ours.contingency(chunked(a), chunked(b)), fp.contingency(a, b)
    np.testing.assert_array_equal(got.counts, wanted.counts)
    assert [levels.tolist() for levels in got.levels] == [np.unique(a).tolist(), ["x", "yy", "z"]]


def test_scores_match_the_in_memory_call(scheduler, rng):
    y = rng.integers(0, 3, 1500)
    X = np.c_[
        y * 0.25, rng.integers(0, 200, 1500), y + rng.normal(size=1500), np.full(1500, np.nan)
    ]
    X[::7, 0] = np.nan
    quantiles = fp.histogram(X[:, 2], bins=11, strategy="quantile")
    options = {"categorical": [1], "nan_policy": "omit", "correction": "miller-madow", "base": 2}
    got = ours.mutual_information_scores(chunked(X, (200, 3)), y, bins={2: quantiles}, **options)
    np.testing.assert_allclose(got, fp.mutual_information_scores(X, y, **options), rtol=1e-9)


@pytest.mark.parametrize("nan_policy", ["omit", "count"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_beyond_chance_match_the_in_memory_call(rng, nan_policy, weighted):
    y = rng.integers(-9, 9, 1500)
    X = np.c_[
        (y + rng.integers(-9, 9, 1500)) / 4, rng.integers(0, 8 if weighted else 200, 1500), y % 3
    ]
    X[::7, 0] = np.nan
    weights = rng.random(1500) * (y != 2) if weighted else None
    options = {"categorical": [1], "nan_policy": nan_policy, "sample_weight": weights}
    got = ours.mutual_information_scores(chunked(X, (200, 3)), y, **options)
    np.testing.assert_allclose(got, fp.mutual_information_scores(X, y, **options), atol=1e-12)


def test_a_histogram_counts_gaps_and_remembers_strays(rng):
    x, y = rng.normal(size=(2, 1500))
    x[::3] = y[1::5] = np.nan
    got = ours.histogram(chunked(x), chunked(y), nan_policy="count")
    np.testing.assert_array_equal(got.counts, fp.histogram(x, y, nan_policy="count").counts)
    flat = ours.histogram(da.zeros(999, chunks=100))
    assert fp.js_divergence(flat, ours.histogram(da.ones(999, chunks=100) / 99, bins=flat)) > 0.6


def test_streamed_counts_with_rare_values():
    rng = np.random.default_rng(8)
    x, y = rng.geometric(0.5, 600), rng.normal(size=600)
    assert ours.fit_polynomial(da.from_array(x, 200), y, 7)(9) == pytest.approx(-1.01385825)


@pytest.mark.process
def test_each_of_several_processes_takes_one_thread():
    import dask

    from fastprml.dask._tree import reduce_chunks

    with dask.config.set(scheduler="processes", num_workers=2):
        assert reduce_chunks(lambda _: fp.get_num_threads(), [da.ones(4, chunks=2)], "n", max) == 1


def test_many_values_spread_over_chunks_need_edges():
    n = da.arange(300, chunks=10)
    with pytest.raises(ValueError, match=r"X\[:, 0\] holds over 64"):
        ours.mutual_information_scores(n[:, None], n % 2)
    with pytest.raises(ValueError, match="y holds over 64"):
        ours.mutual_information_scores(n[:, None] % 2, n)
    halves = ours.mutual_information_scores(n[:, None] // 150, n, target=[0, 150, 300], base=2)
    assert halves == pytest.approx(
        [fp.mutual_information(np.eye(2) * 150, base=2, correction="chance")]
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy_matches_the_in_memory_call(scheduler, rng, reduction, soft):
    logits = rng.normal(size=(9, 5, 7))
    labels = fp.softmax(-logits, axis=1) if soft else rng.integers(-1, 5, (9, 7))
    options = {
        "axis": 1,
        "class_weight": rng.random(5),
        "sample_weight": None if soft else rng.random((9, 7)),
        "ignore_index": -1,
        "label_smoothing": 0.1,
        "reduction": reduction,
    }
    got = ours.softmax_cross_entropy(chunked(logits, 4), chunked(labels, 3), **options)
    wanted = fp.softmax_cross_entropy(logits, labels, **options)
    np.testing.assert_allclose(got, wanted, rtol=1e-13, strict=True)


def test_errors_name_the_chunk_or_the_shapes():
    x = da.arange(10.0, chunks=4)
    with pytest.raises(ValueError, match=r"chunk \[1\].*y\[2\] is nan"):
        ours.fit_polynomial(x, da.where(x == 6, np.nan, x), 1)
    with pytest.raises(ValueError, match=r"y has rows of shape \(9,\)"):
        ours.fit_polynomial(x, x[1:], 1)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ours.contingency(x[x > 2], x.rechunk(1)[x.rechunk(1) > 2])


def test_all_arguments_come_from_one_reading_of_each_chunk():
    calls = []

    def drawn(block):
        calls.append(len(block))
        return np.random.default_rng(len(calls)).integers(0, 5, len(block))

    source = da.zeros(4000, chunks=1000).map_blocks(drawn, meta=np.empty(0, int))
    assert np.trace(ours.contingency(source + 1, 2 * source).counts) == 4000
    assert calls == [1000] * 4
    frame = dd.from_map(lambda _: pd.DataFrame({"s": drawn(range(9))}), range(3), meta={"s": int})
    assert np.trace(ours.contingency(frame.s + 1, 2 * frame.s).counts) == 27
    assert calls[4:] == [9] * 3


def test_series_times_and_gaps_are_read_as_in_memory():
    text = ["a", None, "b", "a"]
    lazy = dd.from_pandas(pd.Series(text), npartitions=2)
    for held in (lazy, pd.Series(text), pl.Series(text), ["a", np.nan, "b", "a"]):
        for beside in ([0] * 4, da.zeros(4, chunks=3)):
            assert ours.contingency(held, beside, nan_policy="omit").counts.tolist() == [[2], [1]]
    times = pd.Series(pd.to_datetime(["2024-01-01", None, "2024-01-09", "2024-01-02"], utc=True))
    for held in (dd.from_pandas(times, npartitions=4), da.from_array(times.values, chunks=1)):
        assert ours.histogram(held, bins=2, nan_policy="count").counts.tolist() == [2, 1, 1]
        assert ours.fit_polynomial(held, [1, 0, 9, 2], 1, nan_policy="omit").rms_error < 1e-12
    x = da.arange(10, chunks=4)
    assert ours.histogram(x[x > 2], bins=1, sample_weight=2).counts == 14


def test_scores_of_a_frame_keep_its_names_and_types(rng):
    y = rng.integers(0, 2, 600)
    frame = pd.DataFrame(
        {"text": np.where(y, "p", "q"), "code": pd.Categorical(rng.integers(0, 99, 600)), "y": y}
    )
    lazy = dd.from_pandas(frame, npartitions=3)
    expected = fp.mutual_information_scores(frame, y)
    pd.testing.assert_series_equal(ours.mutual_information_scores(lazy, lazy.y), expected)


def test_dasks_progress_bar_follows_the_work(capsys):
    from dask.diagnostics import ProgressBar

    with ProgressBar(out=sys.stdout):
        ours.contingency(da.arange(100, chunks=10) % 3)
    assert "100% Completed" in capsys.readouterr().out


@pytest.mark.process
def test_input_larger_than_the_workers_memory_and_only_small_transfers(client):
    size = 2**28
    x = da.arange(size, chunks=2**20, dtype=float)
    assert x.nbytes > 2 * 2 * MEMORY_LIMIT
    with distributed.get_task_stream() as stream:
        fit = ours.fit_polynomial(x, 5 - x / size, 2)
        counts = ours.histogram(x, bins=4).counts
    np.testing.assert_allclose(fit([0, size]), [5, 4], rtol=1e-8)
    assert counts.tolist() == [size // 4] * 4
    # What the dashboard shows: our tasks, under their own names, with small results.
    sizes = [task["nbytes"] for task in stream.data if "fit-polynomial" in str(task["key"])]
    assert len(sizes) > 256
    assert max(sizes) < 10_000


@pytest.mark.process
def test_a_worker_lost_midway_loses_no_counts(client, tmp_path):
    def crash_once(chunk):
        if chunk.size and chunk[0] == 2500 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk % 4

    table = ours.contingency(da.arange(4000, chunks=100).map_blocks(crash_once, dtype=int))
    assert (tmp_path / "crashed").exists()
    assert table.counts.tolist() == [1000] * 4


@pytest.mark.process
def test_dask_workers_do_not_oversubscribe(client):
    assert set(client.run(fp.get_num_threads).values()) == {1}

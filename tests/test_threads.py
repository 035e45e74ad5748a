import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import fastprml as fp
from fastprml._native.run import pool
from fastprml._run import cpus, helpers
from fastprml._run.blas import SERIAL_BLAS


@pytest.mark.parametrize(("size", "block"), [(0, 4), (4, 4), (9, 4), (1000, 128), (4097, 4096)])
def test_blocks_tile_the_range_whatever_the_threads(threads, size, block):
    cuts = []
    for n in (1, 3):
        threads(n)
        cuts.append(helpers.map_blocks(range, size, block))
    assert cuts[0] == cuts[1]
    assert [i for cut in cuts[0] for i in cut] == list(range(size))
    assert max(map(len, cuts[0])) <= block


@pytest.mark.parametrize("block", [1, 4, 7, 16, 200])
def test_runs_of_rows_follow_c_order(block):
    rows = np.arange(105).reshape(7, 3, 5)
    runs = helpers.map_rows(lambda index, first: (rows[index].ravel(), first), rows.shape, block)
    assert all(run[0] == first and len(run) <= block for run, first in runs)
    np.testing.assert_array_equal(np.concatenate([run for run, _ in runs]), rows.ravel())


def test_the_earliest_blocks_error_wins(threads):
    threads(4)

    def fail(start, _):
        time.sleep(0.05 if start == 0 else 0)
        raise ValueError(f"block {start}")

    with pytest.raises(ValueError, match="block 0"):
        helpers.map_blocks(fail, 8, 1)


def test_an_interrupted_call_waits_for_its_helpers_and_starts_no_more(threads):
    threads(2)
    meeting, finished = threading.Barrier(2, timeout=60), []

    def run(start, _):
        meeting.wait()
        if start == 0:
            raise KeyboardInterrupt
        time.sleep(0.2)
        finished.append(start)

    with pytest.raises(KeyboardInterrupt):
        helpers.map_blocks(run, 10, 1)
    assert finished == [1]


def test_helpers_share_the_callers_error_state(threads):
    threads(2)
    meeting = threading.Barrier(2, timeout=60)
    with np.errstate(over="raise"):
        states = helpers.map_blocks(lambda *_: (meeting.wait(), np.geterr()["over"])[1], 2, 1)
    assert states == ["raise", "raise"]


@pytest.mark.parametrize("n", [2, 5])
def test_brief_jobs_from_many_callers_are_each_done_once(threads, n):
    threads(n)
    logits = np.random.default_rng(0).normal(size=(40, 1000))
    wanted = fp.softmax(logits)

    def caller(_):
        return all(
            helpers.map_blocks(lambda i, _: i, 3, 1) == [0, 1, 2]
            and np.array_equal(fp.softmax(logits), wanted)
            for _ in range(300)
        )

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(caller, range(4)))


def test_helpers_keep_nothing_of_a_finished_call(threads):
    threads(2)
    meeting, values = threading.Barrier(2, timeout=60), np.zeros(3)
    alive = weakref.ref(values)
    helpers.map_blocks(lambda *_, held=values: meeting.wait(), 2, 1)
    del values
    assert alive() is None


@pytest.mark.parametrize(("size", "fewest", "most"), [(100, 1, 1), (6 * 10**6, 32, 100)])
def test_a_millisecond_has_blocks_for_many_cores(size, fewest, most):
    times = pool.block_times(lambda: fp.variance(np.zeros(size)))
    assert fewest <= times.index(-1) <= most


def test_kernels_take_the_callers_rounding_mode(threads, rng):
    torch = pytest.importorskip("torch")
    threads(4)
    logs = np.full(10**6, 38.0)  # whose density is subnormal
    assert fp.Gaussian(0, sd=1).pdf(logs).all()
    if torch.set_flush_denormal(True):
        try:
            flushed = fp.Gaussian(0, sd=1).pdf(logs)
        finally:
            torch.set_flush_denormal(False)
        assert not flushed.any()


@pytest.mark.process
def test_a_call_lets_go_of_the_gil_once(threads, rng):
    """Each time that it lets go, the other thread gets a long turn."""
    threads(3)
    x, logits = rng.random(4 * 10**6), rng.random((2, 10**6))
    calls = [
        lambda: fp.variance(x),
        lambda: fp.fit_polynomial(x, x[::-1], 5),
        lambda: fp.logsumexp(logits),
    ]
    turns, done = [], threading.Event()

    def hold():
        while not done.is_set():
            turns.append(time.perf_counter())
            sum(range(2 * 10**7))  # which never lets go

    for call in calls:
        call()
    other = threading.Thread(target=hold)
    other.start()
    try:
        for call in calls:
            before = len(turns)
            call()
            assert len(turns) - before <= 4
    finally:
        done.set()
        other.join()


def test_blocks_really_run_side_by_side(threads):
    threads(3)
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(helpers.map_blocks(lambda *_: meeting.wait(), 3, 1)) == [0, 1, 2]


def test_a_task_may_use_the_pool_itself(threads):
    threads(2)
    sums = helpers.map_blocks(lambda i, _: sum(helpers.map_blocks(lambda j, _: i * j, 4, 1)), 4, 1)
    assert sums == [0, 6, 12, 18]


def test_threadpoolctl_sees_and_limits_the_pool(threads):
    threads(3)
    (ours,) = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "fastprml"]
    assert ours["num_threads"] == 3
    with threadpoolctl.threadpool_limits(1):
        assert set(helpers.map_blocks(lambda *_: threading.get_ident(), 50, 1)) == {
            threading.get_ident()
        }
    assert fp.get_num_threads() == 3


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_bad_thread_counts_are_refused(n, error):
    with pytest.raises(error, match="n is"):
        fp.set_num_threads(n)


def test_our_variable_comes_before_openmps(monkeypatch):
    monkeypatch.delenv("FASTPRML_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert cpus.default_threads() == 5
    monkeypatch.setenv("FASTPRML_NUM_THREADS", "7")
    assert cpus.default_threads() == 7
    monkeypatch.setenv("FASTPRML_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="FASTPRML_NUM_THREADS is 'many'"):
        cpus.default_threads()


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, {1}),
        ("0::/", {"cpu.max": "max 100000"}, set()),
        ("0::/pod/box", {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, {2}),
        (
            "4:memory:/\n3:cpu,cpuacct:/docker/box",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            {1},
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, set()),
    ],
)
def test_container_quotas_are_read(tmp_path, membership, files, quotas):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert set(cpus.cgroup_quotas(str(tmp_path))) == quotas


@pytest.mark.skipif(not hasattr(cpus.os, "sched_getaffinity"), reason="cgroups are Linux's")
def test_a_one_cpu_quota_on_a_large_host_gives_one_thread(monkeypatch):
    for variable in ("FASTPRML_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(cpus.os, "sched_getaffinity", lambda _: set(range(96)))
    monkeypatch.setattr(cpus, "cgroup_quotas", lambda: [1])
    assert cpus.default_threads() == 1


def test_blas_is_held_and_given_back_by_whichever_thread_calls():
    def counts():
        return {
            i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"
        }

    with ThreadPoolExecutor(1) as other, threadpoolctl.threadpool_limits(2, "blas"):
        other.submit(SERIAL_BLAS.__enter__).result()
        assert min(counts()) == 1
        with SERIAL_BLAS:
            other.submit(SERIAL_BLAS.__exit__).result()
            assert min(counts()) == 1
        assert counts() == {2}
        other.submit(SERIAL_BLAS.__enter__).result()
        other.submit(SERIAL_BLAS.__exit__).result()
        with threadpoolctl.threadpool_limits(1, "blas"):
            assert counts() == {1}

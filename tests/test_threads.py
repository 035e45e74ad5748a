import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import fastprml as fp
from fastprml._run import cpus
from fastprml._run import threads as running


@pytest.mark.parametrize(("size", "block"), [(0, 4), (4, 4), (9, 4), (1000, 128), (4097, 4096)])
def test_blocks_tile_the_range_whatever_the_threads(threads, size, block):
    cuts = []
    for n in (1, 3):
        threads(n)
        cuts.append(running.map_blocks(range, size, block))
    assert cuts[0] == cuts[1]
    assert [i for cut in cuts[0] for i in cut] == list(range(size))
    assert max(map(len, cuts[0])) <= block


@pytest.mark.parametrize("block", [1, 4, 7, 16, 200])
def test_runs_of_rows_follow_c_order(block):
    rows = np.arange(105).reshape(7, 3, 5)
    runs = running.map_rows(lambda index, first: (rows[index].ravel(), first), rows.shape, block)
    assert all(run[0] == first and len(run) <= block for run, first in runs)
    np.testing.assert_array_equal(np.concatenate([run for run, _ in runs]), rows.ravel())


def test_folding_visits_each_block_once(threads):
    threads(3)
    states = running.fold_blocks(lambda seen, i, j: seen.extend(range(i, j)), list, 1000, 7)
    assert len(states) <= 3
    assert sorted(i for state in states for i in state) == list(range(1000))


def test_the_earliest_blocks_error_wins(threads):
    threads(4)

    def fail(start, _):
        time.sleep(0.05 if start == 0 else 0)
        raise ValueError(f"block {start}")

    with pytest.raises(ValueError, match="block 0"):
        running.map_blocks(fail, 8, 1)


def test_blocks_before_a_failed_one_still_run(threads):
    """Threads start far apart, so a late block can fail before an early one is reached."""
    threads(2)
    failed = threading.Event()

    def fail(start, _):
        if start == 0:
            assert failed.wait(60)
        elif start in (2, 4):
            failed.set()
            raise ValueError(f"block {start}")

    with pytest.raises(ValueError, match="block 2"):
        running.map_blocks(fail, 8, 1)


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
        running.map_blocks(run, 10, 1)
    assert finished == [5]


def test_helpers_share_the_callers_error_state(threads):
    threads(2)
    meeting = threading.Barrier(2, timeout=60)
    with np.errstate(over="raise"):
        states = running.map_blocks(lambda *_: (meeting.wait(), np.geterr()["over"])[1], 2, 1)
    assert states == ["raise", "raise"]


@pytest.mark.parametrize("n", [2, 5])
def test_brief_jobs_from_many_callers_are_each_done_once(threads, n):
    threads(n)
    logits = np.random.default_rng(0).normal(size=(40, 1000))
    wanted = fp.softmax(logits)

    def caller(_):
        return all(
            running.map_blocks(lambda i, _: i, 3, 1, brief=True) == [0, 1, 2]
            and np.array_equal(fp.softmax(logits), wanted)
            for _ in range(300)
        )

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(caller, range(4)))


def test_helpers_keep_nothing_of_a_finished_call(threads):
    threads(2)
    meeting, values = threading.Barrier(2, timeout=60), np.zeros(3)
    alive = weakref.ref(values)
    running.map_blocks(lambda *_, held=values: meeting.wait(), 2, 1)
    del values
    assert alive() is None


@pytest.mark.parametrize("size", [1, 7, 1000, 10**6, 10**12])
@pytest.mark.parametrize("cost", [0.01, 100, 1e7])
def test_planned_blocks_are_worth_a_thread_and_short_enough_for_ctrl_c(size, cost):
    block, _ = running.plan(size, cost)
    assert block == size or block * cost >= running.ALONE / 2
    assert block == 1 or block * cost < 2e7


def test_blocks_really_run_side_by_side(threads):
    threads(3)
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(running.map_blocks(lambda *_: meeting.wait(), 3, 1)) == [0, 1, 2]


def test_a_task_may_use_the_pool_itself(threads):
    threads(2)
    sums = running.map_blocks(lambda i, _: sum(running.map_blocks(lambda j, _: i * j, 4, 1)), 4, 1)
    assert sums == [0, 6, 12, 18]


def test_threadpoolctl_sees_and_limits_the_pool(threads):
    threads(3)
    (ours,) = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "fastprml"]
    assert ours["num_threads"] == 3
    with threadpoolctl.threadpool_limits(1):
        assert set(running.map_blocks(lambda *_: threading.get_ident(), 50, 1)) == {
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

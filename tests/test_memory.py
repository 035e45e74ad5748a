"""The memory of large results is reused, within a bound, and given back."""

import time
import tracemalloc

import numpy as np
import pytest

import fastprml as fp
from fastprml._run import memory

SIZE = 2**19


def test_a_freed_result_lends_its_memory_and_a_viewed_one_does_not():
    first = fp.sigmoid(np.zeros(SIZE))
    address, view = first.ctypes.data, first[5:].reshape(1, -1).T
    del first
    second = fp.sigmoid(np.full(SIZE, 99.0))
    assert second.ctypes.data != address
    assert (view == 0.5).all()
    del view
    assert fp.sigmoid(np.ones(SIZE)).ctypes.data == address


def test_results_keep_the_order_of_their_input():
    for order in ((0, 1, 2), (2, 1, 0), (1, 2, 0)):
        logits = np.zeros((64, 128, 96)).transpose(order)
        assert fp.softmax(logits).strides == logits.strides


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MOST_KEPT", 20 * SIZE)
    results = [fp.sigmoid(np.zeros(SIZE)) for _ in range(5)]
    del results
    assert 0 < sum(len(block) for block, _ in memory.STORE.kept.values()) <= 20 * SIZE


@pytest.mark.process
def test_idle_memory_goes_back():
    memory.STORE.kept.clear()
    tracemalloc.start()
    try:
        fp.sigmoid(np.zeros(SIZE))
        assert tracemalloc.get_traced_memory()[0] >= 8 * SIZE
        deadline = time.monotonic() + 60
        while tracemalloc.get_traced_memory()[0] >= 8 * SIZE and time.monotonic() < deadline:
            time.sleep(0.1)
        assert tracemalloc.get_traced_memory()[0] < 8 * SIZE
    finally:
        tracemalloc.stop()

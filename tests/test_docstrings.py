"""Every public name has an example, and every example runs."""

import doctest
import importlib

import numpy as np
import pytest

import fastprml as fp


def test_all_lists_the_public_names():
    public = [name for name in dir(fp) if name[0] != "_" and callable(getattr(fp, name))]
    assert sorted(fp.__all__) == public


def run_examples(thing, name):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(thing, name, globs={"fp": fp, "np": np}):
        runner.run(test)
    assert runner.tries, f"{name} has no example"
    assert not runner.failures


@pytest.mark.parametrize("name", fp.__all__)
def test_example_runs(name):
    run_examples(getattr(fp, name), name)


@pytest.mark.parametrize(
    ("adapter", "library"),
    [
        ("sklearn", "sklearn"),
        ("torch", "torch"),
        ("dask", "dask"),
        ("xarray", "xarray"),
        ("plot", "matplotlib"),
    ],
)
def test_adapter_examples_run(adapter, library, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip(library)
    module = importlib.import_module(f"fastprml.{adapter}")
    for name in module.__all__:
        run_examples(getattr(module, name), name)

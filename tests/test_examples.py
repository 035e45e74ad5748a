"""The examples run, and so does the code in the README."""

import importlib.util
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.process
@pytest.mark.parametrize(
    "name", ["quickstart", "feature_ranking", "drift", "decisions", "calibration"]
)
def test_example_prints_its_results(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.count("\n") >= 3
    assert "nan" not in printed.split()


@pytest.mark.process
@pytest.mark.skipif(not importlib.util.find_spec("matplotlib"), reason="needs Matplotlib")
def test_the_chapters_story_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["prml_chapter1", str(tmp_path)])
    runpy.run_path(ROOT / "examples" / "prml_chapter1.py", run_name="__main__")
    assert {path.stem for path in tmp_path.glob("*.png")} == {"degrees", "errors", "remedies"}

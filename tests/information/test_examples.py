"""The examples and the manual's code run, and find what was planted."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_feature_ranking_chooses_the_real_causes(capsys):
    runpy.run_path(str(ROOT / "examples/feature_ranking.py"), run_name="__main__")
    for line in capsys.readouterr().out.splitlines()[-3:]:
        assert re.fullmatch(r" +\w+ +(days|months), complained, plan", line)


def test_drift_alerts_start_when_the_stream_changes(capsys):
    runpy.run_path(str(ROOT / "examples/drift.py"), run_name="__main__")
    days = re.findall(r"^ +\d [ .\d]+(.*)$", capsys.readouterr().out, re.MULTILINE)
    assert days == [""] * 4 + ["amount", "amount, method", "amount, method, age"]

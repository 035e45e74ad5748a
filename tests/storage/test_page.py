import doctest
import re
from pathlib import Path

import pytest

from tests.storage.fuzz import entries_of, original
from tests.storage.results import RESULTS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "storage.md"


def test_the_pages_examples_are_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testfile(PAGE, module_relative=False, encoding="utf-8")
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("name", RESULTS)
def test_every_entry_is_described(name):
    described = set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", PAGE.read_text("utf-8")))))
    entries = entries_of(original(name))
    words = {entries["kind"].item(), *re.findall(r"[a-z]\w*", " ".join(entries))}
    assert words <= described

import doctest
from pathlib import Path


def test_the_pages_examples_are_true():
    page = Path(__file__).resolve().parents[2] / "docs" / "decisions.md"
    results = doctest.testfile(page, module_relative=False, encoding="utf-8")
    assert results.attempted
    assert not results.failed

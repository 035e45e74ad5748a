"""Every Python block of the manual runs, each page as one script, and prints what the page says."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(?:python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.process
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, names = page.read_text("utf-8"), {}
    code = "".join(BLOCK.findall(text))
    for word in set(re.findall(r"\b(?:torch|dask|plot|xgboost|lightgbm)\b", code)):
        pytest.importorskip("matplotlib" if word == "plot" else word)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        if block[1].startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(
                block[1], names, page.name, str(page), line
            )
            runner.run(session, clear_globs=False)
            names = session.globs
        else:
            exec(compile("\n" * line + block[1], page, "exec"), names)
    assert not runner.failures

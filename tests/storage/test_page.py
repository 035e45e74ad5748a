import io
import re
from pathlib import Path

import numpy as np
import pytest

from tests.storage.fuzz import entries_of, original
from tests.storage.results import DAYS, RESULTS, Y

PAGE = Path(__file__).resolve().parents[2] / "docs" / "storage.md"


@pytest.mark.parametrize("name", RESULTS)
def test_every_entry_is_described(name):
    described = set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", PAGE.read_text("utf-8")))))
    entries = entries_of(original(name))
    words = {entries["kind"].item(), *re.findall(r"[a-z]\w*", " ".join(entries))}
    assert words <= described


def test_the_described_formula_gives_the_curve():
    file = np.load(io.BytesIO(original("fit_of_zoned_times")))
    days = DAYS.asi8 / 86400e9
    u, term, curve = days * file["x.ticks_per_week"] / 7 - file["x.origin"], 1, file["newton"][0]
    for k in range(1, file["degree"] + 1):
        term = term * (u - file["nodes"][k - 1]) * file["scales"][k]
        curve = curve + file["newton"][k] * term
    wanted = np.polynomial.Polynomial.fit(days, Y, 2)(days)
    np.testing.assert_allclose(curve, wanted, rtol=1e-9)

"""Files that were written when format 1 was fixed, with their answers then.

They stand for users' files, so they are never written again. If one fails, mend the reader.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastprml as fp
from tests.storage.results import RESULTS, answers
from tests.storage.test_round_trips import LABELS

FOLDER = Path(__file__).with_name("format_1")
ANSWERS = json.loads((FOLDER / "answers.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ANSWERS)
def test_files_and_pickles_give_their_answers(name):
    pickled = pickle.loads((FOLDER / "results.pickle").read_bytes())[name]
    for result in fp.load(FOLDER / f"{name}.npz"), pickled:
        found = answers(result, RESULTS[name][1])
        for key, wanted in ANSWERS[name].items():  # to rounding, which differs between CPUs
            np.testing.assert_allclose(found[key], wanted, 1e-11, 1e-13, err_msg=key)


def test_names_levels_and_zones():
    table = fp.load(FOLDER / "contingency.npz").to_frame()
    assert (table.index.name, list(table.index[:3])) == ("sky", ["rain", "snø", "sun"])
    assert str(table.columns[0]) == "2024-03-20 00:00:00+01:00"
    assert fp.load(FOLDER / "fit_by_group.npz").groups.tolist() == ["east", "lone", "north"]
    assert fp.load(FOLDER / "fit_of_many.npz").to_frame().index.tolist() == ["c", "a", "b"]
    assert fp.load(FOLDER / "drift_reference.npz").columns == ("größe", "b", "sky", "day")


def test_labels_of_every_type():
    labels = fp.load(FOLDER / "labels.npz").to_frame().index.name
    assert repr(labels) == repr(tuple(LABELS[: len(labels)]))


def test_a_calendar():
    cftime = pytest.importorskip("cftime")
    dates = [cftime.Datetime360Day(2000, 2, 30), cftime.Datetime360Day(2000, 3, 2)]
    fit = fp.load(FOLDER / "fit_of_a_calendar.npz")
    np.testing.assert_allclose(fit.derivative(dates), [2, 2], rtol=1e-11)
    assert fp.load(FOLDER / "levels_of_a_calendar.npz").levels[0].tolist() == dates

import copyreg
import io
import os
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import fastprml as fp
from tests.probability.draws import GENERATORS
from tests.storage.fuzz import entries_of, forged, original, try_one
from tests.storage.results import loaded


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def with_member(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(original("fit"))) as old, zipfile.ZipFile(file, "w") as new:
        for own in old.namelist():
            new.writestr(own, content if own == name else old.read(own))
    return file.getvalue()


@settings(max_examples=10 * settings().max_examples)
@given(GENERATORS)
def test_random_damage_is_refused_or_harmless(rng):
    try_one(rng)


@pytest.mark.parametrize(
    "transfer",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.decode("latin-1").encode(),
        lambda content: content.decode(errors="replace").encode(),
    ],
)
def test_a_file_that_was_moved_as_text_is_refused(transfer):
    with pytest.raises(ValueError, match="damaged"):
        loaded(transfer(original("fit")))


def test_of_two_results_in_one_file_the_last_is_not_taken_for_the_first():
    file = io.BytesIO(original("fit") + original("scalar_gaussian"))
    with pytest.raises(ValueError, match="more than one result"):
        fp.load(file)
    file.seek(len(original("fit")))
    assert fp.load(file).sd == 3


def test_every_truncation_is_refused():
    content = original("scalar_gaussian")
    for length in range(len(content)):
        with pytest.raises(ValueError, match="The file is damaged"):
            loaded(content[:length])


@pytest.mark.parametrize(
    "content",
    [
        b"x,y\n1,2\n",
        pickle.dumps(fp.Gaussian(0, sd=1)),
        written(np.save, np.arange(3)),
        written(np.savez, kind="fit"),
    ],
    ids=["text", "pickle", "npy", "npz"],
)
def test_foreign_files_are_named(content, tmp_path):
    (path := tmp_path / "other.npz").write_bytes(content)
    with pytest.raises(ValueError, match=r"other.npz' was not written by fastprml.save"):
        fp.load(path)


def test_a_later_format_says_so_whatever_else_it_holds():
    with pytest.raises(ValueError, match=r"later format 2.*Upgrade"):
        loaded(written(np.savez, new=np.array([{}]), fastprml_format=2))
    rebuild, (_, entries) = copyreg.dispatch_table[fp.Gaussian](fp.Gaussian(0, sd=1))
    with pytest.raises(ValueError, match="pickle is in the later format 2"):
        rebuild(2, entries)


def test_an_edited_or_compressed_copy_is_refused():
    arrays = dict(np.load(io.BytesIO(original("fit"))))
    assert loaded(written(np.savez, **arrays)).degree == 2
    with pytest.raises(ValueError, match="checksum"):
        loaded(written(np.savez, **arrays | {"newton": arrays["newton"] * 2}))
    with pytest.raises(ValueError, match="compressed"):
        loaded(written(np.savez_compressed, **arrays))


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ("<f8", (2**27,)),
        ("<f8", (2**62, 2**62)),
        ("<U0", (2**40,)),
        ("<U999999999", ()),
        ("|O", ()),
        ("<M8[0D]", (0,)),
    ],
)
def test_headers_that_claim_huge_arrays_or_objects_take_no_memory(descr, shape):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    content = with_member("nodes.npy", written(np.lib.format.write_array_header_1_0, header))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="'nodes' is not the plain array that it claims"):
            loaded(content)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text", [b'[["os.system", "true"]]', b"[" * 10**5, b'{"a": 1}', b"[[]]", b'[["uuid.UUID", 5]]']
)
def test_labels_are_of_listed_types_only(text):
    entries = entries_of(original("gaussian"))
    del entries["labels"]
    with pytest.raises(ValueError, match="is damaged"):
        loaded(forged(entries | {"labels.json": np.frombuffer(text, np.uint8)}))


@pytest.mark.parametrize(
    ("name", "entry", "value", "message"),
    [
        ("fit", "kind", "os.system", "'kind' has an impossible value"),
        ("fit", "degree", 3, "'nodes' has the shape"),
        ("fit", "newton", np.zeros((3, 1), np.float32), "has the type float32"),
        ("fit", "surplus", 1, "does not belong"),
        ("fit_of_many", "series.shape", np.array([2**50]), "'series.shape'"),
        ("fit_of_many", "series.order", np.array([1]), "'series.order'"),
        ("multivariate_fit", "degree", 100, "does not match the degree"),
        ("accumulator", "degree", 1, "'summary.degree'"),
        ("histogram", "edges.0", np.array([0.0, 2, 1, 3]), "does not ascend"),
        ("histogram", "edges.0", np.array([0.0, 1]), "does not match the edges"),
        ("histogram", "counts", np.array([1, -1, 1, 1]), "'counts'"),
        ("contingency", "levels.0", np.array(["a", "a", "b"]), "distinct labels"),
        ("sparse_contingency", "cells.1", np.arange(1, 31), "'cells.1'"),
        ("gaussian", "cholesky", np.ones((2, 2)), "not triangular"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_entry(name, entry, value, message):
    with pytest.raises(ValueError, match=message):
        loaded(forged(entries_of(original(name)) | {entry: value}))


@pytest.mark.process
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
def test_the_fuzzer_runs_under_its_memory_cap():
    modest = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "2"}
    command = sys.executable, "-m", "tests.storage.fuzz", "1"
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | modest, check=True)

"""What a scheduler reads of the gates: their settings in the record, and a failure's figures."""

import json

import numpy as np
import pytest

from support.cli import cli
from support.nights import VECTORS, Nights

LONG_NAME = "part-00000-" + "0123456789" * 7


def test_the_record_has_the_gates_and_they_make_no_other_job(tmp_path):
    nights = Nights(tmp_path, "first fit")
    first = nights.run(max_drift=0.5, min_rows=9)[1]
    wanted = {"incremental": True, "max_drift": 0.5, "min_rows": 9}
    assert first["settings"].items() >= wanted.items()
    assert nights.run(max_drift=2)[1]["status"] == "already-done"
    nights.put("d")
    second = nights.run(max_drift=2)[1]
    assert (second["recipe"], second["transform"]) == (first["recipe"], first["transform"])
    assert (second["settings"]["max_drift"], second["parts"]["kept"]) == (2, 3)


@pytest.mark.parametrize(
    ("kind", "gate", "figures"),
    [
        ("plain", {"min_rows": 999}, {"limit": 999, "rows": 290}),
        ("one NaN", {"max_dropped": 0}, {"limit": 0, "dropped_rows": 1, "rows": 200}),
        ("all NaN", {"max_dropped": None}, {"limit": 0.5, "dropped_rows": 200, "rows": 290}),
    ],
)
def test_the_figures_of_too_few_rows(tmp_path, kind, gate, figures):
    (nights := Nights(tmp_path, skip_bad_rows=True)).run()
    nights.put("d", kind, rows=200)
    assert nights.run(**gate)[1].figures == {"gate": next(iter(gate)), **figures}


def test_the_figures_of_another_width(tmp_path):
    (nights := Nights(tmp_path, "refitted")).run()
    for name in "abc":
        nights.put(name, "wider")
    widths = {"dimensions": 9, "fitted_dimensions": 8}
    assert nights.run(max_drift=1)[1].figures == {"gate": "max_drift", "limit": 1, **widths}


@pytest.mark.parametrize("is_hidden_by_good_rows", [False, True])
def test_the_json_names_a_drifting_file_in_full(tmp_path, is_hidden_by_good_rows):
    (nights := Nights(tmp_path)).run()
    if is_hidden_by_good_rows:
        nights.put("good", rows=900)
    shift = 1.5 * VECTORS.std(0)
    nights.put(LONG_NAME, vectors=VECTORS + shift, rows=50)
    nightly = ("--incremental", "--transform", tmp_path / "t.npz", "--max-drift", "0.5", "--json")
    failure = json.loads(cli("run", nights.raw, f"{nights.dest}/", *nightly, code=65).stdout)
    [file] = (figures := failure["figures"])["files"]
    assert file["name"].endswith(f"{LONG_NAME}.parquet")
    assert file["name"] in failure["error"] + failure["remedy"]
    np.testing.assert_allclose(file["score"], 1.5, atol=0.3)
    assert (figures["gate"], figures["limit"]) == ("max_drift", 0.5)
    assert is_hidden_by_good_rows or figures["drift"]["rows"] == 50

"""JSON Lines keep every value that is not the vector's, wherever they go."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli

VECTORS = np.random.default_rng(0).normal(size=(40, 4)).round(3).tolist()
CENTRE = ["--method", "abtt", "-D", "0"]
PADDING = "x" * 60_000  # so that the last rows lie beyond the first lines
ODD_VALUES = {
    "mixed": [3, "iv"],
    "empty": [{}, {}],
    "huge": [{"h": 18446744073709551557}, {"h": -1}],
    "inexact": [0.5, 2**53 + 1],
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, name="in.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def loaded(name="out.jsonl"):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def rows_that_change_late():
    rows = [
        {"id": f"k{n}", "text": PADDING, "price": 1, "meta": {"a": 1}, "embedding": vector}
        | {name: values[0] for name, values in ODD_VALUES.items()}
        for n, vector in enumerate(VECTORS)
    ]
    rows[-1] |= {name: values[1] for name, values in ODD_VALUES.items()}
    rows[-1] |= {"price": 1.5, "meta": {"a": 2**64 - 1, "heading": "h"}, "late": True}
    return save(rows)


def test_other_values_pass_through():
    rows = rows_that_change_late()
    cli("convert", "in.jsonl", "out.jsonl")
    assert json.dumps(loaded()) == json.dumps(rows)


@pytest.mark.parametrize("value", ["1.10", "1e999", "0.1234567890123456789012", '[NaN,"a",1.10]'])
def test_numbers_keep_their_spelling(value):
    Path("in.jsonl").write_text(text := f'{{"a":{value},"embedding":[0.5,1.5]}}\n' * 2)
    cli("convert", "in.jsonl", "out.jsonl")
    assert Path("out.jsonl").read_text() == text


def test_nan_as_python_writes_it_is_a_bad_row():
    save([{"id": n, "embedding": v} for n, v in enumerate([*VECTORS, [float("nan")] * 4])])
    assert "row 41" in cli("convert", "in.jsonl", "out.npy", code=65).stderr
    cli("convert", "in.jsonl", "out.npy", "--skip-bad-rows")
    np.testing.assert_array_equal(np.load("out.npy"), np.float32(VECTORS))


def test_a_late_fraction_is_not_cut_to_fit_whole_ids():
    save([{"id": n, "text": PADDING, "embedding": [0.5, 1.5]} for n in [*range(40), 40.5]])
    assert "row 41" in cli("convert", "in.jsonl", "out.npy", code=65).stderr


def test_typed_columns_hold_every_row():
    rows = rows_that_change_late()
    cli("convert", "in.jsonl", "out.parquet")
    cli("convert", "in.jsonl", "out.csv")
    table = pq.read_table("out.parquet")
    assert table.schema.field("price").type == pa.float64()
    assert table["meta"][-1].as_py() == rows[-1]["meta"]
    assert table["late"].to_pylist() == [None] * 39 + [True]
    cells = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    for name in ODD_VALUES:
        expected = [row[name] for row in rows]
        assert list(map(json.loads, table[name].to_pylist())) == expected
        assert [json.loads(row[name]) for row in cells] == expected


@pytest.mark.parametrize(
    ("others", "flags"), [({}, []), ({"note": [1, "a"]}, ["--vector-column", "vector.dense"])]
)
def test_a_named_vector_keeps_its_name(others, flags):
    rows = save([{"id": n, "vector": others | {"dense": v}} for n, v in enumerate(VECTORS)])
    save([*rows, {"id": "none"}])
    cli("run", "in.jsonl", "out.jsonl", *CENTRE, *flags)
    *result, last = loaded()
    vectors = [row["vector"].pop("dense") for row in result]
    np.testing.assert_allclose(vectors, VECTORS - np.mean(VECTORS, axis=0), atol=1e-6)
    assert result == [{"id": n, "vector": others} for n in range(40)]
    assert last == {"id": "none"}


def test_an_output_column_replaces_no_late_key():
    rows = rows_that_change_late()
    flags = [*CENTRE, "--output-column"]
    assert "already has" in cli("run", "in.jsonl", "out.jsonl", *flags, "late", code=65).stderr
    cli("run", "in.jsonl", "out.jsonl", *flags, "new")
    assert [row | {"new": 0} for row in loaded()] == [row | {"new": 0} for row in rows]


def test_keys_that_are_data_get_no_columns():
    rows = save([{"tf": {f"k{n}": 1}, "embedding": [0.5, 1.5]} for n in range(600)])
    cli("convert", "in.jsonl", "out.parquet")
    result = pq.read_table("out.parquet")["tf"].to_pylist()
    assert list(map(json.loads, result)) == [row["tf"] for row in rows]
    rows = save([{"embedding": [0.5, 1.5], f"k{n}": "a"} for n in range(600)])
    assert "too many different keys" in cli("convert", "in.jsonl", "b.parquet", code=65).stderr
    cli("convert", "in.jsonl", "out.jsonl")
    assert loaded() == rows


@pytest.mark.parametrize(
    ("ids", "keys"),
    [
        ([7, "a-b"], ["7", "a-b"]),
        ([2**70, 1], [str(2**70), "1"]),
        ([{"$oid": "ab12"}, {"$oid": "cd34"}], ["ab12", "cd34"]),
    ],
)
def test_ids(ids, keys):
    save([{"_id": each, "embedding": [0.5, 1.5]} for each in ids])
    cli("convert", "in.jsonl", "out.parquet", "--no-keep-columns")
    assert pq.read_table("out.parquet")["word"].to_pylist() == keys


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(VECTORS, indent=2), "is JSON"),
        (json.dumps([["a", VECTORS[0]], ["b", VECTORS[1]]]), "is JSON"),
        ("// exported\n" + '{"id":1,"v":[0.5,1.5,2.5]}\n' * 3, "first line"),
        ("# a\n# b\n" + '{"id":1,"v":[0.5,1.5,2.5]}\n' * 3, "first line"),
        ('{"id":1,"v":[0.5,1.5]}\nnull\n', "row 2.*`object`"),
        ('{"word":{"a":1,"b":2},"v":[0.5,1.5]}\n' * 2, "not keys"),
    ],
    ids=range(6),
)
def test_refusals_name_the_cause(text, cause):
    Path("in.json").write_text(text)
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open("in.json")

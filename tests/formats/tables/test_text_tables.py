"""CSV and JSON Lines as destinations, read back with the standard library."""

import csv
import datetime
import decimal
import gzip
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli
from support.tables import AWKWARD_TEXTS as TEXTS
from support.tables import make_table

VECTORS = make_table(len(TEXTS), 12, 0)[1] * np.float32(10.0) ** np.arange(-8, 4, dtype="f4")
NULL_ROW = 3


def convert(source, dest, **options):
    abtt.run(source, dest, method="none", formulas="keep", **options)


def write_source(path, **columns):
    lists = [None if n == NULL_ROW else row for n, row in enumerate(VECTORS)]
    vectors = pa.array(lists, pa.list_(pa.float32()))
    table = pa.table({"id": range(len(TEXTS)), "embedding": vectors, 'the "text"': TEXTS} | columns)
    pq.write_table(table, path)
    return path


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bit"])
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_the_rows_are_those_of_parquet(tmp_path, name, dtype):
    source, options = write_source(tmp_path / "in.parquet"), {"dtype": dtype, "chunk_rows": 16}
    abtt.run(source, tmp_path / name, 1, formulas="keep", **options)
    abtt.run(source, tmp_path / "out.parquet", 1, keep_columns=True, **options)
    rows, expected = rows_of(tmp_path / name), pq.read_table(tmp_path / "out.parquet").to_pylist()
    for row, wanted in zip(rows, expected, strict=True):
        assert list(row) == list(wanted)
        cell, vector = row.pop("embedding"), wanted.pop("embedding")
        if name == "out.csv":
            wanted = {key: "" if value is None else str(value) for key, value in wanted.items()}
        assert row == wanted
        if vector is None:
            assert not cell
        elif dtype == "bit":
            assert cell == "".join(f"{byte:08b}" for byte in vector)[:12]
        else:
            assert np.float32(json.loads(cell) if name == "out.csv" else cell).tolist() == vector


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.csv.gz"])
def test_a_result_reads_back_with_its_nulls_and_text(tmp_path, name):
    source = write_source(tmp_path / "in.parquet")
    convert(source, tmp_path / name)
    convert(tmp_path / name, tmp_path / "back.parquet", keep_columns=True)
    back, expected = (pq.read_table(p).to_pydict() for p in (tmp_path / "back.parquet", source))
    back["id"] = list(map(int, back["id"]))
    if name == "out.jsonl":  # whose numbers are read as float64
        back["embedding"] = [row and np.float32(row).tolist() for row in back["embedding"]]
    assert back == expected


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_bits_are_not_read_back_as_numbers(tmp_path, name):
    convert(write_source(tmp_path / "in.parquet"), tmp_path / name, dtype="bit")
    assert "strings of bits" in cli("inspect", tmp_path / name, code=65).stderr


@pytest.mark.parametrize("vector", ["[1,2.5]", "[1, 2.5]", "{1,2.5}"])
def test_csv_to_csv_changes_no_cell(tmp_path, vector):
    text = 'id,n,v,t\n,,,\n007,1.50,"V",""\n1e3,,"V", a \n18446744073709551616,NA,,\\.\n'
    text += '4,TRUE,"V","a\r\n""b"""\n'
    (tmp_path / "in.csv").write_bytes(text.replace("V", vector).encode())
    convert(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == text.replace(
        "V", vector.replace(" ", "")
    ).encode()


@pytest.mark.parametrize(
    ("header", "rows", "originals"),
    [
        ("id,v", ['a,"[1.50,-1e-05]"', "b,", 'c,"[-2,4]"'], {"v": [[1.5, -1e-5], None, [-2, 4]]}),
        ("id,d0,d1", ["a,1.50,-1e-05", "b,,", "c,-2,4"], {"d1": [-1e-5, None, 4]}),
    ],
)
def test_the_originals_of_a_csv_stay_beside_the_result(tmp_path, header, rows, originals):
    (source := tmp_path / "in.csv").write_text("\n".join([header, *rows, ""]))
    options = {"output_column": "small", "dtype": "bit", "keep_columns": True, "normalize": True}
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        convert(source, tmp_path / name, **options)
    expected = [f"{header},small", *map("{},{}".format, rows, ["10", "", "01"])]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected
    [(name, values)] = originals.items()
    assert [row[name] for row in rows_of(tmp_path / "out.jsonl")] == values
    stored = pq.read_table(tmp_path / "out.parquet")[name]
    assert stored.to_pylist() == pa.array(values, stored.type).to_pylist()


@pytest.mark.parametrize("text", ["a 0.1 0.2 0.3\n" * 9, "a\t0.5\t2.5\t3\n" * 9, "a\n1;2;3;4\n"])
def test_numbers_in_a_text_are_not_taken_for_the_rows(tmp_path, text):
    (source := tmp_path / "in.csv").write_text(f't,v\n"{text}","[1,2]"\n"{text}",\n')
    convert(source, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == source.read_text()


def test_a_csv_of_vectors_alone_keeps_them(tmp_path):
    (source := tmp_path / "in.csv").write_text('v\n"[1,2.5]"\n"[3,4]"\n')
    cli("convert", source, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == source.read_text()


def test_a_source_without_columns_gives_words_and_vectors(tmp_path):
    (source := tmp_path / "in.txt").write_bytes(b'a,b 1 -0.0\n" 0.1 1e-30\n')
    convert(source, tmp_path / "out.csv.gz")
    text = gzip.decompress((tmp_path / "out.csv.gz").read_bytes())
    assert text == b'word,vector\n"a,b","[1,-0]"\n"""","[0.1,1e-30]"\n'
    convert(source, tmp_path / "out", to_format="jsonl")
    assert (tmp_path / "out").read_text().startswith('{"word":"a,b","vector":[1.0,-0.0]}\n')
    source.write_bytes(b"a 1 2\n\xff 0.5 3\n")
    assert "'word' cannot be written" in cli("convert", source, tmp_path / "o.csv", code=65).stderr


NOON = datetime.datetime(2024, 1, 2, 12)
ID = uuid.UUID(int=7)
PAIRS = pa.map_(pa.string(), pa.int8())
OTHER_TYPES = [  # a value, its type, its cell in CSV and its JSON
    (b"\0\xff", pa.binary(), r"\x00ff", r"\x00ff"),
    (True, pa.bool_(), "true", True),
    (2**64 - 1, pa.uint64(), str(2**64 - 1), 2**64 - 1),
    (decimal.Decimal("1.50"), pa.decimal128(5, 2), "1.50", 1.5),
    (NOON, pa.timestamp("ms"), *["2024-01-02 12:00:00.000"] * 2),
    (NOON, pa.timestamp("ms", "+09:00"), *["2024-01-02 12:00:00.000Z"] * 2),
    (NOON.date(), pa.date32(), "2024-01-02", "2024-01-02"),
    (5, pa.duration("ms"), *["5000 microseconds"] * 2),
    (ID.bytes, pa.uuid(), str(ID), str(ID)),
    ("a", pa.dictionary(pa.int32(), pa.string()), "a", "a"),
    (['"', None], pa.list_(pa.string()), r'["\"",null]', ['"', None]),
    ([], pa.large_list(pa.bool_()), "[]", []),
    ({"a": None}, pa.struct({"a": pa.int8()}), '{"a":null}', {"a": None}),
    ([("k", 1)], PAIRS, '[{"key":"k","value":1}]', [{"key": "k", "value": 1}]),
    (None, pa.null(), "", None),
]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_columns_of_other_types(tmp_path, name):
    columns = {
        f"{dtype}": pa.array([None] * (len(TEXTS) - 1) + [value], dtype)
        for value, dtype, *_ in OTHER_TYPES
    }
    source = write_source(tmp_path / "in.parquet", **columns)
    convert(source, tmp_path / name, vector_column="embedding")
    *_, empty, full = (list(row.values())[3:] for row in rows_of(tmp_path / name))
    assert full == [case[2 if name == "out.csv" else 3] for case in OTHER_TYPES]
    assert set(empty) == {"" if name == "out.csv" else None}


@pytest.mark.parametrize(
    ("name", "value", "dtype"),
    [
        ("o.jsonl", np.nan, None),
        ("o.csv", 2**63 - 1, "timestamp[us]"),
        ("o.csv", 1, "duration[ns]"),
    ],
)
def test_a_value_that_has_no_form_is_refused_by_its_column(tmp_path, name, value, dtype):
    source = write_source(tmp_path / "in.parquet", odd=pa.array([value] * len(TEXTS), dtype))
    done = cli("convert", source, tmp_path / name, "--formulas", "keep", code=65)
    assert "'odd' cannot be written" in done.stderr
    assert not (tmp_path / name).exists()


def test_a_name_that_ends_in_csv_may_still_mean_something_else(source, tmp_path):
    cli("run", source, tmp_path / "a.csv", "--to", "glove", "--save-transform", tmp_path / "t.csv")
    assert b"[" not in (tmp_path / "a.csv").read_bytes()
    assert abtt.Transform.load(tmp_path / "t.csv")
    cli("run", source, f"{tmp_path}/b.csv/")
    assert list((tmp_path / "b.csv").glob("*.parquet"))
    assert "updates only" in cli("run", source, tmp_path / "c.csv", "--incremental", code=2).stderr


def test_a_cluster_writes_the_same_bytes(tmp_path, cluster):
    source = write_source(tmp_path / "in.parquet")
    abtt.run(source, tmp_path / "a.csv", 1, formulas="keep", chunk_rows=16)
    abtt.run(
        source, tmp_path / "b.csv", 1, formulas="keep", chunk_rows=16, scheduler=cluster.address
    )
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


@pytest.mark.parametrize("scheme", ["jdbc:postgresql://", "postgresql+psycopg://"])
def test_a_database_url_points_to_the_guide_and_is_not_shown(source, tmp_path, scheme):
    url = f"{scheme}me:hunter/2@127.0.0.1/db?password=hunter3"
    for command in (["run", url, tmp_path / "o.csv"], ["run", source, url], ["tune", url]):
        done = cli(*command, "--json", code=2)
        assert "guides/shrink.md" in done.stderr
        assert "hunter" not in done.stdout + done.stderr

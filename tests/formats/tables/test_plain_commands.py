"""With no flags, a table keeps its columns, its ids and its values, or is refused."""

import csv
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from safetensors.numpy import save_file

import abtt
from support.cli import cli

DOUBLES = np.random.default_rng(0).normal(size=(12, 8))
ROWS = DOUBLES.astype(np.float32)
IDS = list(range(101, 113))
WORDS = "ant bee cat dog eel fox gnu hen ibis jay kite lark".split()  # noqa: SIM905
TEXTS = [f"a note on the {word}" for word in WORDS]
UUIDS = [uuid.UUID(int=n << 100 | n) for n in IDS]
DIMENSIONS = {f"d{n}": column for n, column in enumerate(ROWS.T)}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_of(**columns):
    pq.write_table(table := pa.table(columns), "in.parquet")
    return table


def docs():
    return table_of(id=IDS, text=TEXTS, embedding=list(ROWS))


def keys_in(store):
    return pq.read_table(f"{store}/vocab.parquet")["word"].to_pylist()


def refusal(folder, *command):
    before, done = set(folder.glob("[!.]*")), cli(*command, code=None)
    assert done.returncode and set(folder.glob("[!.]*")) == before
    return " ".join(done.stderr.split())


def test_one_file_keeps_every_column():
    table = docs()
    assert "warning" not in cli("convert", "in.parquet", "out.parquet").stderr
    abtt.save(table.to_pandas(), "frame.parquet")
    for name in ("out.parquet", "frame.parquet"):
        assert pq.read_table(name).to_pydict() == table.to_pydict()


def test_an_opened_table_does_not_lose_its_columns_unasked():
    docs()
    with pytest.raises(abtt.UsageError, match="without its columns 'text'"):
        abtt.save(abtt.open("in.parquet"), "out.parquet")
    abtt.save(abtt.open("in.parquet"), "out.parquet", keep_columns=False)
    assert pq.read_table("out.parquet")["word"].to_pylist() == list(map(str, IDS))


@pytest.mark.parametrize("dest", ["out.csv", "out.jsonl", "out.parquet", "out/", "delta"])
def test_private_columns_and_partitions_can_be_left_out(tmp_path, dest):
    table = pa.table({"id": IDS, "email": ["secret"] * 12, "team": ["secret"] * 12})
    pq.write_to_dataset(table.append_column("embedding", [list(ROWS)]), "lake", ["team"])
    to = ["--to", "delta"] if dest == "delta" and pytest.importorskip("deltalake") else []
    assert "warning" not in cli("convert", "lake", dest, "--no-keep-columns", *to).stderr
    read = {"out.csv": pd.read_csv, "out.jsonl": lambda path: pd.read_json(path, lines=True)}
    frame = read.get(dest, pd.read_parquet)(dest)
    assert list(frame) == ["word", "vector"] and list(map(int, frame["word"])) == IDS
    for path in (tmp_path / dest, *(tmp_path / dest).rglob("*")):
        assert "secret" not in str(path)
        assert path.is_dir() or b"secret" not in path.read_bytes()


def test_a_column_for_each_dimension_gives_way_to_one_of_int8():
    table_of(id=IDS, **DIMENSIONS, text=TEXTS)
    cli("convert", "in.parquet", "out.parquet", "--dtype", "int8")
    cli("verify", "out.parquet")
    wanted = np.rint(ROWS / np.abs(ROWS).max(axis=1, keepdims=True) * 127).tolist()
    assert pq.read_table("out.parquet").to_pydict() == {"id": IDS, "text": TEXTS, "vector": wanted}


def test_whitespace_is_replaced_unless_that_would_lose_a_column(tmp_path):
    table_of(word=TEXTS, vector=list(ROWS))
    cli("convert", "in.parquet", "out.parquet", "--replace-whitespace", "_")
    assert pq.read_table("out.parquet")["word"][0].as_py() == "a_note_on_the_ant"
    docs()
    command = ["convert", "in.parquet", "more.parquet", "--replace-whitespace", "_"]
    assert "--no-keep-columns" in refusal(tmp_path, *command)


def test_a_vocabulary_is_written_beside_the_kept_columns(tmp_path):
    table = table_of(id=IDS, embedding=list(ROWS))
    (tmp_path / "words.txt").write_text("\n".join(WORDS))
    cli("convert", "in.parquet", "out.parquet", "--vocab", "words.txt")
    assert pq.read_table("out.parquet").to_pydict() == {"word": WORDS, **table.to_pydict()}


def test_a_csv_without_a_header_has_no_names_to_keep():
    pd.DataFrame(ROWS, WORDS).to_csv("in.csv", header=False)
    cli("convert", "in.csv", "out.parquet")
    cli("verify", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"word": WORDS, "vector": ROWS.tolist()}


def test_ids_in_a_pandas_range_are_not_lost(tmp_path):
    frame = pd.DataFrame({"embedding": list(ROWS)}, pd.RangeIndex(101, 113, name="id"))
    frame.to_parquet("in.parquet")
    cli("convert", "in.parquet", "out.parquet")
    assert list(pd.read_parquet("out.parquet").index) == IDS
    assert "index=True" in refusal(tmp_path, "convert", "in.parquet", "few.parquet", "--limit", 3)


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"text": TEXTS, "id": IDS}, IDS),
        ({"id": IDS, "text": WORDS}, IDS),
        ({"passage": IDS, "text": TEXTS}, IDS),
        ({"text": TEXTS, "ID": pa.array(map(Decimal, IDS), pa.decimal128(38, 0))}, IDS),
        ({"text": TEXTS, "ID": pa.array(map(Decimal, IDS), pa.decimal128(38, 10))}, IDS),
        ({"text": TEXTS, "ref": pa.array([each.bytes for each in UUIDS], pa.uuid())}, UUIDS),
        ({"text": TEXTS, "ref": list(map(str, UUIDS))}, UUIDS),
        ({"doc_id": [7] * 12, "chunk_id": IDS, "text": TEXTS}, IDS),
        ({"id": IDS, "model": ["small"] * 12}, IDS),
        ({"id": [7] * 12, "text": TEXTS}, TEXTS),
        ({"text": TEXTS, "characters": IDS}, TEXTS),
        ({"id": IDS, "word": WORDS}, WORDS),
        ({"id": IDS, "lemma": WORDS}, WORDS),
        ({"token_id": IDS, "text": WORDS}, WORDS),
    ],
)
def test_the_one_key_is_the_ids_of_documents_or_the_words(columns, keys):
    table_of(**columns, embedding=list(ROWS))
    cli("convert", "in.parquet", "out.zarr")
    assert keys_in("out.zarr") == list(map(str, keys))


def test_neighbours_are_still_shown_by_their_text():
    docs()
    shown = cli("neighbours", "in.parquet", TEXTS[0], "-D", 1).stdout
    assert sum(text in shown for text in TEXTS) > 5


def saved_as(form, values):
    if form == "npy":
        np.save("in.npy", values)
    elif form == "safetensors":
        save_file({"vectors": values}, "in.safetensors")
    elif form == "zarr":
        zarr.save_array("in.zarr", values)
    else:
        table_of(id=IDS, embedding=list(values))
    return f"in.{form}"


@pytest.mark.parametrize("form", ["npy", "safetensors", "zarr", "parquet"])
def test_float64_is_rounded_only_on_request(tmp_path, form):
    source = saved_as(form, np.vstack([ROWS[:-1], DOUBLES[-1]]))
    assert "--dtype float32" in refusal(tmp_path, "convert", source, "out.npy")
    cli("convert", source, "out.npy", "--dtype", "float32")
    np.testing.assert_array_equal(np.load("out.npy"), ROWS)
    cli("run", source, "clean.npy", "-D", 1)


@pytest.mark.parametrize("values", [ROWS.astype(np.float64), DOUBLES.round(5)])
def test_float64_that_loses_no_digit_is_converted(values):
    cli("convert", saved_as("parquet", values), "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), values.astype(np.float32))


def test_float64_stays_in_a_kept_column_and_text_may_have_any_digits():
    cli("convert", saved_as("parquet", DOUBLES), "out.parquet")
    assert pq.read_table("out.parquet")["embedding"].to_pylist() == DOUBLES.tolist()
    cli("convert", "out.parquet", "out.jsonl")
    cli("convert", "out.jsonl", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), ROWS)


@pytest.mark.parametrize("dest", ["out.npy", "out.parquet"])
def test_float16_may_lose_a_tiny_value_but_not_a_tiny_row(tmp_path, dest):
    rows = ROWS.copy()
    rows[0] = 0
    rows[:, 0] *= 1e-9
    cli("convert", saved_as("parquet", rows), dest, "--dtype", "float16")
    rows[5] *= 1e-7
    said = refusal(tmp_path, "convert", saved_as("parquet", rows), f"2{dest}", "--dtype", "float16")
    assert "row 6" in said and "--dtype float32" in said


def test_a_price_is_not_taken_for_a_dimension(tmp_path):
    table_of(id=IDS, a=ROWS[:, 0], b=ROWS[:, 1], c=ROWS[:, 2], price=DOUBLES[:, 3])
    assert "--vector-column" in refusal(tmp_path, "run", "in.parquet", "out/", "-D", 1)
    cli("run", "in.parquet", "out/", "-D", 1, "--vector-column", "a,b,c")
    assert pq.read_table("out")["price"].to_pylist() == DOUBLES[:, 3].tolist()


FORMULAS = ["=SUM(1+1)", "+cmd|' /C calc'!A0", "@SUM(A1:A2)", "-2+3+cmd|' /C calc'!A0", "=1+1"]
FORMULAS += ["=A1", "\t=sum (1)", '=HYPERLINK("http://a.example","b")', "- SUM(1)", "+cmd|x"]
ORDINARY = ["-5", "- a bullet", "- item(s)", "@handle", "@handle (away)", "+44 20 7946", "-ing"]
ORDINARY += ["=", "==", "=)", "== A heading (old) ==", "+44 (0)20-7946", "-1e-5", "--", "a=f(x)"]


def cells_of(path):
    with open(path, newline="") as file:
        return [row[0] for row in csv.reader(file)]


@pytest.mark.parametrize("columns", [{"text": ["a", "=SUM(1+1)"]}, {"=SUM(1+1)": ["a", "b"]}])
def test_a_formula_reaches_no_csv_unasked(tmp_path, columns):
    table_of(**columns, embedding=list(ROWS[:2]))
    assert "--formulas" in refusal(tmp_path, "convert", "in.parquet", "out.csv")


def test_formulas_are_kept_or_escaped_and_other_text_is_left_alone():
    table_of(text=ORDINARY, embedding=[ROWS[0]] * len(ORDINARY))
    cli("convert", "in.parquet", "plain.csv")
    assert cells_of("plain.csv") == ["text", *ORDINARY]
    table_of(text=FORMULAS + ORDINARY, embedding=[ROWS[0]] * len(FORMULAS + ORDINARY))
    for choice, mark in (("keep", ""), ("escape", "'")):
        cli("convert", "in.parquet", f"{choice}.csv", "--formulas", choice)
        assert cells_of(f"{choice}.csv") == ["text", *(mark + f for f in FORMULAS), *ORDINARY]

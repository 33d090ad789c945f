"""Nightly dumps, whose rows may have no vector yet."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli

TEXT = "so it goes " * 80  # so that 1,500 rows are more than the first megabyte


@pytest.mark.parametrize("header", ["", "id,body,embedding\n"])
@pytest.mark.parametrize(
    ("separator", "null", "vector"), [(",", "", '"[1,2.5]"'), ("\t", r"\N", "{1,2.5}")]
)
def test_the_first_vector_may_come_late(tmp_path, header, separator, null, vector):
    rows = (separator.join([f"k{n}", TEXT, null if n < 1500 else vector]) for n in range(1503))
    (source := tmp_path / "dump").write_text(header.replace(",", separator) + "\n".join(rows))
    cli("convert", source, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")[2].to_pylist() == [None] * 1500 + [[1, 2.5]] * 3


@pytest.mark.parametrize(("start", "rows"), [("Title,,\nid,t,v\n", 2), ("first,,\n", 3)])
def test_a_title_is_told_from_a_row_without_a_vector(tmp_path, start, rows):
    (source := tmp_path / "a.csv").write_text(start + 'a,x,"[1.5,2]"\nb,y,"[1,2]"\n')
    cli("convert", source, tmp_path / "out.parquet")
    assert len(pq.read_table(tmp_path / "out.parquet")) == rows


def test_a_cell_that_a_spreadsheet_cut_is_named(tmp_path):
    whole, longer = (str([value] * 2000) for value in (0.5, -0.12345678901234567))
    rows = ["word,v", *[f'a,"{whole}"'] * 3, f'b,"{longer[:32_767]}"', ""]
    (source := tmp_path / "a.csv").write_text("\n".join(rows))
    with pytest.raises(abtt.InputError, match=r"line 5: .*'b'.*spreadsheet.*32,767"):
        abtt.open(source)


def test_odd_bytes_neither_join_rows_nor_hide_a_bad_one(tmp_path, caplog):
    words = [b"a", b'"', b"b", b'"', b'"c"d', b"\xef\xbb\xbfe", b"\xff"]
    lines = [b"%s,%d.5,1" % (word, n) for n, word in enumerate(words)]
    bad = [b"\xff,1.5", b"f\rg,1.5,2", b'"two\nlines",1.5', b"h,1.5,x"]
    (source := tmp_path / "a.gz").write_bytes(gzip.compress(b"\n".join([*lines, *bad, b""])))
    abtt.run(
        source, dest := tmp_path / "o.parquet", method="none", skip_bad_rows=True, chunk_rows=1
    )
    assert pq.read_table(dest).to_pydict() == {
        "word": words,
        "vector": [[n + 0.5, 1] for n in range(len(words))],
    }
    assert all(f"line {line}:" in caplog.text for line in (8, 9, 10, 12))


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    path = tmp_path_factory.mktemp("dumps") / "t.npz"
    abtt.fit(np.random.default_rng(0).normal(size=(50, 4)), method="abtt", components=1).save(path)
    return path


SAVE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "arrow": pd.DataFrame.to_feather,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}
LOAD = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.mark.parametrize("dest", LOAD)
@pytest.mark.parametrize(
    "vector",
    [{"embedding": None}, {"embedding": np.nan}, {f"d{n}": np.nan for n in range(4)}],
    ids=["none", "nan", "wide"],
)
@pytest.mark.parametrize(
    ("form", "rows"), [(form, rows) for form in SAVE for rows in (0, 3) if rows or form != "jsonl"]
)
def test_a_night_without_vectors_is_no_fault(tmp_path, transform, form, rows, vector, dest):
    frame = pd.DataFrame({"id": ["a", "b", "c"], "note": None, "body": "of 1,250\nrows", **vector})[
        :rows
    ]
    SAVE[form](frame, source := tmp_path / f"in.{form}")
    abtt.run(source, out := tmp_path / f"out.{dest}", transform=transform)
    result = LOAD[dest](out)
    assert len(result) == rows
    if rows or dest != "jsonl":
        assert list(result) == list(frame)
        assert list(result["id"]) == list(frame["id"])
        assert result[list(vector)].isna().all(axis=None)
    with pytest.raises(abtt.InputError):
        abtt.run(source, tmp_path / f"fitted.{dest}", method="abtt")

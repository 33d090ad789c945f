"""Parquet, CSV and TSV, as pandas, Arrow and spreadsheets save them."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from support.tables import assert_reads_as, make_table

ODD = ["NA", "a,b", 'say "hi"', "two\nlines", "1,5", "", " pad ", "a;b", "a\tb", "007", '"', "[1.5"]


@pytest.fixture
def table():
    words, vectors = make_table(200, 5)
    words[150 : 150 + len(ODD)] = [word.encode() for word in ODD]
    return words, vectors


@pytest.fixture
def wide(table):
    return pd.DataFrame(table[1], [word.decode() for word in table[0]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": False},
        {"sep": "\t"},
        {"sep": "\t", "header": False},
        {"sep": "|", "index_label": "token"},
        {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "encoding": "utf-8-sig"},
        {"decimal": ","},
        {"quoting": csv.QUOTE_ALL},
        {"sep": "\t", "quoting": csv.QUOTE_NONNUMERIC, "encoding": "utf-16"},
        {"index_label": False},
        {"compression": "zip"},
    ],
    ids=str,
)
def test_to_csv(table, wide, path, options):
    wide.to_csv(path, **options)
    assert_reads_as(path, table, chunk_rows=48)


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_other_columns_are_no_dimensions(table, wide, path, save):
    frame = wide.add_prefix("dim_").reset_index(names="word")
    frame.insert(1, "count", range(200, 0, -1))
    frame["pos"] = "noun"
    getattr(frame, save)(path)
    assert_reads_as(path, table)
    getattr(frame[frame.columns[::-1]], save)(path, index=False)
    assert_reads_as(path, table)


@pytest.mark.parametrize(
    "cell", [np.ndarray.tolist, list, lambda v: "[" + "\n ".join(map(str, v)) + "]"]
)
def test_a_list_in_one_cell(table, wide, path, cell):
    pd.DataFrame({"text": wide.index, "embedding": map(cell, table[1])}).to_csv(path)
    assert_reads_as(path, table, chunk_rows=16)


def test_titles_blank_rows_and_trailing_separators(path, caplog):
    path.write_bytes(b"My vectors,,,\n\nword,x,y,\n\na,1.5,2,\n,,,\nb, 3 ,4,\n")
    assert_reads_as(path, ([b"a", b"b"], [[1.5, 2], [3, 4]]))
    assert "line 1" in caplog.text


def test_tabs_with_no_quoting(path):
    path.write_bytes(b'a\t1.5\t2\n"\t3\t4\n"b"\t5\t6\n"c\t7\t8\n"\t9\t0\n')
    assert_reads_as(
        path, ([b"a", b'"', b'"b"', b'"c', b'"'], [[1.5, 2], [3, 4], [5, 6], [7, 8], [9, 0]])
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"z;1,5", "ragged"),
        (b"z;1;2;3", "ragged"),
        (b"z;;2", "empty"),
        (b"z;#N/A;2", "'#N/A' is not a number"),
        (b"z;1.234;2", "'1.234' is not a number"),
        (b'"z', "never closed"),
    ],
)
def test_a_bad_csv_row_is_named(path, row, cause):
    path.write_bytes(b"word;a;b\n" + b"w;0,5;1,5\n" * 60 + row + b"\n")
    with pytest.raises(abtt.InputError, match=f"line 62: .*{cause}"):
        abtt.open(path)


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_ambiguity_asks_for_the_option(table, wide, path, save):
    lists = table[1].tolist()
    frame = pd.DataFrame({"en": wide.index, "de": "x", "old": lists[::-1], "new": lists})
    getattr(frame, save)(path)
    with pytest.raises(abtt.InputError, match=r"vector_column=.*'old', 'new'"):
        abtt.open(path)
    with pytest.raises(abtt.InputError, match=r"word_column=.*'en', 'de'"):
        abtt.open(path, vector_column="new")
    assert_reads_as(path, table, vector_column="new", word_column="en")


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 5)]
)
@pytest.mark.parametrize(
    "text", [pa.string(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_parquet_lists(table, wide, path, kind, text):
    columns = {
        "term": pa.array(list(wide.index)).cast(text),
        "v": pa.array(table[1].tolist(), kind),
    }
    pq.write_table(pa.table(columns), path, row_group_size=70)
    assert_reads_as(path, table, chunk_rows=8)


def test_a_folder_of_parts_is_read_in_numeric_order(table, wide, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for part in range(20):
        wide.iloc[10 * part : 10 * part + 10].rename(columns=str).to_parquet(
            path / f"part.{part}.parquet"
        )
    assert_reads_as(path, table)
    (path / "part.7.parquet").write_bytes((path / "part.7.parquet").read_bytes()[:-9])
    with pytest.raises(abtt.InputError, match=r"part\.7\.parquet is truncated"):
        abtt.open(path)


@pytest.mark.parametrize(
    ("word", "vector", "cause"),
    [(None, [1, 2], "null"), ("b", None, "is null"), ("b", [1, None], "NaN"), ("b", [1], "ragged")],
)
def test_parquet_nulls(path, word, vector, cause):
    pq.write_table(pa.table({"w": ["a", word, "c"], "v": [[1.0, 2], vector, [3, 4]]}), path)
    with pytest.raises(abtt.InputError, match=f"row 2: .*{cause}"):
        abtt.open(path)
    assert_reads_as(path, ([b"a", b"c"], [[1, 2], [3, 4]]), skip_bad_rows=True)


def test_what_could_pass_for_a_header(wide, path):
    path.write_bytes(wide.to_csv().encode() * 2)
    with pytest.raises(abtt.InputError, match="header stands here again"):
        abtt.open(path)
    path.write_text("a,0,1,2\nb,3,4,5\n")
    assert_reads_as(path, ([b"a", b"b"], [[0, 1, 2], [3, 4, 5]]))
    path.write_text('{"word": "a", "vector": [0.5, 1.5]}\n')
    with pytest.raises(abtt.InputError, match="JSON"):
        abtt.open(path)

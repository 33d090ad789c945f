"""Text and vocabularies as R, pandas, NumPy, SentencePiece and the projector write them."""

import csv

import numpy as np
import pandas as pd
import pytest

import abtt
from support.tables import assert_reads_as

VECTORS = np.arange(12).reshape(4, 3) + 0.5
WORDS = ["the", "pier 39", '"', 'sa"b']


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def rows(words):
    return "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, VECTORS, strict=True))


def table(words):
    return [word.encode() for word in words], VECTORS


@pytest.mark.parametrize("header", [True, False, ["d1", "d2", "d3"]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_pandas_with_spaces(path, header, quoting):
    pd.DataFrame(VECTORS, WORDS).to_csv(path, sep=" ", header=header, quoting=quoting)
    assert_reads_as(path, table(WORDS))


@pytest.mark.parametrize("header", ["", '"V1" "V2" "V3"\n', '"word" "x" "y" "z"\n'])
def test_write_table(path, header):
    path.write_text(header + rows('"' + word.replace('"', '\\"') + '"' for word in WORDS))
    assert_reads_as(path, table(WORDS))


@pytest.mark.parametrize("words", [['"', '"a b"', '""', "c"], ['"a"', '"b"', '""""', "c"]])
def test_quotes_that_are_data_stay(path, words):
    path.write_text(rows(words))
    assert_reads_as(path, table(words))


def test_brackets_that_are_tokens_stay(path):
    path.write_text(rows(words := ["[", "", "]", "[1"]))
    assert_reads_as(path, table(words))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rows(f'"{n}" "w"' for n in range(4)), "row number"),
        (rows(['"w"'] * 4) * 20 + rows("abcd"), "line 81.*not in quotes"),
        (f"a {np.arange(40) / 7}\n" * 3, "brackets"),
        (f"a {np.arange(3) / 7}\n" * 3, "brackets"),
    ],
)
def test_refusals_name_the_cause(path, text, cause):
    path.write_text(text)
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(path)


@pytest.mark.parametrize(
    "text",
    [
        '<unk>\t0\n"\t-3.25\n7\t-1e-05\n,\t-12\n',
        'Label\tCount\n<unk>\t9\n"\t8\n7\t3\n,\t1\n',
        'id\tPOS\tWord\n0\tx\t<unk>\n1\tp\t"\n2\tn\t7\n3\tp\t,\n',
    ],
)
def test_vocabularies_with_more_columns(tmp_path, path, text):
    np.save(tmp_path / "table.npy", VECTORS)
    path.write_text(text)
    assert_reads_as(tmp_path / "table.npy", table(["<unk>", '"', "7", ","]), vocab=str(path))


def test_a_vocabulary_with_two_columns_of_text_is_refused(tmp_path, path):
    np.save(tmp_path / "table.npy", VECTORS)
    path.write_text("en\tde\n" + "the\tder\n" * 4)
    with pytest.raises(abtt.InputError, match="unclear which column"):
        abtt.open(tmp_path / "table.npy", vocab=str(path))

"""Spaced text with signs and quotes that GloVe and word2vec do not write."""

import numpy as np
import pytest

import abtt
from support.tables import assert_reads_as, glove_text, make_table, read

WORDS, VECTORS = make_table(300, 5, offset=0)
MINUS = "\N{MINUS SIGN}".encode()


@pytest.mark.parametrize("header", [b"", b"300 5\n", b"V1 V2 V3 V4 V5\n"])
def test_typeset_minus_is_a_sign_in_numbers_and_stays_in_words(tmp_path, header):
    words, vectors = [MINUS + b"1", *WORDS[1:]], VECTORS * np.float32([1, 1e-9, 1, 1, 1])
    vectors[:, -2] = -abs(vectors[:, -2])
    (tmp_path / "file").write_bytes(header + glove_text(words, vectors).replace(b"-", MINUS))
    assert_reads_as(tmp_path / "file", (words, vectors))


def test_typeset_minus_in_a_bare_matrix(tmp_path):
    np.savetxt(file := tmp_path / "file", -abs(VECTORS))
    file.write_bytes(file.read_bytes().replace(b"-", MINUS))
    np.testing.assert_array_equal(read(file)[1], -abs(VECTORS))


@pytest.mark.parametrize("text", ["the 100\nof 50\n", "a \u20130.5 1.5\nb \u20132.5 0.5\n"])
def test_one_dimension_is_never_a_guess(tmp_path, text):
    (file := tmp_path / "file").write_bytes(text.encode())
    with pytest.raises(abtt.InputError, match="only one number"):
        abtt.open(file)
    assert read(file, from_format="glove")[1].shape == (2, 1)


def test_one_dimension_may_be_declared(tmp_path):
    (tmp_path / "file").write_bytes(b"2 1\na 0.5\nb 1.5\n")
    assert_reads_as(tmp_path / "file", ([b"a", b"b"], [[0.5], [1.5]]))


def test_quotes_under_a_word2vec_header(tmp_path, caplog):
    in_quotes = [b'"%s"' % word for word in WORDS]
    (file := tmp_path / "file").write_bytes(b"300 5\n" + glove_text(in_quotes, VECTORS))
    assert_reads_as(file, (WORDS, VECTORS))
    assert "--from word2vec-text keeps them" in caplog.text
    assert_reads_as(file, (in_quotes, VECTORS), from_format="word2vec-text")


def test_a_long_line_of_prose_ends_in_no_numbers(tmp_path):
    (tmp_path / "file").write_bytes((b"so on " * 70_000 + b"\n") * 2)
    with pytest.raises(abtt.InputError, match="no row of numbers"):
        abtt.open(tmp_path / "file")

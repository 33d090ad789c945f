"""A header is never read as a vector, nor a vector or a dimension as a header or a word."""

import numpy as np
import pandas as pd
import pytest

import abtt
from support.tables import assert_reads_as, make_table

WORDS, VECTORS = make_table(40, 12)
WHOLE = np.random.default_rng(0).integers(-99, 99, (40, 12))
NUMBERS = [b"%d" % row for row in range(40)]
SEPARATORS = pytest.mark.parametrize("separator", [" ", ",", "\t"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@SEPARATORS
@pytest.mark.parametrize("label", [None, "word", "lemma"])
@pytest.mark.parametrize("columns", [range(12), range(100, 112), [*range(6), *range(6)]], ids=str)
def test_numbered_columns(path, separator, label, columns):
    frame = pd.DataFrame(VECTORS, [word.decode() for word in WORDS], columns)
    frame.to_csv(path, sep=separator, index_label=label)
    assert_reads_as(path, (WORDS, VECTORS))


@pytest.mark.parametrize("form", ["%.1f", "%.2E"])
def test_labels_formatted_with_their_columns(path, form):
    labels = [form % column for column in range(12)]
    pd.DataFrame(VECTORS, [word.decode() for word in WORDS], labels).to_csv(path)
    assert_reads_as(path, (WORDS, VECTORS))


def test_a_few_columns_picked(path):
    pd.DataFrame(VECTORS, [word.decode() for word in WORDS])[[2, 5, 11]].to_csv(path)
    assert_reads_as(path, (WORDS, VECTORS[:, [2, 5, 11]]))


@SEPARATORS
@pytest.mark.parametrize("word", ["", "word", "the"])
@pytest.mark.parametrize("first", [[0] * 7, [0, 0, 0, 0, 0, 0, 1], [0, 1, 0, 1, 0, 1, 0]], ids=str)
def test_a_first_vector_of_whole_numbers(path, separator, word, first):
    rows = [[word, *first], ["b", *[0.5] * 7], ["c", *[1.5] * 7]]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    assert_reads_as(path, ([row[0].encode() for row in rows], [row[1:] for row in rows]))


@SEPARATORS
@pytest.mark.parametrize("prefix", ["", "d"])
def test_savetxt_with_a_header(path, separator, prefix):
    header = separator.join(f"{prefix}{column}" for column in range(12))
    np.savetxt(path, VECTORS, delimiter=separator, header=header)
    assert_reads_as(path, (NUMBERS, VECTORS))


@SEPARATORS
def test_whole_numbers_alone(path, separator, caplog):
    np.savetxt(path, WHOLE, "%d", separator)
    assert_reads_as(path, (NUMBERS, WHOLE))
    pd.DataFrame(WHOLE).to_csv(path, sep=separator, index=False)
    assert_reads_as(path, (NUMBERS, WHOLE))

    with_ids = np.column_stack([np.arange(40), WHOLE])
    np.savetxt(path, with_ids, "%d", separator)
    assert_reads_as(path, (NUMBERS, WHOLE))
    assert "taken for its word" in caplog.text
    (vocab := path.with_name("vocab")).write_bytes(b"\n".join(WORDS))
    assert_reads_as(path, (WORDS, with_ids), vocab=vocab)


def test_vectors_that_numpy_shortened(path):
    pd.DataFrame({"word": ["a", "b"], "vector": list(np.ones((2, 1536)) / 4)}).to_csv(path)
    with pytest.raises(abtt.InputError, match="shortened"):
        abtt.open(path)

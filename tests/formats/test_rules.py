"""What holds for word2vec and GloVe files, wherever in them the oddity is."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest

import abtt
from support.lakes import documents
from support.needs import gensim_models
from support.tables import (
    all_but_the_top,
    assert_reads_as,
    glove_text,
    make_table,
    read,
    text_lines,
    word2vec_binary,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"short 1 2 3", "expected 12 numbers for 'short'"),
        (b"long" + b" 0.5" * 24, "expected 12 numbers"),
        (b"word" + b" 0.5" * 11 + b" 1_0", "'1_0' is not a number"),
        (b"word" + b" 0.5" * 11 + b" 0x10", "'0x10' is not a number"),
        (b"word" + b" 0.5" * 11 + b" \xff", "is not a number"),
        (b"word" + b" 0.5" * 11 + b" -nan(ind)", "'word' holds NaN"),
        (b"word" + b" 0.5" * 11 + b" 1e39", "'word' holds NaN or infinity"),
        (b"w" * 70_000 + b" 0.5" * 12, "over the limit"),
    ],
    ids=range(8),
)
def test_a_late_bad_line_is_named_or_skipped(table, path, pack, line, cause, caplog):
    lines = text_lines(*table)
    lines[400:400] = [b"", line]
    path.write_bytes(pack(b"\n".join(lines) + b"\n"))
    with pytest.raises(abtt.InputError, match=f"line 402: .*{cause}.*skip_bad_rows=True"):
        abtt.open(path, chunk_rows=96)
    assert_reads_as(path, table, chunk_rows=96, skip_bad_rows=True)
    assert "line 402" in caplog.text
    assert "dropped 1 bad row" in caplog.text
    assert_reads_as(path, (table[0][:400], table[1][:400]), chunk_rows=96, limit=400)


def test_late_odd_lines_are_read(table, path, caplog):
    words, vectors = table
    words[300:304] = [b"route 66", b"trailing ", b"a\tb", b""]
    lines = text_lines(words, vectors)
    lines[310] = lines[310].replace(b" ", b"\t")
    lines[311] = lines[311].replace(b" ", b"   ") + b" \r"
    lines[312] = lines[312].replace(b" ", b"\t", 1)
    path.write_bytes(b"\n".join(lines) + b"\n")
    assert_reads_as(path, table, chunk_rows=32)
    assert "line 301: the token 'route 66' ends in a number" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_encodings_and_line_ends(table, path, encoding, end):
    path.write_bytes(
        ("\ufeff" + (b"500 12" + end + glove_text(*table, end)).decode()).encode(encoding)
    )
    assert_reads_as(path, table)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "utf-32"])
@pytest.mark.parametrize("first", ["a", "一", "😀"])
def test_other_wide_text_is_refused_by_name(path, encoding, first):
    words, vectors = make_table(20, 12)
    words[0] = first.encode()
    path.write_bytes(glove_text(words, vectors).decode().encode(encoding))
    with pytest.raises(abtt.InputError, match="UTF-32, or UTF-16 with no byte order mark"):
        abtt.open(path)


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_tokens_with_spaces(path, end, caplog):
    words, vectors = make_table(400, 50)
    for row, tail in enumerate([b"York", b"Yor", b"", b"a b c", "é".encode(), b"x" * 60]):
        words[60 * row] = b"New " + tail
    path.write_bytes(word2vec_binary(words, vectors, end))
    assert_reads_as(path, (words, vectors), chunk_rows=16)
    assert "'New York' holds a space" in caplog.text


def test_binary_that_changes_its_separator_midway(table, path):
    words, vectors = table
    for first, second in ((b"", b"\n"), (b"\n", b"")):
        halves = (
            word2vec_binary(words[:250], vectors[:250], first),
            word2vec_binary(words[250:], vectors[250:], second),
        )
        path.write_bytes(b"500 12\n" + b"".join(half.partition(b"\n")[2] for half in halves))
        assert_reads_as(path, table, chunk_rows=16)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-5],
        lambda data: data[: len(data) // 2],
        lambda data: data + data[-61:],
        lambda data: data.replace(b"500 12", b"499 12", 1),
        lambda data: data.replace(b"500 12", b"500 11", 1),
        lambda data: data.replace(b"500 12", b"500 13", 1),
        lambda data: data[:9000] + bytes(4096) + data[13096:],
    ],
)
def test_damaged_binary_is_refused(table, path, spoil, pack):
    path.write_bytes(pack(spoil(word2vec_binary(*table))))
    with pytest.raises(abtt.InputError):
        abtt.open(path, chunk_rows=16)


def test_the_start_of_a_cut_download_can_be_had(path, caplog):
    table = make_table(3000, 100)
    content = word2vec_binary(*table)
    for data in (content[:-5000], gzip.compress(content)[:-500]):
        path.write_bytes(data)
        assert_reads_as(path, (table[0][:100], table[1][:100]), limit=100)
    path.write_bytes(content[:-5])
    assert_reads_as(path, (table[0][:-1], table[1][:-1]), skip_bad_rows=True)
    assert "truncated" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1000000000000 300\nword 1 2\n", "limit is"),
        (b"5 1000000\nword 1 2\n", "limit is"),
        (b"90000000000 2\nword \0\0\0\0\0\0\0\0", "truncated"),
        (b"a" + b" 1" * 70_000 + b"\n", "limit is"),
        (b"a" * 20_000_000, "over the limit"),
        (b"a 1 2\n" * 300_000 + b"a" * 20_000_000, "line 300,001: the line is over the limit"),
        (b"2 3\na 1 2\nb 3 4\n", "declares 3 dimensions"),
        (b"0 300\n", "empty"),
        (b"\n\n", "empty"),
        (b"a 0,5 0,25\nb 1,5 2,5\n", "decimal commas"),
        (b"just some prose\n", "no known format"),
        (pickle.dumps({"a": 1}), "pickle"),
    ],
    ids=range(12),
)
def test_refusals_name_their_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(abtt.InputError, match=cause):
        abtt.open(path)


def test_gensims_pickle_gets_a_line_that_works(table, tmp_path):
    import shlex
    import subprocess
    import sys

    original = gensim_models().KeyedVectors(12)
    original.add_vectors([word.decode() for word in table[0]], table[1])
    original.save(str(tmp_path / "FILE"))
    with pytest.raises(abtt.InputError, match="pickle") as refusal:
        abtt.open(tmp_path / "FILE")
    arguments = shlex.split(refusal.value.remedy.partition("python ")[2])
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    assert_reads_as(tmp_path / "vectors.bin", table)


def test_duplicates_far_apart_are_kept_and_the_first_is_found(table, path, caplog):
    words, vectors = table
    words[480] = words[499] = words[3]
    path.write_bytes(word2vec_binary(words, vectors))
    assert_reads_as(path, table, chunk_rows=16)
    assert f"2 duplicate word(s), such as '{words[3].decode()}'" in caplog.text
    np.testing.assert_array_equal(abtt.open(path)[words[3]], vectors[3])


def test_zero_rows_stay_out_of_the_fit(table, path, tmp_path):
    words, vectors = table
    vectors[::5] = 0
    path.write_bytes(word2vec_binary(words, vectors))
    abtt.run(path, tmp_path / "out.zarr", 2, keep_zero_rows=True, chunk_rows=64)
    result, real = read(tmp_path / "out.zarr")[1], vectors.any(axis=1)
    assert not result[~real].any()
    np.testing.assert_allclose(result[real], all_but_the_top(vectors[real], 2), atol=1e-5)


def test_a_bare_matrix_keeps_its_first_column(table, path, tmp_path):
    np.savetxt(path, table[1])
    assert_reads_as(path, ([b"%d" % row for row in range(500)], table[1]))
    (tmp_path / "words").write_bytes(b"\n".join(table[0]))
    assert_reads_as(path, table, vocab=tmp_path / "words", chunk_rows=32)
    (tmp_path / "words").write_bytes(b"\n".join([b"header", *table[0]]))
    with pytest.raises(abtt.InputError, match="501 words"):
        abtt.open(path, vocab=tmp_path / "words")


def test_labels_and_comments_above_numbers_are_no_rows(table, path, caplog):
    frame = pd.DataFrame(table[1], [word.decode() for word in table[0]])
    frame.to_csv(path, sep=" ")
    assert_reads_as(path, table)
    assert "column labels" in caplog.text
    frame.to_csv(path, sep=" ", index=False)
    np.testing.assert_array_equal(read(path)[1], table[1])
    np.savetxt(path, table[1], header="500 12")
    np.testing.assert_array_equal(read(path)[1], table[1])


def test_bytes_gained_inside_binary_vectors(table, path):
    content = word2vec_binary(*table)
    path.write_bytes(content.replace(b"\n", b"\r\n"))
    with pytest.raises(abtt.InputError, match="CRLF"):
        abtt.open(path)
    inside = content.index(table[1][9].tobytes()) + 2
    path.write_bytes(content[:inside] + b"\x01" + content[inside:])
    with pytest.raises(abtt.InputError, match="seems damaged"):
        abtt.open(path)
    assert len(abtt.open(path, from_format="word2vec-binary")) == 500


@pytest.mark.parametrize("repeated", ["", None, "the same text", "word"])
def test_documents_may_repeat_a_text_that_nobody_named_as_their_key(repeated):
    table = documents(make_table(200, 12)[1])
    table = table.set_column(1, "text", [[repeated] * 2 + table["text"].to_pylist()[2:]])

    def warns(**options):
        return "duplicate" in str(abtt.evaluate(table, "overlap", **options)["warnings"])

    assert warns() == (repeated == "word")
    assert warns(word_column="text")

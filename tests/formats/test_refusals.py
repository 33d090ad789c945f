"""Sources that would give a wrong result stop the plainest command, and the named remedy works."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.cli import cli
from support.tables import assert_reads_as, glove_text, make_table, text_lines

WORDS, VECTORS = make_table(200, 16)


def refusal(source, *flags):
    dest = source.parent / "refused.npy"
    said = cli("convert", source, dest, *flags, code=65).stderr
    assert not dest.exists()
    return " ".join(said.split())


def converted(tmp_path, source, *flags):
    cli("convert", source, tmp_path / "out.npy", "--overwrite", *flags)
    return np.load(tmp_path / "out.npy")


def write_parts(folder, *names):
    """Ten rows in each, in order."""
    for number, name in enumerate(names):
        rows = slice(10 * number, 10 * number + 10)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table({"word": WORDS[rows], "vector": list(VECTORS[rows])})
        pq.write_table(table, folder / f"{name}.parquet")
    return folder


@pytest.mark.parametrize(
    ("names", "cause", "rows"),
    [
        (["a-00000-of-00003", "a-00002-of-00003"], "numbered 1 is missing", slice(20)),
        (["a-2-of-3", "a-3-of-3"], "numbered 1 is missing", slice(20)),
        (["a-0-of-2", "a-1-of-2", "a-1-of-3"], "two series", slice(20)),
        (["a-0-of-1-3f", "a-0-of-1-9c"], "two series", slice(10, 20)),
    ],
)
def test_a_broken_series_names_a_glob_that_works(tmp_path, names, cause, rows):
    said = refusal(write_parts(tmp_path / "lake", *names))
    assert cause in said
    glob = re.findall(r"'([^']*\*[^']*)'", said)[-1]
    np.testing.assert_array_equal(converted(tmp_path, glob), VECTORS[rows])


def test_our_copy_of_a_few_parts_opens_until_it_loses_one(tmp_path):
    lake = write_parts(tmp_path / "lake", "a-0-of-5", "a-1-of-5")
    cli("convert", lake / "*.parquet", f"{tmp_path}/copy/")
    np.testing.assert_array_equal(converted(tmp_path, tmp_path / "copy"), VECTORS[:20])
    (tmp_path / "copy/a-1-of-5.parquet").unlink()
    assert "missing" in refusal(tmp_path / "copy")


@pytest.mark.parametrize(
    "names",
    [
        ["part-00000-1f-c000", "part-00000-9e-c000", "part-00007-1f-c000"],
        ["day=1/a-0-of-1", "day=2/a-0-of-2", "day=2/a-1-of-2"],
        ["test-0-of-1", "train-1-of-2", "train-2-of-2"],
    ],
)
def test_ordinary_folders_pass(tmp_path, names):
    lake = write_parts(tmp_path / "lake", *names)
    np.testing.assert_array_equal(converted(tmp_path, lake), VECTORS[:30])


def test_an_empty_text_shard_is_not_missing(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    (lake / "a-0-of-2.jsonl").write_text("")
    (lake / "a-1-of-2.jsonl").write_text('{"word": "a", "vector": [0.5, 2.5]}\n')
    assert converted(tmp_path, lake).tolist() == [[0.5, 2.5]]


@pytest.mark.parametrize("inside", ["", "day=1", "*/*.parquet", ".."])
def test_a_part_that_a_stream_did_not_commit(tmp_path, inside):
    table = write_parts(tmp_path / "lake/table", *(f"day=1/part-{n}" for n in range(3)))
    (log := table / "_spark_metadata").mkdir()

    def commit(batch, *numbers):
        paths = (f"s3a://moved/day=1/part-{n}.parquet" for n in numbers)
        lines = (json.dumps({"path": path, "action": "add"}) for path in paths)
        (log / batch).write_text("\n".join(["v1", *lines]))

    commit("9.compact", 0, 77)  # the second was deleted as old
    commit("10", 1)
    source = table.parent if inside == ".." else table / inside
    assert re.search("commit log does not list 1 part.*part-2", refusal(source))
    np.testing.assert_array_equal(converted(tmp_path, table / "*/part-[01].*"), VECTORS[:20])
    commit("11", 2)
    np.testing.assert_array_equal(converted(tmp_path, source), VECTORS[:30])


def test_a_part_that_databricks_did_not_commit_or_replaced(tmp_path):
    names = [f"part-0-tid-{write}-c000" for write in (1, 2)]
    lake, (old, new) = write_parts(tmp_path / "lake", *names), (f"{n}.parquet" for n in names)
    (lake / "_started_2").touch()
    assert new in refusal(lake)
    (lake / "_committed_2").write_text(json.dumps({"added": [new], "removed": [old]}))
    assert old in refusal(lake)
    (lake / "_committed_2").write_text(json.dumps({"added": [new], "removed": []}))
    np.testing.assert_array_equal(converted(tmp_path, lake), VECTORS[:20])


@pytest.mark.parametrize("name", ["a.npy", "shards/0.npy", "a.parquet", "a.csv", "a.jsonl"])
def test_our_bits_are_no_source_even_when_moved(tmp_path, name):
    columns = {"id": range(200), "price": VECTORS[:, 0], "age": VECTORS[:, 1]}
    pq.write_table(pa.table(columns | {"embedding": list(VECTORS)}), tmp_path / "docs.parquet")
    bits, moved = tmp_path / f"bits.{name.split('.')[1]}", tmp_path / name
    cli("run", tmp_path / "docs.parquet", bits, "--method", "rotate", "--dtype", "bit")
    moved.parent.mkdir(exist_ok=True)
    bits.rename(moved)
    assert "bits" in refusal(tmp_path / name.split("/")[0])


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_other_bytes_are_numbers(tmp_path, dtype):
    rows = np.random.default_rng(0).integers(0, 256, (50, 16)).astype(dtype)
    np.save(tmp_path / "a.npy", rows)
    np.testing.assert_array_equal(converted(tmp_path, tmp_path / "a.npy"), rows)


@pytest.mark.parametrize("token", [b"cat 0.25", b"cat -1e-05", b"cat 0.5 1"])
def test_a_token_that_ends_in_a_stray_value(tmp_path, token):
    words = [*WORDS[:151], token, *WORDS[152:]]
    (path := tmp_path / "a.txt").write_bytes(glove_text(words, VECTORS))
    assert re.search("line 152: .*--from glove", refusal(path))
    assert_reads_as(path, (words, VECTORS), from_format="glove")
    assert len(converted_words(path, "--skip-bad-rows")) == 199


def test_quotes_that_the_first_rows_did_not_explain(tmp_path):
    last = glove_text([b'"New York"'], VECTORS[:1])
    (path := tmp_path / "a.txt").write_bytes(glove_text(WORDS, VECTORS) * 20 + last)
    assert re.search("line 4,001: .*quotes.*--from glove", refusal(path))
    assert converted_words(path, "--from", "glove")[-1] == '"New York"'


def converted_words(path, *flags):
    cli("convert", path, path.with_name("out.parquet"), *flags)
    return pq.read_table(path.with_name("out.parquet"))["word"].to_pylist()


@pytest.mark.parametrize(("separator", "last"), [(b" ", "Chapter 1."), (b"\t", "web 2.0")])
def test_real_tokens_with_spaces_pass(tmp_path, separator, last):
    tokens = [". . .", "at name@domain.com", "route 66", "1.5", "garlic nan", last]
    words = [*WORDS[:194], *map(str.encode, tokens)]
    (path := tmp_path / "a.txt").write_bytes(b"\n".join(text_lines(words, VECTORS, separator)))
    assert converted_words(path)[194:] == tokens


@pytest.mark.parametrize("separator", [" ", ","])
def test_text_cut_inside_its_last_number(tmp_path, separator):
    frame = pd.DataFrame(VECTORS, map(bytes.decode, WORDS))
    text = frame.to_csv(sep=separator, header=False, float_format="%.6f").encode()
    (path := tmp_path / "a.txt").write_bytes(text[:-1])
    assert len(converted(tmp_path, path)) == 200
    path.write_bytes(text[:-4])
    assert "line 200: the file seems truncated" in refusal(path)
    assert len(converted(tmp_path, path, "--skip-bad-rows")) == 199
    path.write_bytes(text[:-4] + b"\n")
    assert len(converted(tmp_path, path)) == 200


@pytest.mark.parametrize(("separator", "flag"), [(" ", "--from glove"), (",", "--word-column id")])
def test_whole_numbers_that_may_start_with_an_id(tmp_path, separator, flag):
    rows = np.random.default_rng(0).permutation(120).reshape(20, 6)
    np.savetxt(path := tmp_path / "a.txt", rows, "%d", separator)
    assert flag in refusal(path)
    np.testing.assert_array_equal(converted(tmp_path, path, *flag.split()), rows[:, 1:])
    (tmp_path / "words").write_bytes(b"\n".join(WORDS[:20]))
    np.testing.assert_array_equal(converted(tmp_path, path, "--vocab", tmp_path / "words"), rows)


def test_a_count_beside_the_vectors_in_a_csv_with_no_header(tmp_path):
    frame = pd.DataFrame(VECTORS, map(bytes.decode, WORDS))
    frame.assign(count=range(200)).to_csv(path := tmp_path / "a.csv", header=False)
    assert re.search("column 18 .*--vector-column column", refusal(path))
    assert converted(tmp_path, path, "--vector-column", "column").shape == (200, 17)
    frame.assign(unused=0).to_csv(path, header=False)
    assert converted(tmp_path, path).shape == (200, 17)


def test_a_row_of_totals(tmp_path):
    frame = pd.DataFrame(VECTORS, map(bytes.decode, WORDS))
    frame.loc["Total"] = frame.sum()
    frame.to_csv(path := tmp_path / "a.csv")
    assert re.search("line 202: .*'Total'.*--from csv", refusal(path))
    assert len(converted(tmp_path, path, "--from", "csv")) == 201


@pytest.mark.parametrize("lost", ["bad", "missing"])
def test_dropping_most_of_a_table_needs_max_dropped(tmp_path, lost):
    def write(good):
        bad = b"short 1 2\n" * (200 - good) * (lost == "bad")
        path.write_bytes(b"200 16\n" + glove_text(WORDS[:good], VECTORS[:good]) + bad)

    path = tmp_path / "a.vec"
    write(99)
    assert re.search("101 of the 200 rows.*--max-dropped", refusal(path, "--skip-bad-rows"))
    assert len(converted(tmp_path, path, "--skip-bad-rows", "--max-dropped", "0.6")) == 99
    write(100)
    assert len(converted(tmp_path, path, "--skip-bad-rows")) == 100

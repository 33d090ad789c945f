"""A result of one kind, given where a command takes another."""

import os
import re

import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.lakes import documents
from support.tables import make_table


@pytest.mark.parametrize(
    "name", ["clean.bin", "clean.npy", "clean.txt.gz", "clean.parquet", "c.csv", "c.safetensors"]
)
def test_verify_checks_a_single_file_by_its_receipt(source, tmp_path, name):
    assert "no receipt" in cli("verify", source, code=65).stderr
    abtt.run(source, file := tmp_path / name)
    assert "its 500 rows can be read" in cli("verify", file).stdout
    whole, before = file.read_bytes(), file.stat()
    file.write_bytes(whole[:-9])
    assert "another size or time" in cli("verify", file, code=65).stderr
    file.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\xff"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    cli("verify", file, code=65)


def test_verify_reads_the_column_that_was_written(source, tmp_path):
    abtt.run(source, table := tmp_path / "t.parquet")
    small = {"method": "pca", "dim": 8, "keep_columns": True, "output_column": "small"}
    for dtype, checked in (("int8", "rows"), ("bit", "size and time")):
        abtt.run(table, file := tmp_path / f"{dtype}.parquet", dtype=dtype, **small)
        assert result_of("verify", file)["checked"] == checked


def test_a_transform_is_described_and_verified(source, tmp_path):
    made = result_of("fit", source, file := tmp_path / "t.npz", "--method", "pca", "--normalize")
    found = result_of("inspect", file)
    assert (found["transform_id"], found["normalize"]) == (made["transform"]["id"], True)
    assert "12 → 6" in cli("inspect", file).stdout
    assert result_of("verify", file)["checked"] == "checksum"


@pytest.mark.parametrize("name", ["clean.bin", "clean.npy", "clean.zarr", "clean/"])
def test_our_own_result_is_not_processed_again_in_silence(source, tmp_path, name):
    def warns(*command):
        return any("--after" in warning for warning in result_of(*command)["warnings"])

    cli("convert", source, clean := f"{tmp_path}/{name}")
    assert not warns("run", clean, tmp_path / "once.npy")
    cli("run", source, clean, "--overwrite")
    assert warns("run", clean, tmp_path / "twice.npy")
    assert not warns("convert", clean, tmp_path / "copy.npy")
    assert not warns("inspect", clean, "--method", "none")
    assert "a second time" in cli("evaluate", clean, "--tasks", "overlap").stdout


@pytest.mark.parametrize("name", ["both.parquet", "both/"])
def test_originals_beside_a_new_column_do_not_count_as_processed(tmp_path, name):
    pq.write_table(documents(make_table(200, 12)[1]), docs := tmp_path / "docs.parquet")
    both = f"{tmp_path}/{name}"
    summary = cli("run", docs, both, "-D", 1, "--output-column", "small").stdout
    assert re.search("new column +small", summary)
    assert abtt.evaluate(both, vector_column="embedding")["processed_by"] is None
    assert abtt.evaluate(both, vector_column="small")["processed_by"] == "abtt"


def test_a_second_table_of_documents_points_to_what_can_be_scored():
    docs = documents(make_table(200, 12)[1])
    with pytest.raises(abtt.UsageError, match="give after="):
        abtt.evaluate(docs, docs)
    with pytest.raises(abtt.UsageError, match="give the transform= and dtype="):
        abtt.evaluate(docs, after=docs)
    assert "--after TABLE" in cli("evaluate", "-h").stdout


def test_libpqs_keywords_are_no_path_and_are_not_shown(tmp_path):
    error = cli("fit", "host=db password=hunter2", tmp_path / "t.npz", code=2).stderr
    assert "URL" in error and "hunter2" not in error

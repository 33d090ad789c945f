"""Every name that --from takes, on every kind of source, and text in every encoding."""

import gzip
from contextlib import suppress
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import abtt
from abtt.formats.detect import open_source
from abtt.formats.registry import FORMATS, names
from abtt.storage.location import Location
from abtt.table.request import Request
from support.tables import assert_reads_as, glove_text, make_table, word2vec_binary


def test_every_function_in_the_registry_exists():
    for form in FORMATS:
        for function in filter(None, (form.read, form.sniff)):
            assert callable(resolve_name(f"abtt.formats.{function}"))


@pytest.mark.parametrize("name", names())
def test_from_gives_the_table_or_a_refusal(table, tmp_path, name):
    for content in (word2vec_binary(*table), glove_text(*table)):
        (tmp_path / "file").write_bytes(content)
        with suppress(abtt.InputError, abtt.UsageError):
            assert_reads_as(tmp_path / "file", table, from_format=name)


def test_a_folder_format_is_refused_for_a_file(table, tmp_path):
    (tmp_path / "a.bin").write_bytes(word2vec_binary(*table))
    with pytest.raises(
        abtt.UsageError, match=r"from_format= zarr reads a folder, but .* is a file"
    ):
        abtt.open(tmp_path / "a.bin", from_format="zarr")


def test_a_folder_is_read_as_what_it_holds(tmp_path, caplog):
    pd.DataFrame({"word": ["a"], "vector": [[1.0, 2.0]]}).to_parquet(tmp_path / "0.parquet")
    assert_reads_as(tmp_path, ([b"a"], [[1, 2]]), from_format="csv")
    assert "--from csv does not apply" in caplog.text


@pytest.mark.parametrize("first", [b"\0", b"a\0b", b"\xff\xfe", b"caf\xe9"])
@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_an_odd_first_token_does_not_change_the_encoding(table, tmp_path, first, end):
    words, vectors = [first, *table[0][1:]], table[1]
    (tmp_path / "file").write_bytes(glove_text(words, vectors, end))
    assert_reads_as(tmp_path / "file", (words, vectors))
    np.save(tmp_path / "a.npy", vectors)
    (tmp_path / "a.npy.vocab.txt").write_bytes(end.join(words))
    assert_reads_as(tmp_path / "a.npy", (words, vectors))


@pytest.mark.parametrize(("encoding", "access"), [("utf-8-sig", "shared"), ("utf-16", "stream")])
def test_text_longer_than_its_head(tmp_path, encoding, access):
    table, path = make_table(3000, 50), tmp_path / "file"
    path.write_bytes(content := glove_text(*table).decode().encode(encoding))
    assert open_source(Location.parse(path), Request(), Location("spool")).access == access
    assert_reads_as(path, table, chunk_rows=200)
    path.write_bytes(gzip.compress(content, 1))
    assert_reads_as(path, table, chunk_rows=200)


def test_cut_utf16_is_refused(table, tmp_path):
    (tmp_path / "file").write_bytes(glove_text(*table).decode().encode("utf-16")[:-1])
    with pytest.raises(abtt.InputError, match="UTF-16 data is truncated"):
        abtt.open(tmp_path / "file")

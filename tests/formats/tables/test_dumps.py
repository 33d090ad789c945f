"""Nightly dumps, whose rows may have no vector yet."""

import gzip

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

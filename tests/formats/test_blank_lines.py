"""A small gzip can hold billions of blank lines."""

import gzip
import io

import pytest

import abtt
from abtt.errors import InputError
from abtt.formats.side.rows import lines_of
from abtt.formats.side.vocabulary import read_vocabulary
from abtt.formats.text.lines import limiting_blank_lines
from abtt.storage.location import Location
from abtt.table.limits import MAX_BLANK_BYTES

ROWS = b"".join(b"word%d 0.5 %d.25 -1.5\n" % (row, row) for row in range(300))
REFUSAL = "gap.* is over the limit of 4 MB of blank lines"


def with_a_gap(path, text, line):
    """Four gigabytes, once unpacked."""
    path.write_bytes(gzip.compress(text) + gzip.compress(line * ((1 << 22) // len(line))) * 1000)
    return path


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("gap.txt.gz", ROWS, b"\n"),
        ("gap.csv.gz", b"word,a,b,c\n" + ROWS.replace(b" ", b","), b",,,          \r\n"),
    ],
    ids=["text", "csv"],
)
def test_a_table_is_refused(tmp_path, name, text, line):
    source = with_a_gap(tmp_path / name, text, line)
    with pytest.raises(InputError, match=REFUSAL):
        abtt.run(source, tmp_path / "out.zarr", skip_bad_rows=True)
    assert abtt.open(source, limit=200).shape == (200, 3)


def test_a_plain_table_is_refused_too(tmp_path):
    (source := tmp_path / "gap.txt").write_bytes(ROWS + b"       \n" * MAX_BLANK_BYTES)
    with pytest.raises(InputError, match=REFUSAL):
        abtt.run(source, tmp_path / "out.zarr")


@pytest.mark.parametrize("read", [read_vocabulary, lambda file: list(lines_of(file))])
def test_a_side_file_is_refused(tmp_path, read):
    file = with_a_gap(tmp_path / "gap.txt.gz", b"the 9\nof 5\n", b"   \n")
    with pytest.raises(InputError, match=REFUSAL):
        read(Location.parse(file))


def test_the_limit_is_exact_and_for_each_run():
    allowed = (b"word" + b"\n" * MAX_BLANK_BYTES) * 2
    assert limiting_blank_lines(io.BytesIO(allowed), "gap").read() == allowed
    with pytest.raises(InputError, match=REFUSAL):
        limiting_blank_lines(io.BytesIO(allowed + b"\nword"), "gap").read()

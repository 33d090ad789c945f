"""Whatever byte a block or a part ends on, the rows are the same."""

import gzip
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtt.formats.detect import open_source
from abtt.storage.location import Location
from abtt.table.block import BlockSizes
from abtt.table.request import Request
from support.tables import assert_reads_as, glove_text, make_table, word2vec_binary

ODD = [
    b"plain",
    b"",
    b" ",
    b". . .",
    b"pier 39",
    b"nan",
    b"\xff\xe9",
    b"\xef\xbb\xbfx",
    b'"',
    b"a\rb",
]
SPACELESS = [word for word in ODD if b" " not in word]


@dataclass(frozen=True)
class Exact(BlockSizes):
    """Blocks of `block_rows` bytes."""

    def block_bytes(self, dim):
        return self.block_rows

    text_bytes = block_bytes


def decoded(path, sizes):
    """Joins the parts as ingest does, without its files."""
    reading = open_source(Location.parse(path), Request(), Location.parse(path.parent / "spool"))
    pieces, before = [], None
    for split in reading.splits(sizes):
        found = list(split.parse())
        if found and (again := split.corrected(before, found[0].byte_range)):
            found = list(again.parse())
        before = found[-1].byte_range if found else None
        pieces += found
    assert not [r for piece in pieces for r in piece.remarks if r.kind in ("bad", "fatal")]
    words = [word for piece in pieces for word in piece.block.words.to_pylist()]
    return words, np.concatenate([piece.block.vectors for piece in pieces])


def tricky_files():
    vectors = np.float32(np.random.default_rng(1).integers(-99, 99, (len(ODD), 3)) / 8)
    yield ODD, vectors, b"\xef\xbb\xbf" + glove_text(ODD, vectors, b" \r\n\r\n")[:-5]
    yield ODD, vectors, b"10 3\n" + glove_text(ODD, vectors)
    words = [b"a", b"b,c", b'say "hi"', b"two\nlines", b"", b"NA"]
    cells = [b"a", b'"b,c"', b'"say ""hi"""', b'"two\nlines"', b"", b"NA"]
    rows = (b"%s,%r,%r,%r\r\n" % (c, *v.tolist()) for c, v in zip(cells, vectors, strict=False))
    yield words, vectors[:6], b"word,0,1,2\r\n" + b"".join(rows)
    separators = np.frombuffer(b"\n \n?   ?\r\n ?" * 42, "<f4").reshape(42, 3)
    for end in (b"", b"\n"):
        yield SPACELESS * 6, separators, word2vec_binary(SPACELESS * 6, separators, end)


@pytest.mark.parametrize("packed", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("case", range(5))
def test_a_boundary_at_every_byte(tmp_path, case, packed):
    words, vectors, content = list(tricky_files())[case]
    (tmp_path / "file").write_bytes(gzip.compress(content) if packed else content)
    # The first boundary falls on each byte in turn; small sizes put many more in one run.
    for size in range(1, len(content) + 1):
        found = decoded(tmp_path / "file", Exact(size, 1 + size % 2))
        assert found[0] == words, size
        np.testing.assert_array_equal(found[1], vectors)


@given(seed=st.integers(0, 99), chunk_rows=st.integers(1, 30), end=st.sampled_from([b"", b"\n"]))
@pytest.mark.exhaustive
def test_binary_full_of_false_separators(tmp_path_factory, seed, chunk_rows, end):
    """Parts guess their start wrongly here, and ingest has to run them again."""
    rng = np.random.default_rng(seed)
    raw = rng.choice(np.frombuffer(b"   \na", np.uint8), (150, 4, 4))
    raw[..., 3] = 0x3F
    table = make_table(150, 4)[0], raw.reshape(150, 16).view("<f4")
    path = tmp_path_factory.mktemp("binary") / "a.bin"
    path.write_bytes(word2vec_binary(*table, end))
    assert_reads_as(path, table, chunk_rows=chunk_rows, from_format="word2vec-binary")

"""A model written back as a model: python tests/benchmarks/run.py FOLDER fasttext"""

import struct

import standins
from bench import DIM

BUCKETS, WORDS = 2_000_000, 100_000


def _write_fasttext(path):
    """With fastText's default settings, and an output layer of zeros."""
    settings = (793712314, 12, DIM, 5, 5, 5, 5, 1, 2, 2, BUCKETS, 3, 6, 100, 1e-4)
    with open(path, "wb") as file:
        file.write(struct.pack("<14id3i2q", *settings, WORDS, WORDS, 0, WORDS, -1))
        for word in standins.made_up_words(0, WORDS):
            file.write(word + struct.pack("<bqb", 0, 1, 0))
        file.write(struct.pack("<b2q", 0, WORDS + BUCKETS, DIM))
        file.writelines(standins.rows_like_word2vec(WORDS + BUCKETS, DIM))
        file.write(struct.pack("<b2q", 0, WORDS, DIM) + bytes(4 * WORDS * DIM))


def fasttext(bench):
    source = bench.folder / "fasttext.bin"
    try:
        _write_fasttext(source)
        ours = bench.ours(source, ".bin", "--to", "model", repeats=1)
    finally:
        source.unlink()
    yield f"fastText, {WORDS:,} words and {BUCKETS:,} buckets × {DIM}, to a model", ours, "", ""

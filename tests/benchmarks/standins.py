"""Generated tables with the shape of real ones."""

import os
from pathlib import Path

import numpy as np
from isal import igzip

ROWS_AT_ONCE = 20_000
LETTERS = np.frombuffer(b"abcdefghijklmnopqrstuvwxyzAEMST_", np.uint8)


def rows_like_word2vec(rows, dim):
    """Blocks with a common mean and a few strong directions.

    Values keep 8 bits of mantissa, so that the file gzips to about half, as GoogleNews does.
    """
    rng = np.random.default_rng(0)
    mean = rng.normal(0, 0.04, dim).astype(np.float32)
    strong = min(dim, 8 + dim // 64)
    directions = np.linalg.qr(rng.normal(size=(dim, strong)))[0].T
    directions = (directions * 0.6 * 0.93 ** np.arange(strong)[:, None]).astype(np.float32)
    step = max(1, ROWS_AT_ONCE * 300 // dim)
    noise = 0.11 * rng.standard_normal(2 * step * dim, np.float32)
    for start in range(0, rows, step):
        count = min(step, rows - start)
        # Drawing billions of normals would take longer than the benchmark. Two windows on one
        # pool, at new offsets for each block, give rows that never repeat.
        a, b = (noise[at : at + count * dim] for at in rng.integers(0, step * dim, 2))
        block = ((a + b) * np.float32(0.7071)).reshape(count, dim)
        block += rng.standard_normal((count, strong), np.float32) @ directions + mean
        block.view(np.uint32)[:] &= 0xFFFF0000
        yield block


def made_up_words(start, count):
    """Distinct, and 7 to 20 bytes long."""
    rng = np.random.default_rng(start)
    letters = LETTERS[rng.integers(0, len(LETTERS), (count, 14))].tobytes()
    lengths = rng.integers(1, 15, count).tolist()
    return [b"%s%06x" % (letters[14 * i : 14 * i + n], start + i) for i, n in enumerate(lengths)]


def _publish(path, write):
    if not path.exists():
        partial = path.with_name(path.name + ".part")
        with open(partial, "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.rename(path)
    return path


def word2vec_binary(path: Path, rows, dim, first=None):
    """With nothing between a vector and the next word, like GoogleNews.

    `first` is real words and vectors to put in the first rows.
    """

    def write(file):
        file.write(b"%d %d\n" % (rows, dim))
        start = 0
        for block in rows_like_word2vec(rows, dim):
            words = made_up_words(start, len(block))
            if first and (real := first[0][start : start + len(block)]):
                words[: len(real)], block[: len(real)] = real, first[1][start : start + len(real)]
            file.write(b"".join(x for w, v in zip(words, block, strict=True) for x in (w, b" ", v)))
            start += len(block)

    return _publish(path, write)


def gzipped(source: Path):
    def write(file):
        with open(source, "rb") as plain, igzip.open(file, "wb", compresslevel=3) as packed:
            while data := plain.read(1 << 24):
                packed.write(data)

    return _publish(source.with_name(source.name + ".gz"), write)

"""Tables written and processed without the product."""

import numpy as np

import abtt

AWKWARD_TEXTS = [None, "", " ", "007", "=1+1", "\\.", "\\N", "NULL", 'a "b"', '"', "a,b"]
AWKWARD_TEXTS += ["é\u2028😀"]
AWKWARD_TEXTS += ["a\nb", "a\r\n\\.\r\n", "\r", " a\t\\t\x01 ", "1.50", "[1,2]", "a;b|c"]


def make_table(rows, dim, seed=0, offset=3.0):
    """Words and float32 vectors with a common mean and well separated components."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    scales = 0.3 + 2 * 0.6 ** np.arange(dim)
    vectors = rng.normal(size=(rows, dim)) * scales @ rotation + offset * rng.normal(size=dim)
    letters = rng.choice(list("abcdefghé語"), (rows, 8))
    words = [f"{''.join(row[: 1 + i % 8])}{i}x".encode() for i, row in enumerate(letters)]
    return words, vectors.astype(np.float32)


def word2vec_binary(words, vectors, end=b""):
    rows = (w + b" " + v.astype("<f4").tobytes() + end for w, v in zip(words, vectors, strict=True))
    return b"%d %d\n" % vectors.shape + b"".join(rows)


def text_lines(words, vectors, separator=b" "):
    return [
        separator.join([word, *(repr(float(x)).encode() for x in row)])
        for word, row in zip(words, vectors, strict=True)
    ]


def glove_text(words, vectors, end=b"\n"):
    return b"".join(line + end for line in text_lines(words, vectors))


def all_but_the_top(vectors, count):
    """The float64 oracle, by SVD."""
    centred = vectors.astype(np.float64) - vectors.mean(axis=0, dtype=np.float64)
    top = np.linalg.svd(centred, full_matrices=False)[2][:count]
    return centred - centred @ top.T @ top


def read(source, **options):
    """What the product reads: words as bytes, and vectors."""
    opened = abtt.open(source, **options)
    words = [w if isinstance(w, bytes) else w.encode() for w in opened.words.to_pylist()]
    return words, opened.vectors.compute()


def assert_reads_as(source, table, **options):
    words, vectors = read(source, **options)
    assert words == list(table[0])
    np.testing.assert_array_equal(vectors, table[1])


def content_of(path):
    """Every byte of an output, but for the manifest, which holds the run's times."""
    if path.is_file():
        return path.read_bytes()
    files = (file for file in path.rglob("*") if file.is_file() and file.name != "manifest.json")
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}

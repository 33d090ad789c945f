"""A small table whose meaning is hidden under a common mean and two loud directions."""

import numpy as np

import abtt


def planted_table(folder, rows=400, dim=16):
    """Writes table.zarr and pairs.tsv, whose scores are the cosines of the hidden vectors."""
    rng = np.random.default_rng(0)
    meaning = rng.normal(size=(rows, dim))
    meaning[:, :2] = 0
    vectors = meaning + 2.0
    vectors[:, :2] += rng.normal(size=(rows, 2)) * (9, 6)
    words = [f"w{row}" for row in rng.permutation(rows)]
    abtt.save(abtt.Embeddings(words, vectors), folder / "table.zarr", chunk_rows=32)
    unit = meaning / np.linalg.norm(meaning, axis=1, keepdims=True)
    pairs = (rng.choice(rows, 2, replace=False) for _ in range(300))
    lines = (f"{words[a]}\t{words[b]}\t{unit[a] @ unit[b]:.1f}\n" for a, b in pairs)
    (folder / "pairs.tsv").write_text("".join(lines))
    return words, vectors.astype(np.float32)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

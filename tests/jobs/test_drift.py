"""The drift score of real vectors, on either side of the threshold that the docs recommend."""

import numpy as np

import abtt

THRESHOLD = 0.5


def score(fitted_on, rows, folder):
    abtt.fit(fitted_on).save(folder / "t.npz")
    np.save(folder / "rows.npy", rows)
    record = abtt.run(folder / "rows.npy", folder / "out.npy", transform=folder / "t.npz")
    for name in ("rows.npy", "out.npy"):
        (folder / name).unlink()
    return record["drift"]["score"]


def test_a_random_half_of_glove_has_not_drifted_from_the_other(glove, tmp_path):
    vectors = np.asarray(abtt.open(glove / "glove.bin").vectors)
    one, other = np.array_split(np.random.default_rng(0).permutation(len(vectors)), 2)
    assert score(vectors[one], vectors[other], tmp_path) < THRESHOLD / 20


def test_another_models_vectors_of_the_same_texts_have(data, tmp_path):
    minilm, e5 = (data / f"retrieval/cranfield/docs-{name}.parquet" for name in ("minilm", "e5"))
    assert score(minilm, np.asarray(abtt.open(e5).vectors), tmp_path) > 2 * THRESHOLD

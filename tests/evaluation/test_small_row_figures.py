"""How well small rows search: real embeddings as `abtt.run` stores them, scored with NumPy."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt

pytestmark = pytest.mark.exhaustive
COLLECTIONS = [("cranfield", "minilm"), ("cranfield", "e5"), ("banking77", "e5")]
DISCOUNTS = 1 / np.log2(2 + np.arange(10))


def top(scores, count):
    """Of equal scores, the earlier row comes first."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


class Collection:
    """Scored by nDCG@10 if it has judgements, or else by overlap with the exact top ten."""

    def __init__(self, data, name, model):
        folder = data / "retrieval" / name
        self.paths = [folder / f"{side}-{model}.parquet" for side in ("docs", "queries")]
        tables = [pq.read_table(path) for path in self.paths]
        self.docs, self.queries = (np.stack(t["embedding"].to_numpy()) for t in tables)
        self.exact = self.queries @ self.docs.T
        self.relevant = np.zeros(self.exact.shape, bool)
        self.is_judged = (folder / "qrels.tsv").exists()
        if self.is_judged:
            queries, docs, _ = np.loadtxt(folder / "qrels.tsv", int, skiprows=1).T
            doc_ids, query_ids = (t["id"].to_numpy() for t in tables)
            self.relevant[query_ids.searchsorted(queries), doc_ids.searchsorted(docs)] = True
        else:
            np.put_along_axis(self.relevant, top(self.exact, 10), True, axis=1)

    def score(self, found):
        hits = np.take_along_axis(self.relevant, found[:, :10], axis=1)
        if not self.is_judged:
            return 100 * hits.mean()
        ideal = np.cumsum(DISCOUNTS)[np.minimum(self.relevant.sum(axis=1), 10) - 1]
        return 100 * np.mean(hits @ DISCOUNTS / ideal)

    def alone_and_rescored(self, scores):
        found = top(scores, 40)
        order = top(np.take_along_axis(self.exact, found, axis=1), 10)
        return self.score(found), self.score(np.take_along_axis(found, order, axis=1))

    def stored(self, folder, dtype, **method):
        """The documents and the queries as they are stored, and the queries as floats."""
        how, saved = {"word_column": "id", "dtype": dtype, "overwrite": True}, folder / "t.npz"
        abtt.run(self.paths[0], folder / "docs.npy", save_transform=saved, **how, **method)
        abtt.run(self.paths[1], folder / "queries.npy", transform=saved, **how)
        sides = [np.load(folder / name) for name in ("docs.npy", "queries.npy")]
        sides = [np.unpackbits(each, axis=1) - 0.5 if dtype == "bit" else each for each in sides]
        return *map(np.float32, sides), abtt.Transform.load(saved).apply(
            self.queries, dtype="float32"
        )


@pytest.fixture(scope="module")
def collections(data):
    return [Collection(data, *each) for each in COLLECTIONS]


# From a separate NumPy script. Its rotations had other seeds, which move a score by up to 2.
@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ({"method": "none"}, [(32.7, 39.3), (17.7, 32.1), (58.3, 86.0)]),
        ({"components": 0}, [(33.4, 39.2), (32.5, 38.8), (76.7, 98.2)]),
        ({"method": "rotate", "dim": 768}, [(36.9, 39.5), (34.5, 39.1), (82.0, 99.4)]),
        ({"method": "rotate"}, [(35.2, 39.4), (33.0, 38.6), (77.3, 98.3)]),
        ({"method": "rotate", "dim": 192}, [(32.4, 39.1), (29.0, 37.5), (69.8, 95.7)]),
        ({"method": "rotate", "dim": 96}, [(28.9, 38.2), (24.0, 36.2), (60.0, 89.0)]),
    ],
)
def test_a_hamming_search_alone_and_rescored(collections, tmp_path, method, expected):
    found = []
    for collection in collections:
        docs, queries, _ = collection.stored(tmp_path, "bit", **method)
        found.append(collection.alone_and_rescored(queries @ docs.T))
    np.testing.assert_allclose(found, expected, atol=2)
    if method.get("dim") == 192:  # 1/64 of the size
        kept = [found[n][1] / collections[n].score(top(collections[n].exact, 10)) for n in (0, 1)]
        assert np.mean(kept) >= 0.97


@pytest.mark.parametrize(
    ("dtype", "method", "expected", "spread"),
    [
        ("int8", {"method": "none"}, [39.5, 38.9], 0.5),
        ("int8", {"method": "pca-uncentred", "dim": 192}, [40.0, 38.9], 1),
        ("int8", {"method": "pca-uncentred", "dim": 96}, [38.4, 36.5], 1),
        ("int8", {"method": "rotate"}, [39.5, 38.9], 2),
        ("bit", {"method": "rotate"}, [37.6, 36.2], 2),
    ],
)
def test_float_queries(collections, tmp_path, dtype, method, expected, spread):
    found = []
    for collection in collections[:2]:
        docs, _, queries = collection.stored(tmp_path, dtype, **method)
        found.append(collection.score(top(queries @ docs.T / np.linalg.norm(docs, axis=1), 10)))
    np.testing.assert_allclose(found, expected, atol=spread)

"""What small rows keep of real searches, with no floats beside them."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.maths import maps

DISCOUNTS = 1 / np.log2(np.arange(2, 12))
SHORTLIST = 100


def read(path):
    ids, *_, vectors = pq.read_table(path).columns
    return [str(each) for each in ids.to_pylist()], np.stack(vectors.to_numpy()).astype("f4")


def top(scores, count=10):
    some = np.argpartition(-scores, count)[:, :count]
    return np.take_along_axis(some, np.argsort(-np.take_along_axis(scores, some, 1)), 1)


def exact(docs, queries):
    return top(queries @ docs.T / np.linalg.norm(docs, axis=1).clip(1e-30))


def searches(docs, queries, dim, dtype="bit2"):
    """For each of three seeds, the top tens of a Hamming shortlist and of a full scan."""
    for seed in range(3):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(maps, "_ROTATION_SEED", seed)
            transform = abtt.fit(docs, dim=dim, dtype=dtype)
        stored, asked = transform.apply(docs), transform.apply(queries, dtype="bit")
        signs = [np.unpackbits(x, axis=1, count=dim).astype("f4") * 2 - 1 for x in (asked, stored)]
        shortlist, scores = top(signs[0] @ signs[1].T, SHORTLIST), transform.scores(queries, stored)
        best = top(np.take_along_axis(scores, shortlist, 1))
        yield np.take_along_axis(shortlist, best, 1), top(scores)


def ndcg(found, grades):
    ideal = -np.sort(-grades)[:, :10] @ DISCOUNTS
    return np.mean(np.take_along_axis(grades, found, 1) @ DISCOUNTS / ideal)


def cranfield(folder, model):
    ids, docs = read(folder / f"docs-{model}.parquet")
    names, queries = read(folder / f"queries-{model}.parquet")
    grades = np.zeros((len(queries), len(docs)))
    for query, doc, grade in map(str.split, (folder / "qrels.tsv").read_text().splitlines()[1:]):
        grades[names.index(query), ids.index(doc)] = max(0, int(grade))
    return docs, queries, grades


def overlap(found, wanted):
    return (found[:, :, None] == wanted[:, None]).sum() / wanted.size


@pytest.mark.parametrize(("dim", "least"), [(192, 0.965), (384, 0.985)])
def test_bit2_keeps_cranfields_score(data, dim, least):
    kept = []
    for model in ("minilm", "e5"):
        docs, queries, grades = cranfield(data / "retrieval/cranfield", model)
        whole = ndcg(exact(docs, queries), grades)
        kept += [[ndcg(x, grades) / whole for x in both] for both in searches(docs, queries, dim)]
    assert np.mean(kept, axis=0).min() >= least


@pytest.mark.exhaustive
@pytest.mark.parametrize(("dim", "least"), [(192, 0.87), (384, 0.91)])
def test_bit2_keeps_the_top_ten_of_banking77(data, dim, least):
    folder = data / "retrieval/banking77"
    docs, queries = (read(folder / f"{name}-e5.parquet")[1] for name in ("docs", "queries"))
    wanted = exact(docs, queries)
    kept = [[overlap(x, wanted) for x in both] for both in searches(docs, queries, dim)]
    assert np.mean(kept, axis=0).min() >= least

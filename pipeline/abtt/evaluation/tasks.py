"""Turns vectors into one outcome for each item of a data set, and outcomes into a score."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from abtt.errors import require
from abtt.evaluation import analogy
from abtt.evaluation.items import Dataset
from abtt.evaluation.lexicon import Lexicon, look_up
from abtt.maths.affine import AffineMap, row_norms, unit_rows
from abtt.maths.blas import single_threaded
from abtt.passes.runner import Runner
from abtt.table.table import Table

TASK_BYTES = 30_000_000  # what a task of a scan holds beside its block
CLUSTERING_SEEDS = 10
_TOKEN = re.compile(r"\w+")
_MIN_ITEMS = 3
_WORDS_IN_ITEM = {"similarity": 2, "categorization": 1, "analogy": 4}


def _words_of(dataset: Dataset) -> Iterator[str]:
    for item in dataset.items:
        if dataset.task == "sts":
            yield from _TOKEN.findall(f"{item[0]} {item[1]}")
        else:
            yield from item[: _WORDS_IN_ITEM[dataset.task]]


def _ranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each value's mid-rank in each sample, where sample i holds value j `counts[i, j]` times."""
    order = np.argsort(values, kind="stable")
    _, starts, tie = np.unique(values[order], return_index=True, return_inverse=True)
    sizes = np.add.reduceat(counts[:, order], starts, axis=1)
    middles = np.cumsum(sizes, axis=1) - (sizes - 1) / 2
    return middles[:, tie[np.argsort(order)]]


def _pearson(x: np.ndarray, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    x, y = (v - (shares * v).sum(axis=1, keepdims=True) for v in (x, y))
    spread = np.sqrt((shares * x * x).sum(axis=1) * (shares * y * y).sum(axis=1))
    # With no variation there is no correlation.
    return (shares * x * y).sum(axis=1) / np.where(spread > 1e-14, spread, np.inf)


@dataclass(frozen=True, eq=False)
class Covered:
    """The items of a data set whose words the table has."""

    dataset: Dataset
    gold: np.ndarray  # human scores, or classes
    places: np.ndarray  # (items, words in an item), in the lexicon
    sentences: tuple[sparse.csr_array, ...] = ()  # for STS: word counts of each side

    def __len__(self) -> int:
        return len(self.gold)

    @property
    def is_scorable(self) -> bool:
        if self.dataset.task == "analogy":
            return len(self) > 0
        return len(self) >= _MIN_ITEMS and len(set(self.gold.tolist())) > 1

    def outcomes(self, vectors: np.ndarray, seeds: int) -> np.ndarray:
        """(runs, items): a cosine, or whether a word fell in its class's cluster, for each seed."""
        if self.dataset.task == "categorization":
            return _cluster(unit_rows(vectors[self.places[:, 0]]), self.gold, seeds)
        if self.sentences:
            left, right = (side @ vectors for side in self.sentences)
        else:
            left, right = vectors[self.places[:, 0]], vectors[self.places[:, 1]]
        lengths = row_norms(left).astype(np.float64) * row_norms(right)
        return (np.einsum("ij,ij->i", left, right) / np.where(lengths > 0, lengths, 1))[None]

    def score(self, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The score ×100 of each sample. Sample i holds item j `counts[i, j]` times."""
        values, gold = outcomes.mean(axis=0), self.gold
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        if self.dataset.task == "similarity":
            return 100 * _pearson(_ranks(values, counts), _ranks(gold, counts), shares)
        return 100 * (_pearson(values, gold, shares) if self.sentences else shares @ values)


def _cluster(vectors: np.ndarray, classes: np.ndarray, seeds: int) -> np.ndarray:
    kmeans = require("sklearn.cluster", "eval").KMeans
    from threadpoolctl import threadpool_limits

    count, runs = classes.max() + 1, []
    # Threads only slow problems this small, and make them less repeatable.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for seed in range(seeds):
            clusters = kmeans(count, n_init=10, random_state=seed).fit_predict(vectors)
            tally = np.zeros((count, count), int)
            np.add.at(tally, (clusters, classes), 1)
            runs.append(tally.argmax(axis=1)[clusters] == classes)
    return np.array(runs)


def _cover_sentences(dataset: Dataset, lexicon: Lexicon) -> Covered:
    """Unknown words are passed over; a pair is left out only if a sentence has no known word."""
    place = lexicon.places

    def known(sentence: str) -> list[int]:
        return [place[word] for word in _TOKEN.findall(sentence) if word in place]

    def bags(sentences: list[list[int]]) -> sparse.csr_array:
        ends = np.cumsum([0, *map(len, sentences)])
        flat = np.array([place for sentence in sentences for place in sentence], np.int64)
        shape = (len(sentences), len(lexicon.tokens))
        return sparse.csr_array((np.ones(len(flat), np.float32), flat, ends), shape)

    pairs = [(known(left), known(right), score) for left, right, score in dataset.items]
    pairs = [pair for pair in pairs if pair[0] and pair[1]]
    sides = tuple(bags([pair[side] for pair in pairs]) for side in (0, 1))  # type: ignore[misc]
    return Covered(dataset, np.array([pair[2] for pair in pairs]), np.empty((0, 0), int), sides)


def _cover(dataset: Dataset, lexicon: Lexicon) -> Covered:
    if dataset.task == "sts":
        return _cover_sentences(dataset, lexicon)
    width = _WORDS_IN_ITEM[dataset.task]
    items = [item for item in dataset.items if all(word in lexicon.places for word in item[:width])]
    places = np.array([[lexicon.places[word] for word in item[:width]] for item in items], int)
    gold = np.array([item[-1] for item in items])
    if dataset.task == "categorization":
        gold = np.unique(gold, return_inverse=True)[1]
    return Covered(dataset, gold, places.reshape(-1, width))


class Bench:
    """Data sets with the rows that they need, ready to be scored under any map."""

    def __init__(self, table: Table, datasets: list[Dataset], runner: Runner) -> None:
        self._table, self._runner = table, runner
        words = {word for dataset in datasets for word in _words_of(dataset)}
        self.lexicon = look_up(table, words, runner)
        self.sets = [_cover(dataset, self.lexicon) for dataset in datasets]

    def outcomes(
        self, sets: list[Covered], maps: list[AffineMap | None], seeds: int = CLUSTERING_SEEDS
    ) -> list[dict[Covered, np.ndarray]]:
        """For each map (None: the raw vectors), the outcomes of each set that can be scored."""
        sets = [covered for covered in sets if covered.is_scorable]
        searched = [covered for covered in sets if covered.dataset.task == "analogy"]
        in_memory = [covered for covered in sets if covered not in searched]
        results: list[dict[Covered, np.ndarray]] = [{} for _ in maps]
        if in_memory:
            with (
                self._runner.monitor.stage("score", len(maps), "maps") as advance,
                single_threaded(),
            ):
                for result, affine in zip(results, maps, strict=True):
                    vectors = analogy.viewed(affine, self.lexicon.vectors)
                    result |= {covered: covered.outcomes(vectors, seeds) for covered in in_memory}
                    advance(1)
        if searched:
            questions = np.concatenate([covered.places for covered in searched])
            right = analogy.answer(self._table, self.lexicon, questions, maps, self._runner)
            cuts = np.cumsum([len(covered) for covered in searched])[:-1]
            for result, row in zip(results, right, strict=True):
                result |= dict(zip(searched, np.split(row[None], cuts, axis=1), strict=True))
        return results

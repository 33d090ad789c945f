"""Sentence similarity: Pearson's correlation of the cosines of summed vectors with human scores."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from abtt.evaluation.data.downloads import fetch, pinned
from abtt.evaluation.data.items import Dataset, numbered_lines
from abtt.evaluation.data.pairs import read_pairs
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.tasks.similarity import cosines, pearson
from abtt.evaluation.tasks.task import Covered, LookUpTask
from abtt.jobs.session import Session

_TOKEN = re.compile(r"\w+")


def _sentences(dataset: Dataset) -> list[str]:
    return [sentence for item in dataset.items for sentence in item[:2]]


def _as_the_model_splits(dataset: Dataset, session: Session) -> list[list[bytes]] | None:
    model = None if session.options.reading.vocab else session.model  # --vocab renames its tokens
    return model.tokenized(_sentences(dataset)) if model else None


class SentenceSimilarity(LookUpTask[list[sparse.csr_array]]):
    name = "sts"
    title = "sentence similarity"
    question = "Are sentences close when they mean the same?"
    scoring = (
        "A sentence is the average of its words' vectors, or of a static model's own tokens. The "
        "score is the correlation (Pearson's) of the sentences' closeness with people's ratings."
    )
    unit = "sentence pairs"

    def published(self) -> Iterator[Dataset]:
        sentences = (
            line.split("\t") for _, line in numbered_lines(fetch("sts/2012/STS.input.MSRvid.txt"))
        )
        scores = (float(line) for _, line in numbered_lines(fetch("sts/2012/STS.gs.MSRvid.txt")))
        items = [(a, b, score) for (a, b), score in zip(sentences, scores, strict=True)]
        yield Dataset(self.name, "2012-MSRvid", items, ("2012", "all"))
        for path in pinned():
            if path.endswith(".test.tsv"):
                _, year, file = path.split("/")
                yield self.fetched(f"{year}-{file.split('.')[0]}", f"{year}/{file}", year, "all")
        yield self.fetched("sick", "sick/SICK_test_annotated.txt", "all")

    def read(self, path: Any) -> dict[str, list[tuple]]:
        return {"": read_pairs(path, "two sentences and a score, between tabs")}

    def words(self, item: tuple) -> list[str]:
        return _TOKEN.findall(f"{item[0]} {item[1]}")

    def tokens(self, dataset: Dataset, session: Session) -> Iterator[bytes]:
        return chain.from_iterable(_as_the_model_splits(dataset, session) or ())

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered:
        """Unknown words are passed over. A pair is left out only if a sentence has no other."""
        place: dict[Any, int] = {token: at for at, token in enumerate(lexicon.tokens)}
        if (split := _as_the_model_splits(dataset, session)) is None:
            place, split = lexicon.places, list(map(_TOKEN.findall, _sentences(dataset)))
        known = [[place[word] for word in sentence if word in place] for sentence in split]

        def bags(sentences: list[list[int]]) -> sparse.csr_array:
            ends = np.cumsum([0, *map(len, sentences)])
            flat = np.array([place for sentence in sentences for place in sentence], np.int64)
            shape = (len(sentences), len(lexicon.tokens))
            return sparse.csr_array((np.ones(len(flat), np.float32), flat, ends), shape)

        every = zip(known[::2], known[1::2], dataset.items, strict=True)
        pairs = [pair for pair in every if pair[0] and pair[1]]
        sides = [bags([pair[0] for pair in pairs]), bags([pair[1] for pair in pairs])]
        items = [pair[2] for pair in pairs]
        gold = np.array([item[2] for item in items])
        return Covered(self, dataset, len(dataset.items), gold, sides, items)

    def outcomes(self, covered: Covered, vectors: np.ndarray, seeds: int) -> np.ndarray:
        return cosines(*(side @ vectors for side in covered.inputs))[None]

    def score(self, outcomes: np.ndarray, gold: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return pearson(outcomes, gold, counts)


TASK = SentenceSimilarity()

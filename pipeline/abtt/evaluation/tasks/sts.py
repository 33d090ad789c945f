"""Sentence similarity: Pearson's correlation of the cosines of summed vectors with human scores."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from abtt.evaluation.downloads import fetch, pinned
from abtt.evaluation.items import Dataset, numbered_lines
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.pairs import read_pairs
from abtt.evaluation.tasks.similarity import cosines, pearson
from abtt.evaluation.tasks.task import Covered, LookUpTask
from abtt.job.session import Session

_TOKEN = re.compile(r"\w+")


class SentenceSimilarity(LookUpTask[list[sparse.csr_array]]):
    name = "sts"
    title = "sentence similarity"
    question = "Are sentences close when they mean the same?"
    scoring = (
        "A sentence is the average of its words' vectors. The score is the correlation (Pearson's) "
        "of the sentences' closeness with people's ratings."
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

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered:
        """Unknown words are passed over. A pair is left out only if a sentence has no other."""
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
        sides = [bags([pair[0] for pair in pairs]), bags([pair[1] for pair in pairs])]
        return Covered(self, dataset, len(dataset.items), np.array([p[2] for p in pairs]), sides)

    def outcomes(self, covered: Covered, vectors: np.ndarray, seeds: int) -> np.ndarray:
        return cosines(*(side @ vectors for side in covered.inputs))[None]

    def score(self, outcomes: np.ndarray, gold: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return pearson(outcomes, gold, counts)


TASK = SentenceSimilarity()

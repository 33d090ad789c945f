"""Categorization: the purity of k-means clusters, against each word's class."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from abtt.errors import InputError
from abtt.evaluation.data.items import CLASS_NAMES, Dataset, rows_of, without_header
from abtt.evaluation.tasks.kmeans import clusterings
from abtt.evaluation.tasks.task import Covered, LookUpTask
from abtt.formats.side.rows import bad_line
from abtt.maths.affine import unit_rows
from abtt.storage.location import Location

_PUBLISHED = {
    "ap": "ap.csv",
    "esslli": "ESSLLI2008_concept-categorization.tsv",
    "battig": "battig_concept-categorization.tsv",
}


class Categorization(LookUpTask[np.ndarray]):
    name = title = "categorization"
    question = "Do words of one kind group together?"
    scoring = (
        "The score is the share of words that land in a cluster of their own kind (the purity of "
        "k-means). After ± is its spread over ten runs."
    )
    unit = "words"
    words_in_item = 1
    shows_spread = True

    def published(self) -> Iterator[Dataset]:
        return (self.fetched(name, file, "all") for name, file in _PUBLISHED.items())

    def read(self, path: Any) -> dict[str, list[tuple]]:
        file = Location.parse(path)
        rows, word, label, width = rows_of(path, 2), 0, 1, 2
        names = [name.lower() for name in rows[0][1]] if rows else []
        labels = [name for name in CLASS_NAMES if name in names]
        if has_header := "word" in names and labels:
            word, label, width = names.index("word"), names.index(labels[0]), len(names)
            del rows[0]
        for number, fields in rows:
            if len(fields) != width:
                raise bad_line(file, number, fields, "a word and its class")
        items = [(fields[word], fields[label]) for _, fields in rows if fields[word]]
        if len({word for word, _ in items}) < len({label for _, label in items}):
            raise InputError(
                f"{file} has more classes than words", "Put the word first on each line."
            )
        return {"": items if has_header else without_header(path, items, 1, "word and class")}

    def outcomes(self, covered: Covered, vectors: np.ndarray, seeds: int) -> np.ndarray:
        """Whether each word fell in a cluster that its class leads."""
        points = unit_rows(vectors[covered.inputs[:, 0]])
        classes = np.unique(covered.gold, return_inverse=True)[1]
        count, runs = classes.max() + 1, []
        for clusters in clusterings(points, count, seeds):
            tally = np.zeros((count, count), int)
            np.add.at(tally, (clusters, classes), 1)
            runs.append(tally.argmax(axis=1)[clusters] == classes)
        return np.array(runs)


TASK = Categorization()

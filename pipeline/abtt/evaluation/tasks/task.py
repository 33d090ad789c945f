"""What a task does: it reads items, finds an outcome for each, and turns outcomes into a score."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from abtt.errors import UsageError
from abtt.evaluation.data.downloads import fetch
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.lexicon import Lexicon
from abtt.evaluation.stored import Stored
from abtt.jobs.session import Session

T = TypeVar("T")
_MIN_ITEMS = 3
# Less than this is matched by accident, as when numeric ids meet the numbers in sentences.
MIN_COVERAGE = 0.2


@dataclass(frozen=True, eq=False)
class Covered(Generic[T]):
    """The items of a data set that the table can be scored on."""

    task: "Task[T]"
    dataset: Dataset
    total: int  # items, covered or not
    gold: np.ndarray  # for each covered item: the human score, the class or the answer
    inputs: T  # what the task needs to find their outcomes
    items: Sequence[tuple] = ()  # the covered ones, if they are of words

    def __len__(self) -> int:
        return len(self.gold)

    def score(self, outcomes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The task's score ×100, of the outcomes' mean over the runs."""
        return 100 * self.task.score(outcomes.mean(axis=0), self.gold, counts)


Outcomes = dict[Covered, np.ndarray]  # for each set: (runs, items)


class Task(ABC, Generic[T]):
    name: str
    title: str
    question: str  # what it asks, for a reader who has not met it
    scoring: str  # what its score is
    unit: str  # what its items are
    words_in_item = 0  # how many of an item's first fields are words
    pools_by_item = False  # a group's score is over all its items, not a mean over data sets
    shows_spread = False  # of the score over the runs
    sets_are_measures = False  # of the same items, so that a mean over them says nothing
    has_queries = False  # its items are searches of documents, which can be rescored
    hits_per_query = 0  # in all the views that it is usually scored under
    measures_quality = True  # if not, a change is neither better nor worse

    def published(self) -> Iterable[Dataset]:
        """The data sets that need no file from the user."""
        raise UsageError(f"the task {self.name} has no published data sets", "Give your own.")

    def read(self, path: Any) -> dict[str, list[tuple]]:
        """A file's items by section. A file without sections has one, named ""."""
        raise UsageError(f"the task {self.name} reads no files", "Name it among the tasks.")

    def fetched(self, name: str, file: str, *groups: str) -> Dataset:
        return Dataset(self.name, name, self.read(fetch(f"{self.name}/{file}"))[""], groups)

    def words(self, item: tuple) -> Iterable[str]:
        """The words whose rows the lexicon must hold."""
        return item[: self.words_in_item]

    def tokens(self, dataset: Dataset, session: Session) -> Iterable[bytes]:
        """Further rows that it must hold, by their names in the table."""
        return ()

    def cover(self, dataset: Dataset, lexicon: Lexicon, session: Session) -> Covered[Any]:
        """The items whose words are all in the table. The inputs are their places in `lexicon`."""
        items = [i for i in dataset.items if all(word in lexicon.places for word in self.words(i))]
        places = np.array([[lexicon.places[word] for word in self.words(i)] for i in items], int)
        gold = np.array([item[-1] for item in items])
        return Covered(self, dataset, len(dataset.items), gold, places, items)

    def queries_in(self, dataset: Dataset, rows: int) -> int:
        """How many searches it makes of a table with so many rows."""
        return 0

    def coverage(self, sets: list[Covered[T]]) -> float:
        return sum(map(len, sets)) / sum(covered.total for covered in sets)

    def remedy(self, sets: list[Covered[T]], session: Session) -> str:
        """What to do if the table covers too little."""
        return (
            "if its words are in another column, pass --word-column; if its rows are documents, "
            "pass --queries and --qrels, or --tasks overlap"
        )

    def is_scorable(self, covered: Covered[T]) -> bool:
        return len(covered) >= _MIN_ITEMS and len(set(covered.gold.tolist())) > 1

    def score(self, outcomes: np.ndarray, gold: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The score of each sample, where sample i holds item j `counts[i, j]` times."""
        return counts @ outcomes / totals(counts)


class LookUpTask(Task[T]):
    """Needs only the rows of its own words, so it is quick to score under many maps."""

    @abstractmethod
    def outcomes(self, covered: Covered[T], vectors: np.ndarray, seeds: int) -> np.ndarray:
        """(runs, items), from the lexicon's mapped vectors. A random task runs once a seed."""


class SearchTask(Task[T]):
    """Needs a pass over the table, which all its data sets and all maps share."""

    @abstractmethod
    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        """(views, items): the outcomes of one set after another."""

    def is_scorable(self, covered: Covered[T]) -> bool:
        return len(covered) > 0


def totals(counts: np.ndarray) -> np.ndarray:
    return np.maximum(counts.sum(axis=1), 1)

"""Exact analogies over a whole vocabulary, in one pass.

A candidate x scores x·b − x·a + x·c. Questions share few words, so one product with those words
gives every term. And a question is settled by any rival that beats its expected answer, so a tile
of candidates is searched only for the questions where an upper bound says that one might.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from abtt.engine.runner import interruptible
from abtt.evaluation.data.downloads import fetch
from abtt.evaluation.data.items import Dataset, numbered_lines
from abtt.evaluation.lexicon import Lexicon, Spelling
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered, SearchTask
from abtt.formats.side.rows import bad_line, splitter_for
from abtt.jobs.session import Session
from abtt.maths.affine import unit_rows
from abtt.maths.blas import single_threaded
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_TILE_VALUES = 1 << 19
_QUESTIONS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class _View:
    stored: Stored
    words: np.ndarray  # (m, d) unit vectors of the questions' words
    to_beat: np.ndarray  # each expected answer's score
    standing: np.ndarray  # whether no rival has been found


@dataclass(frozen=True, eq=False)
class _Search:
    own_tokens: Words
    spelling: Spelling
    pairs: np.ndarray  # (p, 2): each distinct (a, b)
    pair: np.ndarray  # each question's pair
    third: np.ndarray  # each question's c
    views: list[_View]


def _among_own_words(stored: Stored, vectors: np.ndarray, questions: np.ndarray) -> _View:
    """The questions' own words are rivals too, each but for its own questions."""
    words = unit_rows(stored(vectors))
    to_beat, standing = np.empty(len(questions), np.float32), np.empty(len(questions), bool)
    for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
        batch = slice(start, start + _QUESTIONS_AT_ONCE)
        a, b, c, d = questions[batch].T
        scores, rows = (words[b] - words[a] + words[c]) @ words.T, np.arange(len(a))
        for excluded in (a, b, c):
            scores[rows, excluded] = -np.inf
        to_beat[batch] = scores[rows, d]
        standing[batch] = (scores.argmax(axis=1) == d) & np.isfinite(to_beat[batch])
    return _View(stored, words, to_beat, standing)


def _knock_out(search: _Search, view: _View, rivals: np.ndarray, standing: np.ndarray) -> None:
    terms = view.words @ rivals.T
    steps = terms[search.pairs[:, 1]] - terms[search.pairs[:, 0]]
    bound = steps.max(axis=1)[search.pair] + terms.max(axis=1)[search.third]
    open_questions = np.flatnonzero(standing & (bound > view.to_beat))
    for start in range(0, len(open_questions), _QUESTIONS_AT_ONCE):
        batch = open_questions[start : start + _QUESTIONS_AT_ONCE]
        scores = steps[search.pair[batch]]
        scores += terms[search.third[batch]]
        standing[batch] = scores.max(axis=1) <= view.to_beat[batch]


def _search_part(search: _Search, part: Table) -> np.ndarray:
    standing = np.array([view.standing for view in search.views])
    step = max(16, min(1024, _TILE_VALUES // max(len(search.own_tokens), len(search.pairs))))
    for block in interruptible(part.blocks()):
        is_rival = search.spelling.is_whole_word(block.words)
        is_rival[word_arrays.rows_among(block.words, search.own_tokens)] = False
        for view, flags in zip(search.views, standing, strict=True):
            rivals = unit_rows(view.stored(block.vectors[is_rival]))
            for start in range(0, len(rivals), step):
                _knock_out(search, view, rivals[start : start + step], flags)
    return standing


class Analogy(SearchTask[np.ndarray]):
    name = title = "analogy"
    question = "Can it finish “man is to king as woman is to …”?"
    scoring = "The score is the share of such questions for which the right word comes first."
    unit = "questions"
    words_in_item = 4
    pools_by_item = True

    def published(self) -> Iterator[Dataset]:
        for name, items in self.read(fetch("analogy/questions-words.txt")).items():
            kind = "syntactic" if name.startswith("gram") else "semantic"
            yield Dataset(self.name, name, items, (kind, "all"))

    def read(self, path: Any) -> dict[str, list[tuple]]:
        """Questions by section. A line `: name` starts one."""
        sections: dict[str, list[tuple]] = {}
        section = ""
        for number, line in numbered_lines(path):
            if line.startswith(":"):
                section = line[1:].strip()
            elif not line.startswith("#"):
                fields = splitter_for([line], lambda f: len(f) == 4, " \t,;").fields(line)
                if len(fields) != 4:
                    wanted = "four words: a is to b as c is to d"
                    raise bad_line(Location.parse(path), number, [line], wanted)
                sections.setdefault(section, []).append(tuple(fields))
        return sections

    def search(
        self, sets: list[Covered], views: list[Stored], lexicon: Lexicon, session: Session
    ) -> np.ndarray:
        """Whether each question is answered rightly."""
        used, local = np.unique(np.concatenate([c.inputs for c in sets]), return_inverse=True)
        local = local.reshape(-1, 4)
        pairs, pair = np.unique(local[:, :2], axis=0, return_inverse=True)
        with single_threaded():
            seen = [_among_own_words(view, lexicon.vectors[used], local) for view in views]
        own_tokens = word_arrays.from_list([lexicon.tokens[place] for place in used])
        search = _Search(
            own_tokens, lexicon.spelling, pairs, pair.ravel(), local[:, 2].copy(), seen
        )
        task = partial(_search_part, search)
        return session.runner.scan_splits(self.name, session.table, task, np.logical_and)


TASK = Analogy()

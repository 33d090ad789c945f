"""Exact analogies over a whole vocabulary, in one pass.

A candidate x scores x·b − x·a + x·c. Questions share few words, so one product with those words
gives every term. And a question is settled by any rival that beats its expected answer, so a tile
of candidates is searched only for the questions where an upper bound says that one might.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import and_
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
from abtt.maths.cosines import CosinesAfter
from abtt.maths.value_types import FLOAT32
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_TILE_VALUES = 1 << 19
_QUESTIONS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class _View:
    stored: Stored
    words: np.ndarray  # (m, d) unit vectors of the words that are asked with
    from_raw: CosinesAfter | None  # if its cosines are more quickly found from the raw ones
    to_beat: np.ndarray  # each expected answer's score
    standing: np.ndarray  # whether no rival has been found


@dataclass(frozen=True, eq=False)
class _Search:
    own_tokens: Words
    spelling: Spelling
    pairs: np.ndarray  # (p, 2): each distinct (a, b)
    pair: np.ndarray  # each question's pair
    third: np.ndarray  # each question's c
    raw_words: np.ndarray | None  # as `_View.words`, if several views can share their product
    views: list[_View]


def _among_own_words(
    stored: Stored, vectors: np.ndarray, questions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each answer's score, and whether it beats the questions' words but its own three."""
    words = unit_rows(stored(vectors))
    to_beat, standing = np.empty(len(questions), np.float32), np.empty(len(questions), bool)
    for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
        batch = slice(start, start + _QUESTIONS_AT_ONCE)
        asked, answers = questions[batch, :3], questions[batch, 3]
        distinct, places = np.unique(asked, return_inverse=True)
        cosines, (a, b, c) = words[distinct] @ words.T, places.reshape(-1, 3).T
        scores, rows = cosines[b] - cosines[a] + cosines[c], np.arange(len(answers))
        scores[rows[:, None], asked] = -np.inf
        to_beat[batch] = scores[rows, answers]
        standing[batch] = (scores.argmax(axis=1) == answers) & np.isfinite(to_beat[batch])
    return to_beat, standing


def _knock_out(search: _Search, view: _View, cosines: np.ndarray, standing: np.ndarray) -> None:
    """`cosines` are those of the view's words with some rivals."""
    steps = cosines[search.pairs[:, 1]]
    steps -= cosines[search.pairs[:, 0]]
    bound = steps.max(axis=1)[search.pair] + cosines.max(axis=1)[search.third]
    open_questions = np.flatnonzero(standing & (bound > view.to_beat))
    for start in range(0, len(open_questions), _QUESTIONS_AT_ONCE):
        batch = open_questions[start : start + _QUESTIONS_AT_ONCE]
        scores = steps[search.pair[batch]]
        scores += cosines[search.third[batch]]
        standing[batch] = scores.max(axis=1) <= view.to_beat[batch]


def _cosines(search: _Search, rivals: np.ndarray) -> Iterator[np.ndarray]:
    """Of the words with these rivals, in one view after another."""
    raw = None if search.raw_words is None else search.raw_words @ unit_rows(rivals).T
    for view in search.views:
        if raw is not None and view.stored == Stored():
            yield raw
        elif raw is not None and view.from_raw:
            yield view.from_raw(rivals, raw)
        else:
            yield view.words @ unit_rows(view.stored(rivals)).T


def _search_part(search: _Search, part: Table) -> np.ndarray:
    standing = np.array([view.standing for view in search.views])
    step = max(16, min(1024, _TILE_VALUES // max(len(search.own_tokens), len(search.pairs))))
    for block in interruptible(part.blocks()):
        is_rival = search.spelling.is_whole_word(block.words)
        is_rival[word_arrays.rows_among(block.words, search.own_tokens)] = False
        rivals = block.vectors if is_rival.all() else block.vectors[is_rival]
        for start in range(0, len(rivals), step):
            found = _cosines(search, rivals[start : start + step])
            for view, cosines, flags in zip(search.views, found, standing, strict=True):
                _knock_out(search, view, cosines, flags)
    return standing


def _from_raw(stored: Stored, words: np.ndarray) -> CosinesAfter | None:
    affine = stored.affine
    is_quicker = affine and stored.row_type is FLOAT32 and CosinesAfter.pay_for(affine)
    return CosinesAfter(affine, words) if affine and is_quicker else None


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
        section, splitter = "", None
        for number, line in numbered_lines(path):
            if line.startswith(":"):
                section = line[1:].strip()
            elif not line.startswith("#"):
                if not splitter or len(fields := splitter.fields(line)) != 4:
                    splitter = splitter_for([line], lambda f: len(f) == 4, "\t,; ")
                    fields = splitter.fields(line)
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
        questions, vectors = local.reshape(-1, 4), lexicon.vectors[used]
        judge = partial(_among_own_words, vectors=vectors, questions=questions)
        to_beat, standing = map(np.array, zip(*session.runner.here(judge, views), strict=True))
        if not (unsettled := standing.any(axis=0)).any():
            return standing

        # Only the questions that some view may yet answer are searched for, with their words.
        asked, places = np.unique(questions[unsettled, :3], return_inverse=True)
        places, words = places.reshape(-1, 3), vectors[asked]
        pairs, pair = np.unique(places[:, :2], axis=0, return_inverse=True)
        with single_threaded():
            seen = [
                _View(view, unit_rows(view(words)), _from_raw(view, words), scores, flags)
                for view, scores, flags in zip(
                    views, to_beat[:, unsettled], standing[:, unsettled], strict=True
                )
            ]
        sharing = sum(view.stored == Stored() or bool(view.from_raw) for view in seen)
        search = _Search(
            word_arrays.from_list([lexicon.tokens[place] for place in used]),
            lexicon.spelling,
            pairs,
            pair.ravel(),
            places[:, 2].copy(),
            unit_rows(words) if sharing > 1 else None,
            seen,
        )
        task, runner, table = partial(_search_part, search), session.runner, session.table
        standing[:, unsettled] = runner.scan_splits(self.name, table, task, and_, is_slow=True)
        return standing


TASK = Analogy()

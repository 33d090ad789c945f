"""Exact nearest words by cosine, before and after."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, quoted
from abtt.evaluation.lexicon import look_up
from abtt.files.location import takes_storage_options
from abtt.job.session import ANALYSIS, open_session
from abtt.maths.affine import AffineMap, unit_rows, viewed
from abtt.options import Options
from abtt.passes.scan import scan
from abtt.table.block import Block

Leaders = list[list[tuple[float, bytes]]]  # for each query, the best first


def as_text(token: bytes) -> str:
    return token.decode(errors="backslashreplace")


def leaders(block: Block, scores: np.ndarray, count: int) -> Leaders:
    """The `count` rows of the block that score highest, for each row of (queries, rows) scores."""
    kept = min(count, len(block))
    best = np.sort(np.argpartition(-scores, kept - 1, axis=1)[:, :kept], axis=1)
    found = [
        [(float(row[i]), block.word(i)) for i in top] for row, top in zip(scores, best, strict=True)
    ]
    return merge_leaders(count, found, [[] for _ in found])


def merge_leaders(count: int, left: Leaders, right: Leaders) -> Leaders:
    both = (a + b for a, b in zip(left, right, strict=True))
    return [sorted(entries, key=lambda entry: -entry[0])[:count] for entries in both]


@dataclass(frozen=True, eq=False)
class _Queries:
    vectors: np.ndarray
    affine: AffineMap
    count: int

    def __call__(self, block: Block) -> Leaders:
        found: Leaders = []
        for affine in (None, self.affine):
            queries, rows = (unit_rows(viewed(affine, v)) for v in (self.vectors, block.vectors))
            for start in range(0, len(queries), 64):
                found += leaders(block, queries[start : start + 64] @ rows.T, self.count)
        return found


@takes_storage_options
def neighbours(
    source: Any, words: str | Iterable[str], top: int = 10, **options: Any
) -> dict[str, Any]:
    """The `top` nearest tokens to each word, before and after the method."""
    asked = [words] if isinstance(words, str) else list(words)
    if not asked or top < 1:
        raise UsageError("there is nothing to look for", "Give a word, and a --top of 1 or more.")
    with open_session(source, Options.of(options, ANALYSIS, "abtt.neighbours")) as session:
        lexicon = look_up(session.table, asked, session.runner)
        if missing := [word for word in asked if word not in lexicon.places]:
            problem = f"{session.source.name} does not have {', '.join(map(quoted, missing))}"
            if len(missing) == len(asked):
                raise InputError(problem, "Words are looked up as written, then in lower case.")
            session.runner.monitor.warn(problem)
        queries = _Queries(lexicon.vectors, session.affine, top + 1)
        found = scan(
            "search", session.table, session.runner, queries, partial(merge_leaders, top + 1)
        )

        def listed(place: int, view: int) -> list[dict[str, Any]]:
            entries = found[view * len(lexicon.tokens) + place]
            others = [entry for entry in entries if entry[1] != lexicon.tokens[place]][:top]
            return [{"word": as_text(token), "cosine": cosine} for cosine, token in others]

        results = [
            {"word": word, "before": listed(place, 0), "after": listed(place, 1)}
            for word in asked
            if (place := lexicon.places.get(word)) is not None
        ]
        return session.describe() | {"neighbours": results}

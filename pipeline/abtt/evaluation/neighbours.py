"""Exact nearest words by cosine, before and after."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

import numpy as np

from abtt import keywords
from abtt.errors import InputError, UsageError, quoted
from abtt.evaluation.lexicon import Spelling, fetch_rows, look_up
from abtt.evaluation.stored import Stored
from abtt.jobs.session import ANALYSIS, Session, open_session
from abtt.maths.affine import unit_rows
from abtt.options import Options
from abtt.storage.address import takes_storage_options
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.request import Needs

Leaders = list[list[tuple[float, bytes]]]  # for each query, the best first
_EXAMPLE_ROWS = (100, 500, 2000, 5000)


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


def _search_block(vectors: np.ndarray, after: Stored, count: int, block: Block) -> Leaders:
    """For all the vectors before, and then for all of them after."""
    found: Leaders = []
    for view in (Stored(), after):
        queries, rows = (unit_rows(view(each)) for each in (vectors, block.vectors))
        for start in range(0, len(queries), 64):
            found += leaders(block, queries[start : start + 64] @ rows.T, count)
    return found


@takes_storage_options
def neighbours(
    source: Any, words: str | Iterable[str], top: int = 10, **options: Unpack[keywords.Neighbours]
) -> dict[str, Any]:
    """The `top` nearest tokens to each word, before and after the method."""
    asked = [words] if isinstance(words, str) else list(map(str, words))
    if not asked or top < 1:
        raise UsageError("there is nothing to look for", "Give a word, and a --top of 1 or more.")
    checked = Options.of(options, ANALYSIS, "abtt.neighbours")
    with open_session(source, checked, needs=Needs(wants_words=True)) as session:
        monitor = session.runner.monitor
        lexicon = look_up(session.table, asked, session.runner, session.model)
        if missing := [word for word in asked if word not in lexicon.places]:
            problem = f"{session.source.name} does not have {', '.join(map(quoted, missing))}"
            if len(missing) == len(asked):
                raise InputError(problem, "Each is looked up as written, then in lower case.")
            monitor.warn(problem)
        places = {word: lexicon.places[word] for word in asked if word in lexicon.places}
        for word in places:
            if word in lexicon.composed:
                monitor.note(f"{quoted(word)} is composed from its n-grams")
            if word in lexicon.lowered:
                monitor.warn(
                    f"the table does not have {quoted(word)}, so {quoted(word.lower())} is used"
                )
        found = _nearest(session, lexicon.tokens, lexicon.vectors, top)
        results = [{"word": word, **found[places[word]]} for word in asked if word in places]
        return session.describe() | {"neighbours": results}


def _nearest(
    session: Session, tokens: list[bytes], vectors: np.ndarray, top: int
) -> list[dict[str, Any]]:
    after = Stored(session.affine, session.options.writing.value_type)
    search = partial(_search_block, vectors, after, top + 1)
    found = session.runner.scan("search", session.table, search, partial(merge_leaders, top + 1))

    def listed(place: int, view: int) -> list[dict[str, Any]]:
        others = [entry for entry in found[view * len(tokens) + place] if entry[1] != tokens[place]]
        return [{"word": as_text(token), "cosine": cosine} for cosine, token in others[:top]]

    return [{"before": listed(i, 0), "after": listed(i, 1)} for i in range(len(tokens))]


def examples(session: Session, top: int, second: Session | None = None) -> list[dict[str, Any]]:
    """The neighbours of a few rows, chosen by their place and not by how they turn out.

    With a `second` table, "after" is what they are in that one.
    """
    head = session.table.head(2 * _EXAMPLE_ROWS[-1])
    sample = word_arrays.concatenate([words for words, _ in head.word_groups()])
    tokens = word_arrays.select(sample, Spelling.of(sample).is_whole_word(sample)).to_pylist()
    # A reader can judge a plain word's neighbours better than a number's or a comma's.
    plain = [token for token in tokens if len(token) > 3 and as_text(token).isalpha()]
    tokens = plain or tokens
    scale = min(1, len(tokens) / (_EXAMPLE_ROWS[-1] + 1))
    chosen = dict.fromkeys(tokens[int(row * scale)] for row in _EXAMPLE_ROWS if tokens)
    rows = fetch_rows(head, chosen, session.runner) if chosen else {}
    theirs = fetch_rows(second.table, chosen, second.runner) if second and chosen else rows
    used = [token for token in chosen if rows[token].any() and token in theirs]
    if not used:
        return []
    found = _nearest(session, used, np.array([rows[token] for token in used], np.float32), top)
    if second:
        others = _nearest(second, used, np.array([theirs[t] for t in used], np.float32), top)
        found = [own | {"after": other["after"]} for own, other in zip(found, others, strict=True)]
    return [{"word": as_text(token), **lists} for token, lists in zip(used, found, strict=True)]

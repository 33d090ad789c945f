"""Fetches the few rows that a task needs from a table of any size."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from operator import add

import numpy as np

from abtt.engine.runner import Runner, interruptible
from abtt.formats.models.kind import ModelKind
from abtt.jobs.session import Session
from abtt.maths.affine import AffineMap
from abtt.table import word_arrays
from abtt.table.table import Table, with_lengths
from abtt.table.word_arrays import Words

_BYTE_LEVEL, _SENTENCEPIECE, _CONTINUATION = "Ġ".encode(), "▁".encode(), b"##"
_SAMPLE_WORDS = 30_000


@cache
def _byte_alphabet() -> list[str]:
    """Byte-level tokenizers show each unprintable byte as a letter from U+0100 on."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def _starts_with(words: Words, prefix: bytes) -> np.ndarray:
    offsets, data = word_arrays.offsets_and_data(words)
    found = np.diff(offsets) > len(prefix)
    for place, byte in enumerate(prefix):
        found[found] = data[offsets[:-1][found] + place] == byte
    return found


@dataclass(frozen=True)
class Spelling:
    """How a table writes a whole word. A sub-word table marks word starts or continuations."""

    marker: bytes = b""

    @classmethod
    def of(cls, sample: Words) -> "Spelling":
        shares = {
            m: _starts_with(sample, m).mean() for m in (_BYTE_LEVEL, _SENTENCEPIECE, _CONTINUATION)
        }
        return cls(next((marker for marker, share in shares.items() if share > 0.05), b""))

    def token(self, word: str) -> bytes:
        raw = word.encode(errors="surrogateescape")
        if self.marker == _BYTE_LEVEL:
            return self.marker + "".join(_byte_alphabet()[byte] for byte in raw).encode()
        return self.marker + raw if self.marker == _SENTENCEPIECE else raw

    def is_whole_word(self, words: Words) -> np.ndarray:
        if not self.marker:
            return np.ones(len(words), bool)
        return _starts_with(words, self.marker) ^ (self.marker == _CONTINUATION)


@dataclass(frozen=True, eq=False)
class Lexicon:
    tokens: list[bytes]
    vectors: np.ndarray  # (len(tokens), d)
    places: dict[str, int]  # of each word that was found
    spelling: Spelling
    rows: np.ndarray  # where each token stands in the table
    composed: frozenset[str] = frozenset()  # words with no row, which the model made vectors for
    lowered: frozenset[str] = frozenset()  # words that were found only in lower case

    def in_table(self) -> "Lexicon":
        places = {word: at for word, at in self.places.items() if word not in self.composed}
        return replace(self, places=places)

    def under(self, affine: AffineMap | None) -> np.ndarray:
        """The vectors as a run would write them, lengths and all."""
        return with_lengths(affine, self._words, self.rows, self.vectors)

    @cached_property
    def _words(self) -> Words:
        return word_arrays.from_list(self.tokens)


RowsOfTokens = dict[bytes, tuple[int, np.ndarray]]  # a token's row, and its vector


def _rows_with(wanted: Words, part: Table) -> RowsOfTokens:
    found: RowsOfTokens = {}
    for one in interruptible(part.each_block()):
        if len(word_arrays.rows_among(one.stored[0].words(), wanted)):
            for block in one.blocks():
                rows = word_arrays.rows_among(block.words, wanted)
                for row, vector in zip(rows, block.vectors[rows], strict=True):
                    found.setdefault(block.word(row), (block.first_row + int(row), vector))
    return found


def _earlier_wins(earlier: dict, later: dict) -> dict:
    return later | earlier


def _find(table: Table, wanted: Iterable[bytes], runner: Runner) -> RowsOfTokens:
    """The first row of each token. Only blocks that hold one are read whole."""
    task = partial(_rows_with, word_arrays.from_list(sorted(wanted)))
    return runner.scan_splits("look-up", table, task, _earlier_wins)


def fetch_rows(table: Table, wanted: Iterable[bytes], runner: Runner) -> dict[bytes, np.ndarray]:
    return {token: vector for token, (_, vector) in _find(table, wanted, runner).items()}


def _among(rows: np.ndarray, part: Table) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for one in interruptible(part.each_block()):
        if np.ptp(np.searchsorted(rows, one.bounds)):
            for block in one.blocks():
                first = block.first_row
                own = rows[slice(*np.searchsorted(rows, [first, first + len(block)]))] - first
                own = own if block.nulls is None else own[~block.nulls[own]]
                found.append((first + own, block.vectors[own]))
    return found


def vectors_among(rows: np.ndarray, session: Session) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the vectors of those sorted `rows` that have a vector."""
    found = session.runner.scan_splits("sample", session.table, partial(_among, rows), add)
    numbers, vectors = zip(*found, strict=True)
    return np.concatenate(numbers), np.concatenate(vectors)


def look_up(
    table: Table,
    words: Iterable[str],
    runner: Runner,
    model: ModelKind | None = None,
    tokens: Set[bytes] = frozenset(),
) -> Lexicon:
    """Each word as written, else in lower case, else as the table's model would compose it.

    `tokens` are spelled as in the table already.
    """
    sample = [words for words, _ in table.head(_SAMPLE_WORDS).word_groups()]
    spelling = Spelling.of(word_arrays.concatenate(sample))
    forms = {word: (spelling.token(word), spelling.token(word.lower())) for word in set(words)}
    names = model.row_names({t for pair in forms.values() for t in pair}) if model else {}
    forms = {word: (names.get(a, a), names.get(b, b)) for word, (a, b) in forms.items()}
    wanted = {token for pair in forms.values() for token in pair}.union(tokens)
    found = _find(table, wanted, runner) if wanted else {}
    chosen = {word: next((t for t in pair if t in found), None) for word, pair in forms.items()}
    lowered = frozenset(word for word, t in chosen.items() if t not in (None, forms[word][0]))
    unseen = {forms[word][0]: word for word, token in chosen.items() if token is None}
    made = model.composed(sorted(unseen)) if model else {}
    found |= {token: (table.rows - 1, vector) for token, vector in made.items()}  # as the rarest
    chosen |= {unseen[token]: token for token in made}
    used = sorted(found.keys() & {*chosen.values(), *tokens})
    place = {token: index for index, token in enumerate(used)}
    vectors = np.array([found[token][1] for token in used], np.float32).reshape(-1, table.dim)
    places = {word: place[token] for word, token in chosen.items() if token is not None}
    rows = np.array([found[token][0] for token in used], np.int64)
    return Lexicon(
        used, vectors, places, spelling, rows, frozenset(map(unseen.__getitem__, made)), lowered
    )

"""fastText's .bin models, where a word's vector is the mean of its own row and its n-grams'."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from abtt.errors import InputError, UsageError
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.raw import RawMatrix
from abtt.formats.models.kind import Copied, ModelKind, Piece, Rewrite, Zeros
from abtt.formats.side.vocabulary import Vocabulary
from abtt.maths.value_types import ValueType
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table import word_arrays
from abtt.table.limits import CHECK_THE_FILE, MAX_TOKEN_BYTES, check_shape
from abtt.table.reading import Reading
from abtt.table.request import Request
from abtt.table.word_arrays import Words

MAGIC = struct.pack("<i", 793712314)
_SETTINGS = struct.Struct("<14id3i2q")
_MATRIX = struct.Struct("<b2q")  # whether it is quantised, its rows and its columns
_DIM_AT = 8
_ENTRY_TAIL = 10  # a terminating zero, an int64 count and a type byte
_SUPERVISED = 3
_END_OF_SENTENCE = b"</s>"
_WORDS_AT_ONCE = 1024
_FNV_BASIS, _FNV_PRIME = 2166136261, 16777619


def _ngram_hashes(words: list[bytes], shortest: int, longest: int) -> Iterator[tuple]:
    """For each n: which word each n-gram is from, and its FNV-1a hash as fastText takes it."""
    offsets, data = word_arrays.offsets_and_data(
        word_arrays.from_list([b"<%s>" % word for word in words])
    )
    # fastText widens each byte as a signed char.
    signed = data.view(np.int8).astype(np.int32).view(np.uint32)
    starts_character = np.append(data & 0xC0 != 0x80, True)
    start = np.flatnonzero(starts_character[:-1])
    owner = np.searchsorted(offsets, start, side="right") - 1
    position, state = start.copy(), np.full(len(start), _FNV_BASIS, np.uint32)
    for n in range(1, longest + 1):
        alive = position < offsets[owner + 1]
        owner, start, position, state = owner[alive], start[alive], position[alive], state[alive]
        if not len(owner):
            return
        inside = np.arange(len(owner))
        while len(inside):
            state[inside] = (state[inside] ^ signed[position[inside]]) * np.uint32(_FNV_PRIME)
            position[inside] += 1
            inside = inside[~starts_character[position[inside]]]
        if n >= shortest:
            is_bracket = (n == 1) & ((start == offsets[owner]) | (position == offsets[owner + 1]))
            yield owner[~is_bracket], state[~is_bracket]


@dataclass(frozen=True)
class _Compose:
    matrix: RawMatrix
    word_count: int
    shortest: int
    longest: int

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        result = self.matrix.read(address[0], len(words)).copy()
        if self.matrix.rows > self.word_count:
            for start in range(0, len(words), _WORDS_AT_ONCE):
                rows = slice(start, start + _WORDS_AT_ONCE)
                result[rows] = self.with_ngrams(words[rows].to_pylist(), result[rows])
        return result

    def with_ngrams(self, words: list[bytes], own: np.ndarray | None = None) -> np.ndarray:
        """A word with no row of its own and no n-gram gets zeros, as in fastText."""
        from scipy.sparse import csr_array

        own_count = int(own is not None)
        own = np.zeros((len(words), self.matrix.dim), np.float32) if own is None else own
        found = list(_ngram_hashes(words, self.shortest, self.longest))
        if not found:
            return own
        owners, hashes = (np.concatenate(column) for column in zip(*found, strict=True))
        real = np.array([word != _END_OF_SENTENCE for word in words])[owners]
        buckets = self.matrix.rows - self.word_count
        needed, slots = np.unique(hashes[real].astype(np.int64) % buckets, return_inverse=True)
        uses = csr_array((np.ones(len(slots)), (owners[real], slots)), (len(words), len(needed)))
        step = max(1, (1 << 20) // self.matrix.dim)
        with np.errstate(all="ignore"):
            total = own.astype(np.float64)
            for start in range(0, len(needed), step):
                rows = needed[start : start + step] + self.word_count
                total += uses[:, start : start + step] @ self._rows(rows)
            return total / np.maximum(1, own_count + uses.sum(axis=1))[:, None]

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        # Small reads rather than a memory map, which would end up holding the whole matrix.
        out = np.zeros((len(rows), self.matrix.dim), "<f4")
        offsets = (self.matrix.offset + rows * out[0].nbytes).tolist() if len(rows) else []
        with open(self.matrix.file.url, "rb", buffering=0) as file:
            for target, offset in zip(out, offsets, strict=True):
                file.seek(offset)
                file.readinto(target.data)
        return out


@dataclass(frozen=True)
class FastTextModel(ModelKind):
    name: str
    compose: _Compose
    is_supervised: bool

    title = "a fastText model"
    averages = "a word's vector is the mean of its n-grams' rows"

    @property
    def composes(self) -> bool:
        return self.compose.matrix.rows > self.compose.word_count and self.compose.longest > 0

    def composed(self, words: list[bytes]) -> dict[bytes, np.ndarray]:
        found: dict[bytes, np.ndarray] = {}
        for start in range(0, len(words) if self.composes else 0, _WORDS_AT_ONCE):
            some = words[start : start + _WORDS_AT_ONCE]
            vectors = self.compose.with_ngrams(some).astype(np.float32)
            if not np.isfinite(vectors).all():
                raise _damaged(self.name)
            found |= {word: row for word, row in zip(some, vectors, strict=True) if row.any()}
        return found

    def rewrite(self, dim: int, values: ValueType) -> Rewrite:
        if self.is_supervised:
            raise UsageError(
                f"{self.name} is a supervised model, whose classifier depends on its rows",
                "Leave out --to model to write its word vectors alone.",
            )
        matrix = self.compose.matrix
        file, size = matrix.file, matrix.file.size()
        header = file.read_range(matrix.end, _MATRIX.size).tobytes().ljust(_MATRIX.size, b"\xff")
        _, outputs, width = _MATRIX.unpack(header)
        if width != matrix.dim or matrix.end + _MATRIX.size + 4 * outputs * width != size:
            raise _damaged(self.name)
        if dim == matrix.dim:
            rest = Copied(file, matrix.end, size - matrix.end)
            return Rewrite({"": [Copied(file, 0, matrix.offset), matrix, rest]})
        after_dim = _DIM_AT + 4
        pieces: list[Piece] = [
            file.read_range(0, _DIM_AT).tobytes() + struct.pack("<i", dim),
            Copied(file, after_dim, matrix.offset - _MATRIX.size - after_dim),
            _MATRIX.pack(0, matrix.rows, dim),
            matrix,
            _MATRIX.pack(0, outputs, dim),
            Zeros(4 * outputs * dim),
        ]
        note = f"with {dim} dimensions, the output layer becomes zeros; only training reads it"
        return Rewrite({"": pieces}, warnings=[note])


def _entries(file: Location, name: object) -> Iterator[bytes]:
    with file.open() as stream:
        stream.seek(_SETTINGS.size)
        data, position = b"", 0
        while True:
            end = data.find(b"\0", position)
            if 0 <= end <= len(data) - _ENTRY_TAIL:
                yield data[position:end]
                position = end + _ENTRY_TAIL
                continue
            more = stream.read(1 << 20)
            if not more or len(data) - position > MAX_TOKEN_BYTES + _ENTRY_TAIL:
                raise _damaged(name)
            data, position = data[position:] + more, 0


def _damaged(name: object) -> InputError:
    return InputError(f"the fastText model {name} is truncated or damaged", CHECK_THE_FILE)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    if len(origin.head) < _SETTINGS.size or not origin.head.startswith(MAGIC):
        raise _damaged(origin)
    settings = _SETTINGS.unpack_from(origin.head)
    version, dim = settings[1:3]
    kind, buckets, shortest, longest = settings[9:13]
    entries, word_count, _, _, pruned = settings[15:]
    if version not in (11, 12):
        raise InputError(
            f"{origin} is a fastText model of version {version}, not 11 or 12", "Use its .vec file."
        )
    check_shape(origin, word_count, dim)
    if version == 11 and kind == _SUPERVISED:
        longest = 0  # as fastText does: these were trained without n-grams
    if entries < word_count or min(buckets, shortest, longest) < 0 or longest > 256:
        raise _damaged(origin)

    file = origin.as_file(spool, local=True)
    size = sum(len(word) + _ENTRY_TAIL for word in islice(_entries(file, origin), entries))
    offset = _SETTINGS.size + size
    tail = file.read_range(offset, _MATRIX.size).tobytes()
    if pruned >= 0 or tail[:1] == b"\x01":
        raise InputError(
            f"{origin} is a quantised fastText model (.ftz), whose vectors are only approximate",
            "Use the full .bin model or its .vec file.",
        )
    if len(tail) < _MATRIX.size or _MATRIX.unpack(tail) != (0, word_count + buckets, dim):
        raise _damaged(origin)
    matrix = RawMatrix(file, offset + _MATRIX.size, word_count + buckets, dim, "<f4")
    matrix.check(origin)
    words = Vocabulary(str(origin), word_count, lambda: islice(_entries(file, origin), word_count))
    compose = _Compose(matrix, word_count, shortest, longest)
    shape = (word_count, dim)
    reading = matrix_reading(str(origin), "fasttext", shape, compose, words, file, cheap=False)
    return replace(reading, model=FastTextModel(str(origin), compose, kind == _SUPERVISED))

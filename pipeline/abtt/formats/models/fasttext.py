"""fastText's .bin models, where a word's vector is the mean of its own row and its n-grams'."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from abtt.errors import InputError
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.formats.arrays.matrix import RawMatrix, matrix_reading
from abtt.formats.reading import Reading
from abtt.formats.side.vocabulary import Vocabulary
from abtt.options import Options
from abtt.table import word_arrays
from abtt.table.limits import CHECK_THE_FILE, MAX_TOKEN_BYTES, check_shape
from abtt.table.word_arrays import Words

MAGIC = struct.pack("<i", 793712314)
_SETTINGS = struct.Struct("<14id3i2q")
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
                result[rows] = self._with_ngrams(result[rows], words[rows].to_pylist())
        return result

    def _with_ngrams(self, own: np.ndarray, words: list[bytes]) -> np.ndarray:
        from scipy.sparse import csr_array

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
            return total / (1 + uses.sum(axis=1))[:, None]

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        # Small reads rather than a memory map, which would end up holding the whole matrix.
        out = np.zeros((len(rows), self.matrix.dim), "<f4")
        offsets = (self.matrix.offset + rows * out[0].nbytes).tolist() if len(rows) else []
        with open(self.matrix.file.url, "rb", buffering=0) as file:
            for target, offset in zip(out, offsets, strict=True):
                file.seek(offset)
                file.readinto(target.data)
        return out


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


def read(origin: Origin, options: Options, spool: Location) -> Reading:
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
    tail = file.read_range(offset, 17).tobytes()
    if pruned >= 0 or tail[:1] == b"\x01":
        raise InputError(
            f"{origin} is a quantised fastText model (.ftz), whose vectors are only approximate",
            "Use the full .bin model or its .vec file.",
        )
    if len(tail) < 17 or struct.unpack("<b2q", tail) != (0, word_count + buckets, dim):
        raise _damaged(origin)
    matrix = RawMatrix(file, offset + 17, word_count + buckets, dim, "<f4")
    matrix.check(origin)
    words = Vocabulary(str(origin), word_count, lambda: islice(_entries(file, origin), word_count))
    compose = _Compose(matrix, word_count, shortest, longest)
    shape = (word_count, dim)
    return matrix_reading(str(origin), "fasttext", shape, compose, words, file, cheap=False)

"""Numbered .npy files that make up one matrix."""

import re
from bisect import bisect_right
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.npy import doubting_integers, matrix_in
from abtt.formats.arrays.raw import RawMatrix
from abtt.formats.folders.part_file import PartFile
from abtt.formats.folders.parts import PartFiles
from abtt.formats.side.vocabulary import vocabulary_for
from abtt.storage.origin import Origin
from abtt.storage.together import together
from abtt.table.reading import Reading
from abtt.table.request import Request
from abtt.table.word_arrays import Words

_NUMBERED = re.compile(r"(.*?)([0-9]+)(-of-[0-9]+)?([^0-9/]*)")
_ONE_SERIES = "Choose one series of shards with a glob, such as 'emb_*.npy'."


def _joined(
    shards: list[RawMatrix], starts: list[int], address: tuple[int, ...], words: Words
) -> np.ndarray:
    row, stop, pieces = address[0], address[0] + len(words), []
    while row < stop:
        index = bisect_right(starts, row) - 1
        count = min(stop, starts[index + 1]) - row
        pieces.append(shards[index].read(row - starts[index], count))
        row += count
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _check_numbers(parts: PartFiles) -> None:
    """Rows go by their position, so a missing shard would give later rows the wrong words."""
    found = [match for file in parts.files if (match := _NUMBERED.fullmatch(file.name))]
    first, numbers = found[0], [int(match[2]) for match in found]
    for before, match in pairwise(found):
        if match.group(1, 3, 4) != first.group(1, 3, 4) or int(match[2]) == int(before[2]):
            raise InputError(
                f"{parts.source} holds {quoted(before[0])} and {quoted(match[0])}, "
                "which are not of one numbered series",
                _ONE_SERIES,
            )
    start = min(numbers[0], 1)
    count = max(len(numbers), int(first[3].removeprefix("-of-")) if first[3] else 0)
    if missing := sorted(set(range(start, start + count)) - set(numbers)):
        raise InputError(
            f"{parts.source} lacks the shard numbered {missing[0]}",
            "Copy it there, or number the shards from 0 with no gaps.",
        )


def _shard(file: PartFile) -> RawMatrix:
    origin = Origin(file.location)
    if not origin.is_plain:
        raise InputError(f"the shard {origin} is compressed", "Unpack it.")
    return matrix_in(origin, lambda: file.location)


def read(parts: PartFiles, request: Request) -> Reading:
    _check_numbers(parts)
    shards = together(_shard, parts.files, 1 if parts.source.is_local else 16)
    shards = [replace(shard, keeps_digits=request.keeps_digits) for shard in shards]
    first = shards[0]
    if odd := next((shard for shard in shards if shard.dim != first.dim), None):
        raise InputError(
            f"{odd.file} has {odd.dim:,} dimensions, and {first.file} has {first.dim:,}",
            "Keep one table in the folder.",
        )
    starts = [0, *accumulate(shard.rows for shard in shards)]
    vocabulary, shape = vocabulary_for(parts.source, request), (starts[-1], first.dim)
    joined = partial(_joined, shards, starts)
    reading = matrix_reading(str(parts.source), "npy", shape, joined, vocabulary, first.file)
    reading = doubting_integers(reading, [shard.dtype for shard in shards])
    counts = (shard.rows for shard in shards)
    return replace(reading, row_files=tuple(zip(parts.files, counts, strict=True)))

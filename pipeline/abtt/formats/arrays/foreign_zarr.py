"""Zarr arrays that other programs wrote, version 2 or 3."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from abtt.errors import AbttError, InputError, printable, quoted
from abtt.files.location import Location
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.npy import check_matrix
from abtt.formats.arrays.safetensors import pick_tensor
from abtt.formats.reading import Reading, ReadOptions
from abtt.formats.side.vocabulary import Vocabulary, read_json, tokens_of, vocabulary_for
from abtt.table.block import as_float32
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.word_arrays import Words

_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_WORDS_AT_ONCE = 1 << 16


def is_zarr(names: list[str]) -> bool:
    return bool(_MARKERS & set(names))


@contextmanager
def _damage_named(place: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (AbttError, ConnectionError, TimeoutError, PermissionError):
        raise
    except Exception as error:  # each codec raises its own kind
        detail = printable(str(error))[:200]
        raise InputError(f"{place} cannot be read as Zarr: {detail}", CHECK_THE_FILE) from None


def _refuse_pickles(location: Location) -> None:
    """numcodecs has a codec that unpickles each chunk."""
    for name in {"zarr.json", ".zarray"} & set(location.children()):
        metadata = read_json(location / name)
        if "pickle" in repr([metadata.get(key) for key in ("codecs", "filters", "compressor")]):
            raise InputError(
                f"{location} holds pickles, which could run code when loaded",
                "Save the vectors as a plain array of floats.",
            )


@dataclass(frozen=True)
class _Fetch:
    array: Any
    name: str

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        start, stop = address[0], address[0] + len(words)
        try:
            return as_float32(self.array[start:stop])
        except Exception:
            with _damage_named(f"{self.name}, rows {start + 1:,} to {stop:,},"):
                raise


def _coordinate(place: Location, array: Any) -> Vocabulary | None:
    """The words that xarray keeps beside an array, under the name of its first dimension."""
    import zarr

    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if not isinstance(names, list | tuple) or not names or names[0] not in place.parent.children():
        return None
    beside = place.parent / names[0]
    with _damage_named(str(beside)):
        _refuse_pickles(beside)
        words = zarr.open_array(beside.url, mode="r")
        if words.ndim != 1 or words.dtype.kind not in "USTiu":
            return None
        if words.nchunks_initialized < words.nchunks:
            raise InputError(f"{beside} is missing some of its chunks", CHECK_THE_FILE)

    def tokens() -> Iterator[bytes]:
        for start in range(0, words.shape[0], _WORDS_AT_ONCE):
            with _damage_named(str(beside)):
                found = np.asarray(words[start : start + _WORDS_AT_ONCE])
            yield from tokens_of(found)

    return Vocabulary(str(beside), words.shape[0], tokens)


def read(location: Location, options: ReadOptions) -> Reading:
    import zarr

    with _damage_named(str(location)):
        _refuse_pickles(location)
        node, place = zarr.open(location.url, mode="r"), location
        if isinstance(node, zarr.Group):
            members = node.members(max_depth=None)
            arrays = [key for key, m in members if isinstance(m, zarr.Array) and m.ndim == 2]
            place = location / pick_tensor(location, arrays, options.tensor)
            _refuse_pickles(place)
        array = zarr.open_array(place.url, mode="r")
        check_matrix(place, array.shape, array.dtype)
        if array.attrs.get("scale_factor", 1) != 1 or array.attrs.get("add_offset", 0):
            raise InputError(
                f"{place} holds its values packed, with a scale_factor or add_offset",
                "Open it with xarray, and save it again after drop_encoding().",
            )
        absent = array.nchunks - array.nchunks_initialized
    if emptied := [name for name, size in place.files().items() if not size]:
        raise InputError(f"the file {quoted(emptied[0])} of {place} is empty", CHECK_THE_FILE)
    if absent > 0 and not options.keep_zero_rows:
        raise InputError(
            f"{place} is missing {absent:,} of its chunks, which Zarr would read as its fill value",
            "If they are rows of zeros, which Zarr does not store, pass --keep-zero-rows. "
            "Otherwise copy the array again.",
        )
    vocabulary = None if options.vocab or place == location else _coordinate(place, array)
    vocabulary = vocabulary or vocabulary_for(location, options)
    fetch = _Fetch(array, str(place))
    rows, dim = array.shape
    reading = matrix_reading(str(place), "zarr", (rows, dim), fetch, vocabulary, place, cheap=False)
    chunks_across = math.ceil(array.shape[1] / array.chunks[1])
    decoded = math.prod(array.chunks) * array.dtype.itemsize * min(chunks_across, 10)
    return replace(reading, task_overhead=2 * decoded)

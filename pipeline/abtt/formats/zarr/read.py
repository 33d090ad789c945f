"""Zarr arrays that other programs wrote, version 2 or 3."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from abtt.errors import InputError, printable, quoted
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.npy import check_matrix, doubting_integers
from abtt.formats.arrays.safetensors import pick_tensor
from abtt.formats.side.vocabulary import Vocabulary, tokens_of, vocabulary_for
from abtt.storage.failures import comes_from_storage
from abtt.storage.location import Location
from abtt.table.block import as_float32
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.reading import Costs, Reading
from abtt.table.request import Request
from abtt.table.word_arrays import Words

_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_WORDS_AT_ONCE = 1 << 16


def is_zarr(names: list[str]) -> bool:
    return bool(_MARKERS & set(names))


def is_zarr_object(source: object) -> bool:
    zarr = sys.modules.get("zarr")
    return bool(zarr and isinstance(source, zarr.Array | zarr.Group | zarr.abc.store.Store))


@contextmanager
def damage_named(place: Location, where: str = "") -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # each codec raises its own kind
        if comes_from_storage(error) and not isinstance(error, FileNotFoundError):
            raise
        detail = printable(place.hide_secrets(error))[:200]
        if "'pickle'" in detail:  # Zarr does not open such an array of floats
            raise _holds_pickles(place) from None
        raise InputError(
            f"{place}{where} cannot be read as Zarr: {detail}", CHECK_THE_FILE
        ) from None


def _holds_pickles(place: Location) -> InputError:
    return InputError(
        f"{place} holds pickles, which could run code when loaded",
        "Save the vectors as a plain array of floats.",
    )


def _refuse_pickles(place: Location, array: Any) -> None:
    """numcodecs has a codec that unpickles each chunk."""
    metadata = array.metadata.to_dict()
    if "pickle" in repr([metadata.get(key) for key in ("codecs", "filters", "compressor")]):
        raise _holds_pickles(place)


def _fetch(
    array: Any, place: Location, keeps_digits: bool, address: tuple[int, ...], words: Words
) -> np.ndarray:
    start, stop = address[0], address[0] + len(words)
    try:
        values = array[start:stop]
    except Exception:
        with damage_named(place, f", rows {start + 1:,} to {stop:,},"):
            raise
    return as_float32(values, keeps_digits)


def _coordinate(place: Location, array: Any, group: Any) -> Vocabulary | None:
    """The words that xarray keeps beside an array, under the name of its first dimension."""
    from abtt.formats.zarr.objects import absent_chunks

    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if not isinstance(names, list | tuple) or not names or not names[0]:
        return None
    beside = place.parent / names[0]
    with damage_named(beside):
        words = group.get(names[0])
        if getattr(words, "ndim", 0) != 1 or words.dtype.kind not in "USTiu":
            return None
        _refuse_pickles(beside, words)
        if absent_chunks(words):
            raise InputError(f"{beside} is missing some of its chunks", CHECK_THE_FILE)

    def tokens() -> Iterator[bytes]:
        for start in range(0, words.shape[0], _WORDS_AT_ONCE):
            with damage_named(beside):
                found = np.asarray(words[start : start + _WORDS_AT_ONCE])
            yield from tokens_of(found)

    return Vocabulary(str(beside), words.shape[0], tokens)


def check_array(place: Location, array: Any) -> None:
    _refuse_pickles(place, array)
    check_matrix(place, array.shape, array.dtype)
    if array.attrs.get("scale_factor", 1) != 1 or array.attrs.get("add_offset", 0):
        raise InputError(
            f"{place} holds its values packed, with a scale_factor or add_offset",
            "Open it with xarray, and save it again after drop_encoding().",
        )


def find_array(location: Location, node: Any, request: Request) -> tuple[Location, Any, Vocabulary]:
    """The vectors in an array or a group: where they are, their array and their words."""
    import zarr

    place, array, vocabulary = location, node, None
    if isinstance(node, zarr.Group):
        members = node.members(max_depth=None)
        arrays = [key for key, m in members if isinstance(m, zarr.Array) and m.ndim == 2]
        name = pick_tensor(location, arrays, request.tensor)
        # Not through the group, whose consolidated metadata may be out of date.
        folder, _, leaf = name.rpartition("/")
        group = zarr.open_group(node.store_path / folder, mode="r", use_consolidated=False)
        place, array = location / name, group[leaf]
        vocabulary = None if request.vocab else _coordinate(place, array, group)
    check_array(place, array)
    return place, array, vocabulary or vocabulary_for(location, request)


def read(location: Location, request: Request) -> Reading:
    import zarr

    from abtt.formats.zarr.objects import RemoteStore, absent_chunks

    with damage_named(location):
        node = zarr.open(location.url if location.is_local else RemoteStore.at(location), mode="r")
        place, array, vocabulary = find_array(location, node, request)
        absent = absent_chunks(array)
    if emptied := [name for name, size in place.files().items() if not size]:
        raise InputError(f"the file {quoted(emptied[0])} of {place} is empty", CHECK_THE_FILE)
    if absent > 0 and not request.allows_missing_chunks:
        raise InputError(
            f"{place} is missing {absent:,} of its chunks, which Zarr would read as its fill value",
            "If they are rows of zeros, which Zarr does not store, pass --keep-zero-rows. "
            "Otherwise copy the array again.",
        )
    fetch = partial(_fetch, array, place, request.keeps_digits)
    rows, dim = array.shape
    reading = matrix_reading(str(place), "zarr", (rows, dim), fetch, vocabulary, place, cheap=False)
    chunks_across = math.ceil(array.shape[1] / array.chunks[1])
    decoded = math.prod(array.chunks) * array.dtype.itemsize * min(chunks_across, 10)
    return replace(
        doubting_integers(reading, [array.dtype]), costs=Costs(task_overhead=2 * decoded)
    )

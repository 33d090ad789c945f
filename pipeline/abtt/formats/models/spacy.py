"""A spaCy pipeline's folder. Its vectors are a .npy file, and a key is the hash of a word."""

import configparser
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from abtt.errors import InputError, UsageError, human_size, quoted
from abtt.formats.arrays import npy
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.numpy_headers import read_header
from abtt.formats.arrays.raw import GatheredRows, RawMatrix
from abtt.formats.models.kind import ModelKind, Rewrite, copy_of
from abtt.formats.models.spacy_keys import words_of_keys
from abtt.formats.side.vocabulary import Vocabulary, read_json
from abtt.maths.value_types import ValueType
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table import word_arrays
from abtt.table.limits import CHECK_THE_FILE, MAX_JSON_BYTES
from abtt.table.reading import Reading
from abtt.table.request import Request
from abtt.table.word_arrays import Words

_CONFIG, _META, _VECTORS = "config.cfg", "meta.json", "vocab/vectors"


def is_pipeline(names: list[str]) -> bool:
    """Or the installed package around one."""
    return _META in names and ("vocab" in names or "__init__.py" in names)


def _damaged(file: Location) -> InputError:
    return InputError(f"{file} is missing, damaged or not as spaCy 3 writes it", CHECK_THE_FILE)


def _json(file: Location, kind: type) -> Any:
    try:
        return msgspec.convert(read_json(file), kind)
    except (FileNotFoundError, msgspec.ValidationError):
        raise _damaged(file) from None


def _pipeline_in(folder: Location) -> Location:
    if "vocab" in (names := folder.children()):
        return folder
    meta = _json(folder / _META, dict)
    name = f"{meta.get('lang')}_{meta.get('name')}-{meta.get('version')}"
    if name not in names:
        raise InputError(f"{folder} holds no spaCy pipeline", "Give the folder with config.cfg.")
    return folder / name


def _matrix(folder: Location) -> RawMatrix:
    file, settings = folder / _VECTORS, folder / "vocab/vectors.cfg"
    if settings.exists() and _json(settings, dict).get("mode", "default") != "default":
        raise InputError(
            f"{folder} has floret vectors, whose rows are hash buckets and not words",
            "Give the .vec file that floret wrote.",
        )
    if not file.exists() or 0 in read_header(origin := Origin(file))[0]:
        raise InputError(
            f"the spaCy pipeline {folder} has no word vectors",
            "Give one that has, such as en_core_web_md.",
        )
    if not origin.is_plain:
        raise _damaged(file)
    return npy.matrix_in(origin, lambda: file)


def _keys_and_rows(file: Location, rows: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        if file.size() > MAX_JSON_BYTES:
            raise InputError(f"{file} is over the limit of {human_size(MAX_JSON_BYTES)}")
        found = msgspec.msgpack.decode(file.read_bytes(), type=dict[int, int])
        keys, picks = np.fromiter(found, np.uint64), np.fromiter(found.values(), np.int64)
    except (FileNotFoundError, msgspec.DecodeError, OverflowError):
        raise _damaged(file) from None
    if not found or picks.min() < 0 or picks.max() >= rows:
        raise _damaged(file)
    return keys, picks


def _components_that_read_vectors(file: Location) -> list[str]:
    """Directly, or by listening to a component that does."""
    config = configparser.ConfigParser(interpolation=None)
    try:
        config.read_string(file.read_bytes().decode())
    except (FileNotFoundError, UnicodeDecodeError, configparser.Error):
        raise _damaged(file) from None
    readers, upstream = [], {}
    for path, section in config.items():
        if not path.startswith("components."):
            continue
        name = path.split(".")[1]
        layer = section.get("@architectures", "") + section.get("@layers", "")
        switches = (section.get(k, "") for k in ("include_static_vectors", "pretrained_vectors"))
        if "StaticVectors" in layer or any(
            s.lower() not in ("", "false", "null") for s in switches
        ):
            readers.append(name)
        if "Tok2VecListener" in layer:
            upstream[name] = section.get("upstream", "*").strip('"')
    shared = [n for n in readers if config.get(f"components.{n}", "factory") == '"tok2vec"']
    listeners = [n for n, to in upstream.items() if to in shared or (to == "*" and shared)]
    return list(dict.fromkeys(readers + listeners))


@dataclass(frozen=True, eq=False)
class _Pipeline(ModelKind):
    folder: Location
    table: GatheredRows  # first each row that has a key, in order, then the further keys
    words: Words
    own_rows: int

    title = "a spaCy pipeline"

    def rewrite(self, dim: int, values: ValueType) -> Rewrite:
        new, matrix = copy_of(self.folder), self.table.matrix
        new.files[_VECTORS] = [npy.header(matrix.rows, dim, values), matrix]
        readers = ", ".join(map(quoted, _components_that_read_vectors(self.folder / _CONFIG)))
        if readers and dim != matrix.dim:
            raise UsageError(
                f"these components of {self.folder} need {matrix.dim} dimensions: {readers}",
                "Leave out --dim, or save the pipeline without them.",
            )
        if readers:
            new.warnings.append(
                f"these components were trained on the old vectors, so their output will change: "
                f"{readers}; train them again, or use the new pipeline for its vectors alone"
            )
        meta = _json(self.folder / _META, dict)
        if dim != matrix.dim and isinstance(meta.get("vectors"), dict):
            meta["vectors"]["width"] = dim
            new.files[_META] = [json.dumps(meta, indent=2).encode()]
        return new

    def row_names(self, words: Iterable[bytes]) -> dict[bytes, bytes]:
        picks, own = self.table.picks, self.own_rows
        further = own + word_arrays.rows_among(self.words[own:], word_arrays.from_list(list(words)))
        firsts = np.searchsorted(picks[:own], picks[further])
        pairs = zip(further.tolist(), firsts.tolist(), strict=True)
        return {self.words[key].as_py(): self.words[first].as_py() for key, first in pairs}


def read(location: Location, request: Request) -> Reading:
    folder = _pipeline_in(location)
    matrix = _matrix(folder)
    keys, picks = _keys_and_rows(folder / "vocab/key2row", matrix.rows)
    names, unknown = words_of_keys(keys, _json(folder / "vocab/strings.json", list[str]))
    # Of a row's keys, one in lower case comes first, since look-ups fall back on that.
    order = np.lexsort((np.array([name != name.lower() for name in names]), picks))
    is_first = np.diff(picks[order], prepend=-1) > 0
    order = np.concatenate([order[is_first], order[~is_first]])
    words = word_arrays.from_list([names[index] for index in order.tolist()])
    table, own_rows = GatheredRows(matrix, picks[order]), int(is_first.sum())
    note = f"{folder} has no word for {unknown:,} key(s), which are named <key-NUMBER>"
    vocabulary = Vocabulary(
        str(folder), len(words), lambda: (word.as_py() for word in words), (note,) * bool(unknown)
    )
    shape = (table.rows, table.dim)
    reading = matrix_reading(str(location), "spacy", shape, table, vocabulary, matrix.file)
    return replace(reading, model=_Pipeline(folder, table, words, own_rows), own_rows=own_rows)

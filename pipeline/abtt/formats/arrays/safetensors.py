"""safetensors: the length of a JSON header, the header, then the tensors' bytes."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.numpy_headers import words_among
from abtt.formats.arrays.raw import BFLOAT16, GatheredRows, RawMatrix
from abtt.formats.side.vocabulary import Vocabulary, vocabulary_for
from abtt.maths.value_types import FLOAT32, INT8, ValueType
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, MAX_JSON_BYTES
from abtt.table.reading import Reading
from abtt.table.request import Request

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": BFLOAT16}
_NOTES, _OUR_INT8 = "__metadata__", "abtt.int8"
_INTEGERS = {f"{k.upper()}{8 * n}": f"<{k}{n}" for k in "iu" for n in (1, 2, 4, 8)}
# What model families call their input token table, most telling first.
_TOKEN_TABLES = (
    r"(^|\.)shared\.weight$",
    r"(^|\.)(word_embeddings?|wte|embed_tokens|tok_embeddings|embed_in|token_embedding)\.weight$",
    r"(^|\.)embeddings?(\.weight)?$",
)


def pick_tensor(name: object, candidates: Iterable[str], wanted: str | None) -> str:
    names = sorted(candidates)
    if wanted is None and len(names) == 1:
        return names[0]
    for pattern in _TOKEN_TABLES if wanted is None else [re.escape(wanted).join("^$")]:
        if len(found := [n for n in names if re.search(pattern, n)]) == 1:
            return found[0]
        if found:
            break
    likely = found or [n for n in names if "emb" in n] or names
    listed = ", ".join(map(quoted, likely[:12])) + (", …" if len(likely) > 12 else "")
    problem = "has no evident token table" if wanted is None else f"has no tensor {quoted(wanted)}"
    raise InputError(
        f"{name} {problem}", f"Name a matrix with --tensor: {listed or 'it has none'}."
    )


class Tensors:
    """The header of one file."""

    def __init__(self, file: Location, name: object) -> None:
        self.file, self.name = file, name
        length = int.from_bytes(file.read_range(0, 8).tobytes(), "little")
        self._start = 8 + length
        try:
            if length > MAX_JSON_BYTES:
                raise ValueError
            entries = json.loads(file.read_range(8, length).tobytes())
            self._entries: dict[str, Any] = {
                key: (str(entry["dtype"]), list(entry["shape"]), list(entry["data_offsets"]))
                for key, entry in entries.items()
                if key != _NOTES
            }
            # A model's int8 means nothing without scales that are stored elsewhere.
            is_ours = _OUR_INT8 in (entries.get(_NOTES) or ())
            self._dtypes = _DTYPES | ({"I8": "i1"} if is_ours else {})
            for _, shape, span in self._entries.values():
                if len(span) != 2 or not all(type(n) is int and n >= 0 for n in shape + span):
                    raise ValueError
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise InputError(
                f"{name} has a truncated or damaged safetensors header", CHECK_THE_FILE
            ) from None

    def shapes(self) -> dict[str, list[int]]:
        return {key: shape for key, (_, shape, _) in self._entries.items()}

    def table(self, wanted: str | None) -> RawMatrix:
        matrices = (key for key, shape in self.shapes().items() if len(shape) == 2)
        return self.matrix(pick_tensor(self.name, matrices, wanted))

    def token_rows(self, wanted: str | None) -> RawMatrix | GatheredRows:
        """model2vec gives token t the vector embeddings[mapping[t]] × weights[t]."""
        matrix, shapes = self.table(wanted), self.shapes()
        extras = [shapes[key] for key in ("weights", "mapping") if key in shapes]
        if wanted or len(shapes.get("embeddings", ())) != 2 or not extras:
            return matrix
        picks = self._integers("mapping") if "mapping" in shapes else np.arange(matrix.rows)
        picks = picks.astype(np.int64)
        is_sound = len(picks) and picks.min() >= 0 and picks.max() < matrix.rows
        if not is_sound or any(shape != [len(picks)] for shape in extras):
            raise InputError(
                f"the weights or the mapping of {self.name} do not fit its embeddings",
                "If it is no model2vec model, pass --tensor embeddings to read the plain matrix.",
            )
        scales = self.matrix("weights").read(0, len(picks)).ravel() if "weights" in shapes else None
        return GatheredRows(matrix, picks, scales)

    def ids(self, rows: int) -> Vocabulary | None:
        """The tensor of integers that names the rows, chosen as in an .npz."""
        arrays = {
            key: (tuple(shape), np.dtype(_INTEGERS[code]))
            for key, (code, shape, _) in self._entries.items()
            if code in _INTEGERS and key != "mapping"
        }
        if not (key := words_among(arrays, {(rows,)})[0]):
            return None
        ids = self._integers(key)
        name = f"the tensor {quoted(key)} of {self.name}"
        return Vocabulary(name, len(ids), lambda: (b"%d" % each for each in ids))

    def _integers(self, key: str) -> np.ndarray:
        """None at all, if the tensor is not a whole one of integers."""
        code, shape, (start, stop) = self._entries[key]
        dtype = np.dtype(_INTEGERS.get(code, "u1"))
        is_whole = stop - start == math.prod(shape) * dtype.itemsize
        if code not in _INTEGERS or not is_whole or self._start + stop > self.file.size():
            return np.arange(0)
        return self.file.read_range(self._start + start, stop - start).view(dtype)

    def matrix(self, key: str) -> RawMatrix:
        """A tensor with its first axis as rows."""
        dtype, shape, (start, stop) = self._entries[key]
        label = f"the tensor {quoted(key)} of {self.name}"
        if dtype not in self._dtypes:
            raise InputError(
                f"{label} has type {quoted(dtype)}, so it is probably quantised",
                f"Use a copy of the model in {', '.join(_DTYPES)}.",
            )
        rows, dim = shape[0], math.prod(shape[1:])
        matrix = RawMatrix(self.file, self._start + start, rows, dim, self._dtypes[dtype])
        matrix.check(label)
        if matrix.end != self._start + stop:
            raise InputError(f"the header's shape and size for {label} disagree", CHECK_THE_FILE)
        return matrix


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    file = origin.as_file(spool)
    matrix = (tensors := Tensors(file, origin)).token_rows(request.tensor)
    if isinstance(matrix, RawMatrix):
        matrix = replace(matrix, keeps_digits=request.keeps_digits)
    vocabulary = vocabulary_for(origin.location, request)
    if vocabulary.size is None:
        vocabulary = tensors.ids(matrix.rows) or vocabulary
    shape = (matrix.rows, matrix.dim)
    reading = matrix_reading(str(origin), "safetensors", shape, matrix, vocabulary, file)
    # A lone tensor called embeddings may as well hold documents.
    names = [request.tensor] if request.tensor else tensors.shapes()
    are_tokens = any(re.search(each, name) for each in _TOKEN_TABLES[:2] for name in names)
    return replace(reading, holds_words=reading.holds_words or are_tokens)


def _header(tensors: dict[str, tuple[tuple[int, ...], ValueType]]) -> bytes:
    """For tensors of these shapes and types, stored in this order."""
    entries, offset = dict[str, Any](), 0
    for name, (shape, values) in tensors.items():
        span = [offset, offset := offset + values.row_bytes(math.prod(shape))]
        entries[name] = {"dtype": values.safetensors, "shape": shape, "data_offsets": span}
        if values == INT8:
            entries[_NOTES] = {_OUR_INT8: str(shape[-1])}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def header(rows: int, dim: int, values: ValueType, name: str = "vectors") -> bytes:
    return _header({name: ((rows, dim), values)})


def to_bytes(tensors: dict[str, np.ndarray]) -> bytes:
    """A whole file of float32 tensors."""
    head = _header({name: (array.shape, FLOAT32) for name, array in tensors.items()})
    return b"".join([head, *(array.astype("<f4").tobytes() for array in tensors.values())])

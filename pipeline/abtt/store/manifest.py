"""A store's manifest: what it holds, a hash for every part of it, and where it came from."""

import json
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError
from abtt.files.digest import digest
from abtt.files.location import Location
from abtt.formats.models.model import is_hub_model
from abtt.maths.value_types import VALUE_TYPES

FORMAT = "abtt-store"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"
VOCABULARY = "vocab.parquet"
TRANSFORM = "transform.npz"
METADATA = ("vectors/zarr.json", "zarr.json")
MOMENTS = {"uniform": "moments.npz", "rank": "moments-rank.npz"}
OWN_FILES = (MANIFEST, VOCABULARY, TRANSFORM, *MOMENTS.values())  # those that are not Zarr's
RESTORE = "Restore the store from a copy, or delete it and run the job that made it again."


def chunk_name(index: int) -> str:
    return f"vectors/c/{index}/0"


@dataclass(frozen=True)
class ChunkEntry:
    vectors: str  # hash of the chunk's file
    words: str  # hash of its words, packed
    word_bytes: int


@dataclass(frozen=True)
class Manifest:
    rows: int
    dim: int
    dtype: str
    chunk_rows: int
    chunks: list[ChunkEntry]
    files: dict[str, str]  # hash of every other file
    provenance: dict[str, Any]

    @property
    def chunk_file_size(self) -> int:
        return self.chunk_rows * VALUE_TYPES[self.dtype].row_bytes(self.dim) + 4

    def to_bytes(self) -> bytes:
        content = {"format": FORMAT, "format_version": FORMAT_VERSION, **vars(self)}
        content["chunks"] = list(map(vars, self.chunks))  # `asdict` would copy each value
        return json.dumps({**content, "checksum": _checksum(content)}, indent=1).encode() + b"\n"


def _checksum(content: dict[str, Any]) -> str:
    return digest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def is_store(location: Location) -> bool:
    """Whether this folder is, or was meant to be, one of our stores.

    A copy by xarray or rechunker has our attributes but only Zarr's files, and is not one.
    """
    # To list a hub model would need the network, although the model may be cached.
    if location.is_http or is_hub_model(location) or not location.is_dir():
        return False
    names = location.children()
    if set(OWN_FILES).isdisjoint(names):
        return False
    marked = (name for name in ("zarr.json", MANIFEST) if name in names)
    return any(
        FORMAT.encode() in (location / name).read_range(0, 4096).tobytes() for name in marked
    )


def manifest_bytes(store: Location) -> bytes | None:
    """None if there is no manifest, or only the mark that a run leaves as it replaces one."""
    try:
        data = (store / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if data.startswith(b"abtt is replacing") else data


def read_manifest(store: Location) -> Manifest:
    return parse_manifest(manifest_bytes(store), store)


def parse_manifest(data: bytes | None, store: Location) -> Manifest:
    if data is None:
        raise InputError(
            f"{store} has no {MANIFEST}, so it is incomplete or was never committed",
            "If a job is writing it, wait for that. If not, run the job that made it again.",
        )
    try:
        content = json.loads(data)
        if content["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{store} has format version {content['format_version']}, "
                "newer than this release reads",
                "Upgrade abtt.",
            )
        if content.pop("checksum") != _checksum(content):
            raise ValueError
        if content["dtype"] not in VALUE_TYPES:
            raise InputError(f"{store} holds a type that this release lacks", "Upgrade abtt.")
        chunks = [ChunkEntry(c["vectors"], c["words"], c["word_bytes"]) for c in content["chunks"]]
        shape = [content[key] for key in ("rows", "dim", "dtype", "chunk_rows")]
        return Manifest(*shape, chunks, content["files"], content["provenance"])  # type: ignore[call-arg]
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InputError(f"{store / MANIFEST} is damaged", RESTORE) from None

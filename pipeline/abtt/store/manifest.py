"""A store's manifest: what it holds, a hash for every part of it, and where it came from."""

import json
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError
from abtt.maths.value_types import VALUE_TYPES
from abtt.storage.digest import digest
from abtt.storage.location import Location
from abtt.store.versioned import JsonFormat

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


def _checksum(content: dict[str, Any]) -> str:
    return digest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


class _Checksummed(JsonFormat[Manifest]):
    def content_of(self, value: Manifest) -> dict[str, Any]:
        content = super().content_of(value)
        return content | {"checksum": _checksum(content)}

    def check(self, content: dict[str, Any]) -> None:
        if content.pop("checksum") != _checksum(content):
            raise ValueError


MANIFESTS = _Checksummed(FORMAT, FORMAT_VERSION, Manifest, RESTORE)


def is_store(location: Location) -> bool:
    """Whether this folder is, or was meant to be, one of our stores.

    A copy by xarray or rechunker has our attributes but only Zarr's files, and is not one.
    """
    if not location.is_dir():
        return False
    names = location.children()
    if set(OWN_FILES).isdisjoint(names):
        return False
    marked = (name for name in ("zarr.json", MANIFEST) if name in names)
    return any(
        FORMAT.encode() in (location / name).read_range(0, 4096).tobytes() for name in marked
    )


def parse_manifest(data: bytes | None, store: Location) -> Manifest:
    if data is None:
        raise InputError(
            f"{store} has no {MANIFEST}, so it is incomplete or was never committed",
            "If a job is writing it, wait for that. If not, run the job that made it again.",
        )
    if not (manifest := MANIFESTS.decode(data, store / MANIFEST)):
        raise InputError(f"{store / MANIFEST} is damaged", RESTORE)
    if manifest.dtype not in VALUE_TYPES:
        raise InputError(f"{store} holds a type that this release lacks", "Upgrade abtt.")
    return manifest

"""The JSON files that describe a result: its manifest, its receipt or the pointer to it."""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from abtt.errors import InputError
from abtt.storage.location import Location

T = TypeVar("T")
TOMBSTONE = b"abtt is deleting this file"  # how an object on S3 starts just before it goes


def refuse_newer(file: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{file} has format version {version}, newer than this release reads", "Upgrade abtt."
        )


def bytes_at(file: Location) -> bytes | None:
    """None if the file is absent, or is being deleted."""
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if data.startswith(TOMBSTONE) else data


@dataclass(frozen=True)
class JsonFormat(Generic[T]):
    name: str | None  # a receipt has none
    version: int
    kind: type[T]
    remedy: str  # for a damaged file

    def content_of(self, value: T) -> dict[str, Any]:
        named = {"format": self.name} if self.name else {}
        return named | {"format_version": self.version} | msgspec.to_builtins(value)

    def encode(self, value: T) -> bytes:
        return json.dumps(self.content_of(value), indent=1).encode() + b"\n"

    def check(self, content: dict[str, Any]) -> None:
        """Raise a ValueError for damage that the fields' types do not show."""

    def decode(self, data: bytes | None, file: Location) -> T | None:
        """None for no data, and for JSON of another format."""
        try:
            if data is None or (content := json.loads(data)).get("format") != self.name:
                return None
            refuse_newer(file, content["format_version"], self.version)
            self.check(content)
            return msgspec.convert(content, self.kind)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise InputError(f"{file} is damaged", self.remedy) from None

    def read(self, file: Location) -> T | None:
        return self.decode(bytes_at(file), file)

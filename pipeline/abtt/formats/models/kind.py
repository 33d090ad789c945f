"""What a model knows beyond its table: its other words, and how to write it with new rows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from abtt.errors import InputError
from abtt.formats.arrays.raw import GatheredRows, RawMatrix
from abtt.maths.value_types import FLOAT32, ValueType
from abtt.storage.location import Location


@dataclass(frozen=True)
class Copied:
    file: Location
    offset: int
    length: int


@dataclass(frozen=True)
class Zeros:
    length: int


# A matrix stands for its rows after the map, stored back to back.
Piece = bytes | Copied | Zeros | RawMatrix | GatheredRows


@dataclass(frozen=True)
class Rewrite:
    """The new model's files, by their paths in its folder. That of a lone file is empty."""

    files: dict[str, list[Piece]]
    folders: list[str] = field(default_factory=list)  # also those that are empty
    warnings: list[str] = field(default_factory=list)


class ModelKind(ABC):
    """A model whose table can change while the rest of it stays."""

    title: ClassVar[str]
    value_types: ClassVar[tuple[ValueType, ...]] = (FLOAT32,)
    # What the model averages rows into, if it does. Only an affine map commutes with that.
    averages: ClassVar[str] = ""

    @abstractmethod
    def rewrite(self, dim: int, values: ValueType) -> Rewrite:
        """The model with rows of this width and type, or an error if there can be none."""

    def row_names(self, words: Iterable[bytes]) -> dict[bytes, bytes]:
        """For those of the words that share a row with others, the row's first name."""
        return {}

    @property
    def is_float16(self) -> bool:
        return False

    @property
    def composes(self) -> bool:
        return False

    def composed(self, words: list[bytes]) -> dict[bytes, np.ndarray]:
        """The vectors that the model gives to words that have no row."""
        return {}

    def tokenized(self, sentences: list[str]) -> list[list[bytes]] | None:
        """The tokens whose rows it averages for each sentence, if it has a tokenizer."""
        return None


def copy_of(folder: Location) -> Rewrite:
    """Everything but hidden files and folders, which are those of Git or of a download."""
    files: dict[str, list[Piece]] = {
        name: [Copied(folder / name, 0, size)]
        for name, size in folder.files().items()
        if "/." not in f"/{name}"
    }
    folders = []
    for parent, inside, _ in os.walk(folder.url) if folder.is_local else ():
        inside[:] = [name for name in inside if not name.startswith(".")]
        for path in (Path(parent, name) for name in inside):
            if path.is_symlink():
                raise InputError(
                    f"{Location.parse(path)} is a link to a folder, which is not copied",
                    "Put the folder itself in its place.",
                )
            folders.append(path.relative_to(folder.url).as_posix())
    return Rewrite(files, folders)

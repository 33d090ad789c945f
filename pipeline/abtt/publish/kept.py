"""A result's transform, in a hidden folder beside it.

It is called transform.npz, which a query service can name. No step changes both that and the
result. So while one transform gives way to another, that name is absent, and both go by their ids.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from abtt.errors import AbttError, InputError
from abtt.maths.affine import AffineMap
from abtt.publish.workspace import Workspace
from abtt.storage.location import Location
from abtt.store.manifest import TRANSFORM
from abtt.store.npz import transform_from_bytes, transform_id, transform_to_bytes


def kept_folder(result: Location) -> Location:
    """It also holds what one incremental refit keeps for the next."""
    return result.parent / f".{result.name}.abtt-kept"


def transform_id_in(record: dict[str, Any] | None) -> str | None:
    return ((record or {}).get("transform") or {}).get("id")


def id_in(file: Location) -> str | None:
    with suppress(FileNotFoundError, InputError):
        return transform_id(transform_from_bytes(file.read_bytes(), file))
    return None


@dataclass(frozen=True)
class KeptTransforms:
    folder: Location

    @property
    def current(self) -> Location:
        return self.folder / TRANSFORM

    def files(self) -> list[Location]:
        names = self.folder.children() if self.folder.is_dir() else []
        return [self.folder / name for name in reversed(names) if name.endswith(".npz")]

    @contextmanager
    def changing_to(
        self, affine: AffineMap | None, workspace: Workspace, seen: Location
    ) -> Iterator[None]:
        """Around the commit. `seen` is the result's place as it was a moment ago."""
        storage, files = workspace.storage, KeptTransforms(kept_folder(seen)).files()
        old = id_in(self.current) if self.current in files else None
        new = transform_id(affine) if affine else None
        if old and old != new:
            storage.write(self.folder / f"{old}.npz", self.current.read_bytes())
            storage.delete([self.current])
        is_direct = old == new or not seen.exists()
        if affine:
            data = transform_to_bytes(affine)
            if old != new or self.current.read_bytes() != data:
                storage.write(self.current if is_direct else self.folder / f"{new}.npz", data)
        yield
        if files or (affine and not is_direct):
            self.settle(new, workspace)

    def settle(self, wanted: str | None, workspace: Workspace) -> None:
        """After the commit, or in the next run if that one was killed."""
        files, own = self.files(), self.folder / f"{wanted}.npz"
        if own in files and self.current not in files:
            workspace.storage.write(self.current, own.read_bytes())
        with suppress(OSError, AbttError):  # a transform that stays costs only its space
            workspace.storage.delete([file for file in files if file not in (own, self.current)])

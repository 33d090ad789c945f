"""A job's transform as a file. One that it saves is in place before the result that needs it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from abtt.errors import AbttError, DestinationExistsError, InputError, UsageError
from abtt.maths.affine import AffineMap
from abtt.publish.file import TransformDestination
from abtt.publish.workspace import Workspace
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.small import write_whole
from abtt.storage.tree import would_change
from abtt.store.npz import load_map, refuse_name_of_an_export, transform_id, transform_to_bytes


def map_at(file: Location) -> AffineMap | None:
    """None where there is no transform that can be read."""
    if file.exists():
        with suppress(InputError):
            return load_map(file)
    return None


def require_frozen(file: Location) -> None:
    """The first night of a scheduled job may find no transform."""
    with expected_failures(file, reading=True):
        if (file.is_local or file.is_s3) and not file.exists():
            raise InputError(
                f"the transform {file} was not found",
                "Check the path, or make it once with: abtt fit SOURCE TRANSFORM",
            )


@dataclass(frozen=True)
class SavedTransform:
    file: Location
    may_replace: bool

    @property
    def _replaced(self) -> Location:
        """Holds the earlier result's transform until the new result is committed."""
        return self.file.parent / f".{self.file.name}.previous"

    def refuse_harm_to(self, inputs: list[Location], dest: Location) -> None:
        refuse_name_of_an_export(self.file)
        if self.file.is_http or would_change(dest, self.file):
            raise UsageError(
                f"the transform cannot be saved at {self.file}", "Give a place outside DEST."
            )
        TransformDestination(self.file).refuse_harm_to(inputs)

    @property
    def earlier(self) -> list[Location]:
        return [self._replaced, self.file]

    def holds(self, wanted: str | None) -> bool:
        return (found := map_at(self.file)) is not None and transform_id(found) == wanted

    def refuse_unless_free(self, affine: AffineMap) -> None:
        if not self.may_replace and self.file.exists() and not self.holds(transform_id(affine)):
            raise DestinationExistsError(
                f"{self.file} exists and holds another transform",
                "Pass --overwrite to replace it, or --transform to use it.",
            )

    @contextmanager
    def saved(self, affine: AffineMap, workspace: Workspace) -> Iterator[None]:
        """Around the commit of the result."""

        sources = [self.file] if self.file.is_local and self.file.exists() else workspace.sources

        def write(file: Location, data: bytes) -> None:
            workspace.confirm_held()
            if file.is_s3 and workspace.root.is_s3:
                workspace.storage.write(file, data)
            else:
                write_whole(file, data, overwrite=True, sources=sources)

        # By content, since one id may go with another value type or another model's signature.
        data = transform_to_bytes(affine)
        if not (self.file.exists() and self.file.read_bytes() == data):
            if self.file.exists() and not self._replaced.exists():
                write(self._replaced, self.file.read_bytes())
            write(self.file, data)
        yield
        with suppress(OSError, AbttError):
            self._replaced.remove()

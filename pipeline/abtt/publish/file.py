"""A single file as a destination.

It gets a hidden receipt beside it, which counts only while the file's size and time are those that
it names.
"""

from dataclasses import dataclass
from typing import Any

from abtt.errors import DestinationExistsError, InputError, UsageError, keeps_work
from abtt.publish.destination import Change, Destination, Record, StagedResult
from abtt.publish.workspace import Workspace, current_receipt, receipt_of
from abtt.storage.location import Location
from abtt.storage.survey import surveyed
from abtt.store.npz import load_map
from abtt.store.versioned import JsonFormat


@dataclass(frozen=True)
class Receipt:
    files: list[list[Any]]
    record: Record


RECEIPTS = JsonFormat(None, 1, Receipt, "Delete it.")


def _identity(file: Location) -> list[Any]:
    if file.is_local:
        status = file.path.stat()
        return [status.st_size, status.st_mtime_ns]  # both survive a rename
    return list(file.fingerprint().values())


class FileDestination(Destination):
    def _read_record(self) -> Record | None:
        if not (receipt := RECEIPTS.read(current_receipt(self.location))):
            return None
        is_unchanged = receipt.files == list(map(_identity, self.files_at(self.location)))
        return receipt.record if is_unchanged else None

    def change(self, result: StagedResult) -> Change:
        """The old table goes first where there are sidecars: it must never meet new words."""
        main, *others = zip(self.files_at(result.staged), self.files_at(self.location), strict=True)
        removed = [self.location] if others and self.location.exists() else []
        return Change(removed, marks=[*others, main])

    def seal(self, result: StagedResult, at: Location, workspace: Workspace) -> None:
        files = list(map(_identity, self.files_at(surveyed(self.files_at(at)))))
        data = RECEIPTS.encode(Receipt(files, result.record))
        workspace.storage.write(receipt_of(self.location), data)


class TransformDestination(FileDestination):
    beside = None

    def kept_transforms(self) -> list[Location]:
        return [self.location]

    def place_of_transform(self, result: StagedResult) -> Location:
        return self.location

    def refuse_harm_to(self, inputs: list[Location]) -> None:
        """With several sources and the transform's name forgotten, the last one takes its place."""
        super().refuse_harm_to(inputs)
        if self.location.exists() and self.location.size():
            try:
                load_map(self.location)
            except (InputError, UsageError) as error:
                if keeps_work(error):  # it could not be read, which says nothing of what it is
                    raise
                raise DestinationExistsError(
                    f"{self.location} exists and is not a transform",
                    "The last argument names the transform to write. Choose another name.",
                ) from None

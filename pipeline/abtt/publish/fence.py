"""Changes to a remote destination that a stalled run cannot make once another has taken over.

Checking the lease is not enough, since a run can stall between the check and the request. So every
change is a copy from the run's own work, or the deletion of such a copy. A run that takes over
first deletes that work, and the stalled run's copies then fail on any server.
"""

import uuid
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

from abtt.errors import TemporaryError
from abtt.files import objects
from abtt.files.location import Location
from abtt.files.together import AT_ONCE, together

OWN_PREFIX = "run-"
TOMBSTONE = b"abtt is deleting this file"  # how an object starts just before it goes
# Runs a function on each item, in parallel.
Spread = Callable[[Callable[[Any], Any], list[Any]], Any]


def _copy(pair: tuple[Location, Location]) -> None:
    try:
        objects.copy(*pair)
    except FileNotFoundError:
        raise TemporaryError(
            f"the work file {pair[0]} was removed during the run", "Run the command again."
        ) from None


class Fence:
    def __init__(self, work: Location, confirm_held: Callable[[], None]) -> None:
        self._own = work / f"{OWN_PREFIX}{uuid.uuid4().hex}"
        self._confirm_held = confirm_held

    def copy(self, pairs: list[tuple[Location, Location]], spread: Spread | None = None) -> None:
        """From the job's folder, which a run of the same job shares: it writes the same bytes.

        They are made in the order given, unless they are spread.
        """
        if spread:
            self._confirm_held()
            groups = [pairs[start : start + AT_ONCE] for start in range(0, len(pairs), AT_ONCE)]
            spread(partial(together, _copy), groups)
        for pair in () if spread else pairs:
            self._confirm_held()
            _copy(pair)

    def _staged(self, data: bytes) -> Location:
        self._confirm_held()
        self._own.make_dir()
        (file := self._own / uuid.uuid4().hex).write_bytes(data)
        return file

    def write(self, target: Location, data: bytes) -> None:
        self.copy([(self._staged(data), target)])

    @cached_property
    def _tombstone(self) -> Location:
        # A run that may not delete must find that out before it has replaced anything.
        self._confirm_held()
        objects.require_deleting(self._own)
        return self._staged(TOMBSTONE + f" ({self._own.name})\n".encode())

    def delete(self, targets: Iterable[Location]) -> None:
        """A condition on the old ETag would not do: a later result may hold the very same bytes."""
        for target in targets:
            self.copy([(self._tombstone, target)])
            objects.delete_if(target, self._tombstone_version)

    @cached_property
    def _tombstone_version(self) -> str:
        return str(self._tombstone.fingerprint()["version"])

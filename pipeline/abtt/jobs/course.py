"""What is left for a run to do, given what its destination already holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from abtt.jobs.defaults import Holds
from abtt.jobs.incremental import EarlierResult, Update, open_update, unreported_changes
from abtt.jobs.saved_transform import map_at
from abtt.jobs.spec import Spec
from abtt.maths.affine import AffineMap
from abtt.publish.destination import Destination, Record
from abtt.publish.kept import transform_id_in
from abtt.sources.side_inputs import SideInputs
from abtt.storage.location import Location
from abtt.store.npz import transform_id


@dataclass(frozen=True)
class Course:
    dest: Destination
    overwrites: bool
    sources: Sequence[Any]  # in an update, only the parts to write
    side: SideInputs  # with the first fit, if an update keeps it
    fits: bool
    last_fit: (
        AffineMap | None
    )  # of the published result, if the job asks for a fit or updates a copy
    held_before: Holds | None
    update: Update | None

    @property
    def compared_with(self) -> AffineMap | None:
        """The transform that the rows to be written must agree with, if it is not fitted anew."""
        keeps_rows = self.update and self.update.kept
        return self.side.transform or (self.last_fit if keeps_rows else None)


def finished_record(spec: Spec, seen: Destination) -> Record | None:
    """If there is nothing left to do."""
    if not (record := _own_record(spec, seen)):
        return None
    if spec.saved and not spec.saved.holds(transform_id_in(record)):
        return None  # the job is done again, to get its transform back
    if "changes" in record:
        record = record | {"changes": unreported_changes(record, spec.workspace)}
    return record | {"status": "already-done", "dest": str(spec.dest.location)}


def choose_course(spec: Spec, seen: Destination, spool: Location) -> Course:
    """`seen` is the destination as it was before the work."""
    dest = spec.dest.following(seen)
    overwrites = spec.options.committing.overwrite or bool(_own_record(spec, seen))
    sources, side, fits = spec.sources, spec.side, spec.asks_for_fit
    earlier = EarlierResult(spec, dest) if spec.options.committing.incremental else None
    last_fit = _last_fit(spec, seen) if fits or (earlier and spec.copies) else None
    if earlier:
        overwrites |= earlier.continues
        if first_fit := earlier.first_fit(last_fit):
            side, fits = SideInputs(spec.options.but(transform=first_fit)), False
    seen.refuse_unless_free(overwrites, spec.workspace)
    update = None
    if earlier:
        update, source = open_update(earlier, side, fits, spool)
        sources = [source]
    return Course(dest, overwrites, sources, side, fits, last_fit, _held(spec, seen), update)


def _own_record(spec: Spec, seen: Destination) -> Record | None:
    """Of the published result, if this very job made it."""
    record = seen.record()
    if record is None or record.get("job") != spec.identity.key:
        return None
    if record.get("kept_first_fit") and not spec.options.committing.incremental:
        return None  # this job fits on all the rows
    return record


def _held(spec: Spec, seen: Destination) -> Holds | None:
    """What the last run found this source to hold, so that a nightly job cannot flip."""
    record = seen.record() or {}
    paths = [source["path"] for source in record.get("sources", ())]
    is_same = paths == [each.name for each in spec.inputs]
    return record.get("holds") if is_same else None


def _last_fit(spec: Spec, seen: Destination) -> AffineMap | None:
    """The transform of the published result. One that is left from an older result is not."""
    files = seen.kept_transforms() + (spec.saved.earlier if spec.saved else [])
    maps = list(filter(None, map(map_at, files)))
    used = transform_id_in(seen.record()) if maps else None
    return next((each for each in maps if used in (None, transform_id(each))), None)

"""An update of a data set: a filter on the source's parts, by what the earlier result holds."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from abtt.errors import AbttError, UsageError
from abtt.formats.folders.part_file import PartFile
from abtt.jobs.gates import statistics_against
from abtt.jobs.identity import Identity, key_of, versions
from abtt.jobs.session import Session
from abtt.maths.affine import AffineMap
from abtt.maths.maps import identity_map
from abtt.options import METHOD, flag_of
from abtt.publish.dataset import DatasetDestination, PartEntry
from abtt.publish.destination import Destination, Record, StagedResult
from abtt.publish.kept import kept_folder, transform_id_in
from abtt.publish.workspace import Workspace
from abtt.sources.files import FileInput
from abtt.sources.input import Input
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import Source
from abtt.storage.location import Location
from abtt.storage.tree import Tree
from abtt.store.npz import transform_id
from abtt.store.pointer import VERSION
from abtt.table.request import WHOLE_ROWS

_BATCHES = "batches.json"
# Kept moments may take this share of the data's size, or so many bytes if that is more.
_MOMENTS_SHARE, _MOMENTS_ALLOWANCE = 0.1, 32 << 20


def unreported_changes(record: Record, workspace: Workspace) -> dict[str, list[str]]:
    """Those of a run that was stopped after its commit, and so gave its record to nobody."""
    is_unreported = "changes" in record and workspace.was_publishing(record["job"])
    return record["changes"] if is_unreported else {"added": [], "removed": []}


class Update:
    def __init__(
        self,
        identity: Identity,
        side: SideInputs,
        dest: Destination,
        workspace: Workspace,
        fits: bool,
    ) -> None:
        self._identity, self._side, self._fits = identity, side, fits
        if not isinstance(source := identity.inputs[0], FileInput):
            raise UsageError(
                f"--incremental follows files, and {source.name} has none", "Leave it out."
            )
        self._input = source
        if not (parts := self._input.parts) or parts.format != "parquet":
            if Tree.of(place := self._input.location):
                # One with no table is refused as in any run.
                self._input.open(side.request(WHOLE_ROWS), place)
            raise UsageError(
                f"--incremental needs a source of Parquet parts, and {place} is not one",
                "Give a folder or a glob, or leave out --incremental.",
            )
        self._files = parts.files
        current = cast(DatasetDestination | None, dest.current())
        manifest = current.manifest() if current else None
        self._unreported = unreported_changes(manifest.record if manifest else {}, workspace)
        self._earlier = manifest.parts if manifest else {}
        self._record = manifest.record if manifest and self._goes_on(manifest.record) else None
        self._unchanged: dict[str, PartEntry] = {}
        found = current.found_parts() if current and self._record else {}
        for file in self._files:
            part = self._earlier.get(file.name)
            path = current.path_of(file.name, part) if current and part else ""
            is_whole = part and found.get(path) == (part.size, part.stamp)
            if part and is_whole and file.stamp and part.source == file.stamp:
                self._unchanged[file.name] = part

        self.kept = {} if fits else self._unchanged  # the output parts that stay as they are
        self._outdated: set[str] = set()  # unchanged, but of a schema that the result has no more
        self.cut: list[Any] = []  # what decides how the work is cut into tasks
        self._kept_folder = kept_folder(dest.location)
        self.moments_folder: Location | None = None
        # Where a row's weight depends on its place or its word, old moments are of no use.
        refits = fits and side.options.committing.refit
        if refits and side.weighting.is_plain and all(file.stamp for file in self._files):
            self.moments_folder = self._kept_folder / key_of(identity.recipe, versions())[:16]

    def _goes_on(self, record: Record) -> bool:
        """Whether that result was made with these settings, and with any frozen transform."""
        frozen, used = self._side.transform, transform_id_in(record)
        if self._side.options.fitting.method == "none" and not self._fits:
            frozen = identity_map(record["dimensions"])
        has_same_map = bool(used) if self._fits else used == (frozen and transform_id(frozen))
        return has_same_map and record.get("recipe") == self._identity.recipe

    @property
    def continues(self) -> bool:
        """Another table, given by mistake, must not replace the result. A moved one may go on."""
        if not self._record:
            return False
        before, now = self._record["sources"][0]["path"], str(self._input.location)
        return self.has_old_parts or VERSION.sub("", before) == VERSION.sub("", now)

    @property
    def has_old_parts(self) -> bool:
        return bool(self._unchanged)

    def keep_first_fit(self, first: AffineMap | None) -> AffineMap | None:
        """Go on with `first`, the earlier result's transform. None if this run is to fit."""
        options, settings = self._side.options, self._identity.settings
        if not (self._fits and self._record and self.continues) or options.committing.refit:
            return None
        before = self._record["settings"] | {"method": self._record["transform"]["method"]}
        now = settings | {"method": options.fitting.method or before["method"]}
        changed = [name for name in METHOD if now.get(name) != before.get(name)]
        if first and not changed:
            self._fits, self.kept = False, self._unchanged
            return first
        if options.committing.overwrite and changed:
            return None
        why = "its transform is gone"
        for name in changed[:1]:
            why = f"its {flag_of(name)} was {before.get(name, 'not given')}"
        raise UsageError(
            f"the result's first fit cannot be kept: {why}",
            "Give the options or the --transform of the first run. --refit fits again, and "
            "changes every vector.",
        )

    def _new_files(self) -> list[PartFile]:
        """With the old parts that tell the table's layout, so that it is that of a whole run."""
        old = {name: part for name, part in self._unchanged.items() if name not in self._outdated}
        read = {name: part.rows + part.dropped for name, part in old.items()}
        with_rows = [name for name in read if read[name]]
        with_vectors = [name for name in with_rows if read[name] > self._unchanged[name].nulls]
        with_results = [name for name in with_rows if self._unchanged[name].rows]
        telling = {*[*read][:1], *with_rows[:1], *with_vectors[:1], *with_results[:1]}
        first_of_schema = {old[name].own_schema: name for name in reversed(with_rows)}
        telling.update(first_of_schema.values())
        return [
            replace(file, rows_done=self._unchanged[file.name].rows) if file.name in read else file
            for file in self._files
            if file.name in telling or file.name not in read
        ]

    def selection(self) -> Input:
        """The source with the parts to write: all of them under a refit."""
        if self._fits:
            files = self._in_batches(self.moments_folder) if self.moments_folder else self._files
        else:
            files = self._new_files()
        self.cut = [(file.name, file.batch, file.rows_done) for file in files]
        return self._input.only(files)

    def finds_outdated(self, source: Source) -> bool:
        """Whether old parts must be written again, because the result's schema has changed."""
        if not (source.reading and (whole := source.reading.whole_rows)):
            return False
        kept = self.kept
        self.kept = {
            name: part
            for name, part in kept.items()
            if part.own_schema and part.given_schema == whole.given_id(part.own_schema)
        }
        self._outdated = kept.keys() - self.kept.keys()
        return bool(self._outdated)

    def _in_batches(self, folder: Location) -> list[PartFile]:
        """The batches whose moments were kept, and then a batch of the other parts."""
        batches: list[list[str]] = []
        with suppress(FileNotFoundError, json.JSONDecodeError):
            batches = json.loads((folder / _BATCHES).read_bytes())
        sizes = {file.name: file.size for file in self._files}
        each = 8 * self._record["dimensions"] ** 2 if self._record else 0
        if len(batches) * each > max(_MOMENTS_ALLOWANCE, _MOMENTS_SHARE * sum(sizes.values())):
            # Small batches are read once more, and become one.
            least = 1.5 * each / _MOMENTS_SHARE
            batches = [names for names in batches if sum(sizes.get(n, 0) for n in names) >= least]
        number = {name: index for index, names in enumerate(batches) for name in names}
        return [replace(file, batch=number.get(file.name, len(batches))) for file in self._files]

    def new_rows(self, session: Session, work: Location, last: AffineMap | None) -> list[Source]:
        """Under a refit, the parts that the gates look at: old rows would dilute a bad part."""
        if (
            not (self._unchanged and self._record)
            or self._record["dimensions"] != session.source.dim
        ):
            return session.sources
        source = self._input.only(self._new_files()).open(session.request, work)
        statistics, name = [], "new-parts"
        if last and last.dim == source.dim:
            statistics = statistics_against(last, session.request)
            name += f"-{transform_id(last)}"
        (work / name).make_dir()
        source.load(work / name, session.runner, statistics)
        return [source]

    def keep_for_the_next(self, source: Source) -> None:
        """After a refit: its batches. Moments that it did not use go."""
        folder, parts = self.moments_folder, source.ingested.reparsed if source.ingested else []
        with suppress(OSError, AbttError):  # the result is committed, and this only saves time
            for name in self._kept_folder.children() if self._fits else ():
                if not (name.endswith(".npz") or (folder and name == folder.name)):
                    (self._kept_folder / name).remove()
            if folder:
                batches = [list(names) for names, _ in groupby(each.part.files for each in parts)]
                (folder / _BATCHES).write_bytes(json.dumps(batches).encode())
                used, results = {each.part.key for each in parts}, folder / "source-0"
                for name in results.children():
                    if name.partition(".")[0] not in used:
                        (results / name).remove()

    def changes(self, dest: DatasetDestination, result: StagedResult) -> dict[str, list[str]]:
        """A part that is written again is both removed and added."""

        def paths(parts: dict[str, PartEntry]) -> set[str]:
            return {dest.path_of(name, part) for name, part in parts.items()}

        kept, before = paths(self.kept), self._unreported
        gone = paths(self._earlier).difference(kept, before["added"])
        return {
            "added": sorted(paths(dest.new_parts(result)) | kept.intersection(before["added"])),
            "removed": sorted(gone.union(before["removed"])),
        }

    def for_whole_result(self, record: Record, source: Source) -> Record:
        """The record of the parts that are written, with the kept ones counted in."""
        names, kept = {file.name for file in self._files}, self.kept.values()
        written = len(names) - len(kept)
        fitted = self.moments_folder and source.ingested
        unknown = dict.fromkeys(("drift", "angle_to_previous"))  # in a plan
        return (
            unknown
            | record
            | {
                "words": record["words"] + sum(part.rows for part in kept),
                "dropped_rows": record["dropped_rows"] + sum(part.dropped for part in kept),
                "null_vectors": record["null_vectors"] + sum(part.nulls for part in kept),
                "parts": {
                    "read": fitted.files_read if fitted else written,
                    "written": written,
                    "kept": len(kept),
                    "removed": len(self._earlier.keys() - names),
                },
            }
        )

"""An update of a data set: a filter on the source's parts, by what the earlier result holds."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, cast

from abtt.errors import AbttError, UsageError
from abtt.formats.folders.part_file import PartFile
from abtt.jobs import gates
from abtt.jobs.identity import key_of, versions
from abtt.jobs.opening import open_source
from abtt.jobs.session import Session
from abtt.jobs.spec import Spec
from abtt.maths.affine import AffineMap
from abtt.maths.maps import identity_map
from abtt.options import METHOD, flag_of
from abtt.publish.dataset import DatasetDestination, PartEntry
from abtt.publish.destination import Destination, Record, StagedResult
from abtt.publish.kept import kept_folder, transform_id_in
from abtt.publish.versions import VersionsDestination
from abtt.publish.workspace import Workspace
from abtt.sources.files import FileInput
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import Loaded, Source
from abtt.storage.location import Location
from abtt.storage.tree import Tree
from abtt.store.npz import transform_id
from abtt.store.pointer import VERSION
from abtt.table.request import WHOLE_ROWS

_BATCHES = "batches.json"
# Kept moments may take this share of the data's size, or so many bytes if that is more.
_MOMENTS_SHARE, MOMENTS_ALLOWANCE = 0.1, 32 << 20


def unreported_changes(record: Record, workspace: Workspace) -> dict[str, list[str]]:
    """Those of a run that was stopped after its commit, and so gave its record to nobody."""
    is_unreported = "changes" in record and workspace.was_publishing(record["job"])
    return record["changes"] if is_unreported else {"added": [], "removed": []}


class EarlierResult:
    """Which of the source's parts the destination already holds."""

    def __init__(self, spec: Spec, dest: Destination) -> None:
        if not isinstance(source := spec.inputs[0], FileInput):
            raise UsageError(
                f"--incremental follows files, and {source.name} has none", "Leave it out."
            )
        self.spec, self.input = spec, source
        if not (parts := self.input.parts) or parts.format != "parquet":
            if Tree.of(place := self.input.location):
                # One with no table is refused as in any run.
                self.input.open(spec.side.request(WHOLE_ROWS), place)
            raise UsageError(
                f"--incremental needs a source of Parquet parts, and {place} is not one",
                "Give a folder or a glob, or leave out --incremental.",
            )
        self.files = parts.files
        current = cast(DatasetDestination | None, dest.current())
        manifest = current.manifest() if current else None
        self.unreported = unreported_changes(manifest.record if manifest else {}, spec.workspace)
        self.parts = manifest.parts if manifest else {}
        self.record = manifest.record if manifest and self._goes_on(manifest.record) else None
        self.unchanged: dict[str, PartEntry] = {}
        found = current.found_parts() if current and self.record else {}
        for file in self.files:
            part = self.parts.get(file.name)
            path = current.path_of(file.name, part) if current and part else ""
            is_whole = part and found.get(path) == (part.size, part.stamp)
            if part and is_whole and file.stamp and part.source == file.stamp:
                self.unchanged[file.name] = part

    def _goes_on(self, record: Record) -> bool:
        """Whether that result was made with these settings, and with any frozen transform."""
        side, fits = self.spec.side, self.spec.asks_for_fit
        frozen, used = side.transform, transform_id_in(record)
        if side.options.fitting.method == "none" and not fits:
            frozen = identity_map(record["dimensions"])
        has_same_map = bool(used) if fits else used == (frozen and transform_id(frozen))
        return has_same_map and record.get("recipe") == self.spec.identity.recipe

    @property
    def continues(self) -> bool:
        """Another table, given by mistake, must not replace the result. A moved one may go on."""
        if not self.record:
            return False
        before, now = self.record["sources"][0]["path"], str(self.input.location)
        return bool(self.unchanged) or VERSION.sub("", before) == VERSION.sub("", now)

    def first_fit(self, first: AffineMap | None) -> AffineMap | None:
        """`first`, its transform, if that is to be kept. None if this run is to fit."""
        options, settings = self.spec.side.options, self.spec.identity.settings
        keeps_fit = self.spec.asks_for_fit and not options.committing.refit
        if not (keeps_fit and self.record and self.continues):
            return None
        before = self.record["settings"] | {"method": self.record["transform"]["method"]}
        now = settings | {"method": options.fitting.method or before["method"]}
        changed = [name for name in METHOD if now.get(name) != before.get(name)]
        if first and not changed:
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

    def new_files(self, outdated: frozenset[str] = frozenset()) -> list[PartFile]:
        """With the old parts that tell the table's layout, so that it is that of a whole run."""
        old = {name: part for name, part in self.unchanged.items() if name not in outdated}
        read = {name: part.rows + part.dropped for name, part in old.items()}
        with_rows = [name for name in read if read[name]]
        with_vectors = [name for name in with_rows if read[name] > self.unchanged[name].nulls]
        with_results = [name for name in with_rows if self.unchanged[name].rows]
        kinds = (list(read), with_rows, with_vectors, with_results)
        telling = {names[0] for names in kinds if names}
        first_of_schema = {old[name].own_schema: name for name in reversed(with_rows)}
        telling.update(first_of_schema.values())
        return [
            replace(file, rows_done=self.unchanged[file.name].rows) if file.name in read else file
            for file in self.files
            if file.name in telling or file.name not in read
        ]

    def in_batches(self, folder: Location) -> list[PartFile]:
        """The batches whose moments were kept, and then a batch of the other parts."""
        batches: list[list[str]] = []
        with suppress(FileNotFoundError, json.JSONDecodeError):
            batches = json.loads((folder / _BATCHES).read_bytes())
        sizes = {file.name: file.size for file in self.files}
        each = 8 * self.record["dimensions"] ** 2 if self.record else 0
        if len(batches) * each > max(MOMENTS_ALLOWANCE, _MOMENTS_SHARE * sum(sizes.values())):
            # Small batches are read once more, and become one.
            least = 1.5 * each / _MOMENTS_SHARE
            batches = [names for names in batches if sum(sizes.get(n, 0) for n in names) >= least]
        number = {name: index for index, names in enumerate(batches) for name in names}
        return [replace(file, batch=number.get(file.name, len(batches))) for file in self.files]


@dataclass(frozen=True)
class Update:
    """The parts that a run writes, and those that stay as they are."""

    earlier: EarlierResult
    fits: bool
    outdated: frozenset[str] = frozenset()  # unchanged, but of a schema that the result has no more

    @cached_property
    def kept(self) -> dict[str, PartEntry]:
        unchanged = {} if self.fits else self.earlier.unchanged
        return {name: part for name, part in unchanged.items() if name not in self.outdated}

    @cached_property
    def files(self) -> list[PartFile]:
        if not self.fits:
            return self.earlier.new_files(self.outdated)
        folder = self.moments_folder
        return self.earlier.in_batches(folder) if folder else self.earlier.files

    @property
    def cut(self) -> list[Any]:
        """What decides how the work is cut into tasks."""
        return [(file.name, file.batch, file.rows_done) for file in self.files]

    @cached_property
    def moments_folder(self) -> Location | None:
        """Where a row's weight depends on its place or its word, old moments are of no use."""
        spec = self.earlier.spec
        refits = self.fits and spec.options.committing.refit
        are_stamped = all(file.stamp for file in self.earlier.files)
        if not (refits and spec.side.weighting.is_plain and are_stamped):
            return None
        return kept_folder(spec.dest.location) / key_of(spec.identity.recipe, versions())[:16]

    def outdated_by(self, source: Source) -> frozenset[str]:
        """The old parts that must be written again, because the result's schema has changed."""
        if not (source.reading and (whole := source.reading.whole_rows)):
            return frozenset()
        return frozenset(
            name
            for name, part in self.kept.items()
            if not part.own_schema or part.given_schema != whole.given_id(part.own_schema)
        )

    def new_rows(self, session: Session, work: Location, last: AffineMap | None) -> list[Loaded]:
        """Under a refit, the parts that the gates look at: old rows would dilute a bad part."""
        earlier, record = self.earlier, self.earlier.record
        if not (earlier.unchanged and record) or record["dimensions"] != session.source.dim:
            return session.loaded
        request = session.opened.request
        source = earlier.input.only(earlier.new_files()).open(request, work)
        statistics, name = [], "new-parts"
        if last and last.dim == source.dim:
            statistics = gates.statistics_against(last, request, session.options.gates)
            name += f"-{transform_id(last)}"
        (work / name).make_dir()
        return [source.load(work / name, session.runner, statistics)]

    def keep_for_the_next(self, loaded: Loaded) -> None:
        """After a refit: its batches. Moments that it did not use go."""
        kept, folder = kept_folder(self.earlier.spec.dest.location), self.moments_folder
        parts = loaded.ingested.reparsed if loaded.ingested else []
        with suppress(OSError, AbttError):  # the result is committed, and this only saves time
            for name in kept.children() if self.fits else ():
                if not (name.endswith(".npz") or (folder and name == folder.name)):
                    (kept / name).remove()
            if folder:
                batches = [list(names) for names, _ in groupby(each.split.files for each in parts)]
                (folder / _BATCHES).write_bytes(json.dumps(batches).encode())
                used, results = {each.split.key for each in parts}, folder / "source-0"
                for name in results.children():
                    if name.partition(".")[0] not in used:
                        (results / name).remove()

    def changes(self, dest: Destination, result: StagedResult) -> dict[str, list[str]]:
        """A part that is written again is both removed and added."""
        own = dest.inner if isinstance(dest, VersionsDestination) else dest
        data_set = cast(DatasetDestination, own)

        def paths(parts: dict[str, PartEntry]) -> set[str]:
            return {data_set.path_of(name, part) for name, part in parts.items()}

        kept, before = paths(self.kept), self.earlier.unreported
        gone = paths(self.earlier.parts).difference(kept, before["added"])
        return {
            "added": sorted(paths(data_set.new_parts(result)) | kept.intersection(before["added"])),
            "removed": sorted(gone.union(before["removed"])),
        }

    def for_whole_result(self, record: Record, loaded: Sequence[Loaded]) -> Record:
        """The record of the parts that are written, with the kept ones counted in."""
        names, kept = {file.name for file in self.earlier.files}, self.kept.values()
        written = len(names) - len(kept)
        fitted = loaded[0].ingested if loaded and self.moments_folder else None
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
                    "removed": len(self.earlier.parts.keys() - names),
                },
            }
        )


def open_update(
    earlier: EarlierResult, side: SideInputs, fits: bool, spool: Location
) -> tuple[Update, Source]:
    """Only the new parts' headers tell the result's schema, which may outdate some old parts."""

    def source_of(update: Update) -> Source:
        return open_source(earlier.input.only(update.files), side, earlier.spec.needs, spool / "0")

    update = Update(earlier, fits)
    source = source_of(update)
    if outdated := update.outdated_by(source):
        update = Update(earlier, fits, outdated)
        source = source_of(update)
    return update, source

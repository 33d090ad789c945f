"""What an update of a data set can take over from the earlier result."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from abtt.errors import AbttError, InputError, UsageError, quoted
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.formats.detect import parts_at
from abtt.formats.npz import transform_id, transform_to_bytes
from abtt.formats.tabular.parquet import read_files
from abtt.formats.tabular.parquet_folder import PartFile
from abtt.formats.tabular.parquet_footer import read_footer
from abtt.job.identity import Identity
from abtt.job.record import key_of, versions
from abtt.job.session import Session, given_map
from abtt.job.source import Source, weighting_of
from abtt.maths.affine import AffineMap
from abtt.options import Options
from abtt.publish.commit import Destination, Record
from abtt.publish.dataset import PartEntry, kept_folder, manifest_of, parts_in
from abtt.publish.versions import without_version
from abtt.store.manifest import TRANSFORM

_BATCHES = "batches.json"
# Kept moments may take this share of the data's size, or so many bytes if that is more.
_MOMENTS_SHARE, _MOMENTS_ALLOWANCE = 0.1, 32 << 20


class Update:
    def __init__(self, identity: Identity, dest: Destination, options: Options, fits: bool) -> None:
        self._identity, self._options, self._fits = identity, options, fits
        self._place = place = identity.inputs[0]
        with expected_failures(place, reading=True):
            parts = parts_at(place)
        if not parts or parts.format != "parquet":
            raise UsageError(
                f"--incremental needs a source of Parquet parts, and {place} is not one",
                "Give a folder or a glob, or leave out --incremental.",
            )
        self._files, self._warnings = parts.files, parts.warnings
        current = dest.current()
        manifest = manifest_of(current.location) if current else None
        self._earlier = manifest.parts if manifest else {}
        self._record = manifest.record if manifest and self._goes_on(manifest.record) else None
        self._unchanged: dict[str, PartEntry] = {}
        found = parts_in(current.location) if current and self._record else {}
        for file in self._files:
            part = self._earlier.get(file.name)
            is_whole = part and found.get(file.name) == (part.size, part.stamp)
            if part and is_whole and file.stamp and part.source == file.stamp:
                self._unchanged[file.name] = part

        self.kept: dict[str, PartEntry] = {}  # the output parts that stay as they are
        self.cut: list[Any] = []  # what decides how the work is cut into tasks
        self._kept_folder = kept_folder(dest.location)
        self.moments_folder: Location | None = None
        # Where a row's weight depends on its place or its word, old moments are of no use.
        if fits and weighting_of(options).is_plain and all(file.stamp for file in self._files):
            self.moments_folder = self._kept_folder / key_of(identity.recipe, versions())[:16]

    def _goes_on(self, record: Record) -> bool:
        """Whether that result was made with these settings, and with any frozen transform."""
        frozen, used = given_map(self._options), (record.get("transform") or {}).get("id")
        has_same_map = bool(used) if self._fits else used == (frozen and transform_id(frozen))
        return has_same_map and record.get("recipe") == self._identity.recipe

    @property
    def continues(self) -> bool:
        """Another table, given by mistake, must not replace the result. A moved one may go on."""
        if not self._record:
            return False
        before, now = self._record["sources"][0]["path"], str(self._place)
        return self.has_old_parts or without_version(before) == without_version(now)

    @property
    def has_old_parts(self) -> bool:
        return bool(self._unchanged)

    def _source_of(self, files: list[PartFile]) -> Source:
        with expected_failures(self._place, reading=True):
            reading = read_files(str(self._place), files, self._options)
        before = self._record["sources"][0]["columns"]["vector"] if self._record else None
        if before and list(reading.vector_columns) != before and len(files) < len(self._files):
            raise InputError(
                f"the new parts of {self._place} have their vectors in "
                f"{quoted(reading.vector_columns[0])}, and the others in {quoted(before[0])}",
                "Keep one table in the folder.",
            )
        warnings = (*self._warnings, *reading.warnings)
        return Source(replace(reading, warnings=warnings), self._options, self._place)

    def _new_files(self) -> list[PartFile]:
        return [file for file in self._files if file.name not in self._unchanged]

    def _has_rows(self, files: list[PartFile]) -> bool:
        with expected_failures(self._place, reading=True):
            return any(read_footer(file).rows for file in files)

    def source(self) -> Source | None:
        """The parts to write, if there are any: all of them under a refit."""
        if self._fits:
            files = self._in_batches(self.moments_folder) if self.moments_folder else self._files
        else:
            if self._new_files() and self._unchanged and not self._has_rows(self._new_files()):
                # Empty parts alone tell no dimension, so one with rows is read with them.
                del self._unchanged[max(self._unchanged, key=lambda n: self._unchanged[n].rows)]
            self.kept, files = self._unchanged, self._new_files()
        self.cut = [(file.name, file.batch) for file in files]
        return self._source_of(files) if files else None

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
        files = [replace(file, batch=number.get(file.name, len(batches))) for file in self._files]
        return sorted(files, key=lambda file: file.batch or 0)

    def new_rows(self, session: Session, work: Location, last: AffineMap | None) -> list[Source]:
        """Under a refit, the parts that the gates look at: old rows would dilute a bad part."""
        if not self._unchanged:
            return session.sources
        if not self._has_rows(new := self._new_files()):
            return []
        source, profile, name = self._source_of(new), None, "new-parts"
        if last and last.dim == source.dim:
            profile, name = last.profile, f"{name}-{transform_id(last)}"
        source.load(work / name, session.runner, None, profile)
        return [source]

    def keep_for_the_next(self, source: Source, affine: AffineMap | None) -> None:
        """After a refit: its transform and its batches. Moments that it did not use go."""
        if not (self._fits and affine):
            return
        folder = self.moments_folder
        with suppress(OSError, AbttError):  # the result is committed, and this only saves time
            self._kept_folder.make_dir()
            (self._kept_folder / TRANSFORM).write_bytes(transform_to_bytes(affine))
            for name in set(self._kept_folder.children()) - {TRANSFORM, folder and folder.name}:
                (self._kept_folder / name).remove()
            if folder:
                batches = [list(names) for names, _ in groupby(p.files for p in source.parts)]
                (folder / _BATCHES).write_bytes(json.dumps(batches).encode())
                used, results = {part.key for part in source.parts}, folder / "source-0"
                for name in results.children():
                    if name.partition(".")[0] not in used:
                        (results / name).remove()

    def for_whole_result(self, record: Record, source: Source | None) -> Record:
        """The record of the parts that are written, with the kept ones counted in."""
        names, kept = {file.name for file in self._files}, self.kept.values()
        written = len(names) - len(kept)
        is_spared = source and source.parts and self.moments_folder
        return record | {
            "words": record["words"] + sum(part.rows for part in kept),
            "dropped_rows": record["dropped_rows"] + sum(part.dropped for part in kept),
            "null_vectors": record["null_vectors"] + sum(part.nulls for part in kept),
            "parts": {
                "read": source.files_read if source and is_spared else written,
                "written": written,
                "kept": len(kept),
                "removed": len(self._earlier.keys() - names),
            },
        }

    def record_with_no_new_parts(self) -> Record:
        assert self._record
        identity, earlier = self._identity, self._record
        stays = ("recipe", "dest", "dest_format", "dimensions", "output_dimensions")
        record = {key: earlier[key] for key in stays} | {
            "status": "planned",
            "command": identity.command,
            "job": identity.key,
            "sources": [
                earlier["sources"][0]
                | {"path": str(self._place), "fingerprint": identity.prints[0]}
            ],
            "settings": identity.settings,
            "versions": versions(),
            "plan": earlier["plan"] | {"chunks": 0, "disk_bytes": 0},
            **dict.fromkeys(("words", "dropped_rows", "null_vectors"), 0),
            **dict.fromkeys(("drift", "angle_to_previous")),
        }
        return self.for_whole_result(record, None)

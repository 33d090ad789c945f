"""Carries out one job: check, lock, read, fit, write, commit."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

from abtt.engine.monitor import Monitor
from abtt.engine.weights import Weighting
from abtt.errors import DeniedError, InputError, UsageError, redacted_url
from abtt.formats.sink import Output
from abtt.formats.sinks import table_sink, transform_sink
from abtt.jobs import cautions, gates
from abtt.jobs.columns import check_columns
from abtt.jobs.defaults import Holds
from abtt.jobs.identity import Identity, key_of, versions
from abtt.jobs.incremental import Update, unreported_changes
from abtt.jobs.record import fit_record, plan_record
from abtt.jobs.saved_transform import SavedTransform, map_at, require_frozen
from abtt.jobs.session import Session
from abtt.maths.affine import AffineMap
from abtt.maths.maps import identity_map
from abtt.maths.value_types import FLOAT32
from abtt.options import METHOD, Options
from abtt.publish.changes import Spread
from abtt.publish.commit import finish_publishing, publish
from abtt.publish.dataset import DatasetDestination
from abtt.publish.destination import Destination, Record, StagedResult
from abtt.publish.kept import transform_id_in
from abtt.publish.locks import Busy
from abtt.publish.versions import VersionsDestination
from abtt.publish.workspace import Scratch, Workspace
from abtt.sources.files import FileInput
from abtt.sources.input import Input, as_input
from abtt.sources.results import transform_file
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import OpenTable
from abtt.storage.disk import require_space
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.system import peak_memory
from abtt.store.npz import transform_id


class Job:
    """`command` is run, convert, fit or apply. Only fit takes more than one source.

    A table in memory has no identity, so its job cannot resume, and is never already done.
    """

    def __init__(
        self,
        command: str,
        sources: Sequence[Any],
        dest: str | os.PathLike[str],
        options: Options,
    ) -> None:
        self._started, self.monitor = time.monotonic(), Monitor()
        if isinstance(options.fitting.transform, str):
            require_frozen(named := Location.parse(options.fitting.transform))
            if (file := transform_file(named)) != named:
                options = options.but(transform=file.url)
        given = SideInputs(options)
        self._sink = (transform_sink if command == "fit" else table_sink)(dest, given.options)
        self._sources = list(map(as_input, sources))
        self._places = [source for source in self._sources if isinstance(source, Input)]
        self._files = [source for source in self._sources if isinstance(source, FileInput)]
        if self._files:
            self._sink = self._sink.for_source(self._files[0].location)
        if options.committing.incremental and not self._places:
            raise UsageError(
                "--incremental follows files, and this table is in memory", "Give a path."
            )
        self.options = options = replace(given.options, writing=self._sink.options)
        # With no use for the moments, the method none is as a transform that is already fitted.
        needs_fit = options.changed((*METHOD, "save_transform", "max_drift")) != {"method": "none"}
        self._copies = command == "run" and not needs_fit
        self._fits = command in ("run", "fit") and not (options.fitting.transform or self._copies)
        committing = options.committing
        self._dest = own = replace(self._sink.destination, in_place=committing.in_place)
        if count := committing.keep_versions:
            self._dest = VersionsDestination(own.location, inner=own, count=count)
        held = (source for source in self._sources if isinstance(source, OpenTable))
        self._read_from = [place for each in held for place in each._read_from]
        origins = [*(each.location for each in self._files), *self._read_from]
        self._workspace = Workspace(own.location, origins)
        self._identity = Identity(command, self._places, options)
        is_copy = command == "convert" and bool(self._places) and "dtype" not in self._sink.asked
        self._side = SideInputs(options.but(transform=given.transform))
        self._needs = replace(self._sink.needs, keeps_digits=is_copy)
        self._overwrites = committing.overwrite
        self._update: Update | None = None
        self._saved = None
        if options.fitting.save_transform:
            recurs = committing.overwrite or committing.incremental or bool(count)
            self._saved = SavedTransform(Location.parse(options.fitting.save_transform), recurs)

    def run(self) -> Record:
        dest, workspace = self._dest, self._workspace
        inputs = [
            each.location for each in self._identity.inputs if each.location
        ] + self._read_from
        with expected_failures(dest.location):
            (seen := dest.as_it_is_now()).refuse_harm_to(inputs)
            if self._saved:
                self._saved.refuse_harm_to(inputs, dest.location)
            if (finished := self._finished(seen)) is not None:
                if not self.options.committing.dry_run and workspace.root.exists():
                    with suppress(Busy), workspace.held():
                        finish_publishing(dest, workspace)
                return finished
            if self.options.committing.dry_run:
                with closing(Scratch(None)) as scratch:
                    return self._work(seen, scratch.spool)
            # Checked under the lock: what another run is halfway through publishing is no conflict.
            with workspace.held(resumable=bool(self._places)):
                if (finished := self._finished(seen := dest.as_it_is_now())) is not None:
                    finish_publishing(dest, workspace)
                    return finished
                try:
                    return self._work(seen, workspace.spool)
                except (OSError, DeniedError, InputError, UsageError):
                    self._identity.refuse_changed_inputs()  # then that is the true cause
                    raise

    def _finished(self, seen: Destination) -> Record | None:
        record = seen.record()
        if record is None or record.get("job") != self._identity.key:
            return None
        if record.get("kept_first_fit") and not self.options.committing.incremental:
            return None  # this job fits on all the rows
        if self._saved and not self._saved.holds(transform_id_in(record)):
            self._overwrites = True  # the job is done again, to get its transform back
            return None
        if "changes" in record:
            record = record | {"changes": unreported_changes(record, self._workspace)}
        return record | {"status": "already-done", "dest": str(self._dest.location)}

    def _work(self, seen: Destination, spool: Location) -> Record:
        """`seen` is the destination as it was before the work."""
        sources: Sequence[Any] = self._sources
        self._dest = self._dest.following(seen)
        last_fit = self._last_fit(seen) if self._fits else None
        if self.options.committing.incremental:
            self._update = Update(
                self._identity, self._side, self._dest, self._workspace, self._fits
            )
            self._overwrites |= self._update.continues
            if first_fit := self._update.keep_first_fit(last_fit):
                self._side = SideInputs(self.options.but(transform=first_fit))
                self._fits = False
            sources = [self._update.selection()]
        seen.refuse_unless_free(self._overwrites, self._workspace)
        opened = partial(
            Session,
            side=self._side,
            needs=self._needs,
            spool=spool,
            fits=self._fits,
            held_before=self._held(seen),
        )
        session = opened(sources)
        if self._update and self._update.finds_outdated(session.source):
            session = opened([self._update.selection()])
        if self._identity.command != "fit":
            check_columns(session.source, session.output_dim, self.options.writing, self.monitor)
        for warning in self._sink.check(session.source.reading, session.given, session.output_dim):
            self.monitor.warn(warning)
        cautions.warn_of_idle_options(self.options.fitting, self._sink.value_type, self.monitor)
        # A remote receipt would cost every fit a round trip. A store's manifest is already read.
        is_at_hand = any(each.store or each.location.is_local for each in self._files)
        if session.given:
            cautions.refuse_own_result(session.source, session.given)
        if is_at_hand and (self._fits or session.given):
            cautions.warn_of_processing_again(session.source, self.monitor)
        gates.require_profile(session.given, self.options.gates)
        keeps_moments = self._identity.command == "convert" and self._sink.keeps_moments
        weighting = session.weighting if self._fits else Weighting() if keeps_moments else None
        with session.planned(self.monitor, weighting is not None, copies=self._sink.held_copies):
            if self.options.committing.dry_run:
                return self._plan(session)
            work = self._load(session, weighting)
            record = self._plan(session)
            if session.given and not self.options.fitting.transform:
                record["kept_first_fit"] = True
            require_space(self._workspace.root, record["plan"]["disk_bytes"])
            is_copy = self._copies and self.options.writing.value_type is FLOAT32
            reference = last_fit if self._fits else session.given
            affine = self._checked_map(session, record, work, reference)
            table, folder = session.source.whole_table, self._dest.staging_folder(work)
            # A kept column that is not mapped stays as it is, so float64 keeps its digits.
            if affine and not (affine.changes_nothing and self.options.writing.keep_columns):
                table = table.mapped(affine)
            output = Output(
                table,
                folder,
                session.runner,
                session.moments if keeps_moments else None,
                session.source.reading,
            )
            result = StagedResult(
                folder / self._sink.output,
                record,
                self._sink.write(output),
                None if is_copy and not self.options.committing.keep_versions else affine,
                self._update.kept if self._update else {},
                bool(self._update and self._update.continues),
            )
            self._commit(result, affine, partial(session.runner.map, "publish"))
        if self._update:
            self._update.keep_for_the_next(session.source)
        return record | self._measures()

    def _plan(self, session: Session) -> Record:
        record = plan_record(self._identity, session, self._sink)
        return self._update.for_whole_result(record, session.source) if self._update else record

    def _load(self, session: Session, weighting: Weighting | None) -> Location:
        """Gives the job's folder, which is named by all that its saved work depends on."""
        identity, update, runner = self._identity, self._update, session.runner
        content = (identity.key, [each.links for each in identity.inputs], self._side.key)
        layout = (runner.plan.sizes.block_rows, runner.is_cluster, versions())
        shape = (self._sink.output, update.cut if update else None)
        work = self._workspace.folder_for(key_of(content, layout, shape))
        require_space(self._workspace.root, self._plan(session)["plan"]["disk_bytes"])
        statistics = gates.statistics_against(session.given, session.request)
        session.load((update and update.moments_folder) or work, weighting, statistics)
        return work

    def _held(self, seen: Destination) -> Holds | None:
        """What the last run found this source to hold, so that a nightly job cannot flip."""
        record = seen.record() or {}
        paths = [source["path"] for source in record.get("sources", ())]
        is_same = paths == [each.name for each in self._places]
        return record.get("holds") if is_same else None

    def _last_fit(self, seen: Destination) -> AffineMap | None:
        """The transform of the published result. One that is left from an older result is not."""
        files = seen.kept_transforms() + (self._saved.earlier if self._saved else [])
        maps = list(filter(None, map(map_at, files)))
        used = transform_id_in(seen.record()) if maps else None
        return next((each for each in maps if used in (None, transform_id(each))), None)

    def _checked_map(
        self, session: Session, record: Record, work: Location, reference: AffineMap | None
    ) -> AffineMap | None:
        """The map to write with, once the rows have passed the gates. Adds to the record."""
        options, affine, update = session.options, session.given, self._update
        new_rows = session.sources
        if update and self._fits:
            new_rows = update.new_rows(session, work, reference)
        gates.check_rows(record, options.gates)
        gates.check_dropped(new_rows, options.gates)
        if self._fits:
            moments = session.moments(session.weighting)
            with self.monitor.stage("fit"):
                record |= fit_record(moments, session.affine, options.fitting)
            affine = session.described_affine()
        elif self._copies:
            affine = replace(identity_map(session.source.dim), dtype=options.writing.dtype)
            record |= {"method": "none", "components": None, "lengths": None}
        record |= gates.compare_with_earlier_rows(session, new_rows, affine, reference)
        are_additions = bool(update and update.has_old_parts)
        gates.check_drift_of_files(session, new_rows, reference, are_additions)
        affine = affine and self._sink.fitting_map(affine, session.source.reading)
        if self._saved and affine:
            self._saved.refuse_unless_free(affine)
        return affine

    def _commit(self, result: StagedResult, affine: AffineMap | None, spread: Spread) -> None:
        record, workspace = result.record, self._workspace
        with self.monitor.stage("commit"):
            self._identity.refuse_changed_inputs()
            (seen := self._dest.as_it_is_now()).refuse_unless_free(self._overwrites, workspace)
            record |= {"status": "done", "finished_at": datetime.now(UTC).isoformat("T", "seconds")}
            record |= self._measures() | {"transform": self._named(affine) if affine else None}
            if self.options.committing.keep_versions:
                record["version"] = result.staged.parent.name
            if self._update:
                own = (
                    self._dest.inner if isinstance(self._dest, VersionsDestination) else self._dest
                )
                record["changes"] = self._update.changes(cast(DatasetDestination, own), result)
            with self._saved.saved(affine, workspace) if self._saved and affine else nullcontext():
                publish(self._dest, result, workspace, spread, seen)

    def _named(self, affine: AffineMap) -> dict[str, Any]:
        path = self.options.fitting.save_transform or self.options.fitting.transform
        shown = redacted_url(str(Location.parse(path))) if isinstance(path, str) else None
        return {"id": transform_id(affine), "method": affine.method, "path": shown}

    def _measures(self) -> dict[str, Any]:
        total = round(time.monotonic() - self._started, 3)
        return {
            "seconds": self.monitor.seconds | {"total": total},
            "tasks": self.monitor.tasks,
            "peak_memory_bytes": peak_memory(),
            "warnings": self.monitor.warnings,
        }

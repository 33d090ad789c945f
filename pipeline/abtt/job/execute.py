"""Carries out one job: check, lock, read, fit, write, commit."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from abtt.errors import DeniedError, InputError, UsageError, redacted_url
from abtt.files.disk import require_space
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.system import peak_memory
from abtt.formats.folders.pointer import newest
from abtt.formats.npz import transform_id, transform_to_bytes
from abtt.job import gates
from abtt.job.comparing import compare_with_earlier_rows
from abtt.job.embeddings import Embeddings
from abtt.job.fitting import summarise
from abtt.job.identity import Identity
from abtt.job.planning import plan_record, tell_of_columns
from abtt.job.record import key_of
from abtt.job.saved_transform import SavedTransform, map_at, require_frozen
from abtt.job.session import Session, given_map
from abtt.job.source import as_it_is_now
from abtt.maths.affine import AffineMap
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.passes.weights import Weighting
from abtt.publish.commit import Destination, Record
from abtt.publish.fence import Spread
from abtt.publish.locks import Busy
from abtt.publish.versions import VersionsDestination
from abtt.publish.workspace import Scratch, Workspace
from abtt.sinks.parquet_dataset import ParquetDataset
from abtt.sinks.registry import table_sink, transform_sink
from abtt.sinks.sink import Output, Seal
from abtt.store.manifest import TRANSFORM

if TYPE_CHECKING:
    from abtt.job.incremental import Update


class Job:
    """`command` is run, convert, fit or apply. Only fit takes more than one source.

    `Embeddings` have no identity that would outlast the process, so their job cannot resume.
    """

    def __init__(
        self,
        command: str,
        sources: Sequence[Location | Embeddings],
        dest: str | os.PathLike[str],
        options: Options,
    ) -> None:
        self._started, self.monitor = time.monotonic(), Monitor()
        self._sink = (transform_sink if command == "fit" else table_sink)(dest, options)
        self._sources = [
            newest(as_it_is_now(each)) if isinstance(each, Location) else each for each in sources
        ]
        self._places = [source for source in self._sources if isinstance(source, Location)]
        if self._places:
            self._sink = self._sink.for_source(self._places[0])
        self.options = options = self._sink.options
        if command == "fit" and self._sink.location.name.lower().endswith((".onnx", ".faiss")):
            self.monitor.warn(
                f"{self._sink.location} will be an .npz file, whatever its name; for the real "
                "format, fit to T.npz and then run abtt export T.npz OUT"
            )
        self._fits = command in ("run", "fit") and not options.transform
        self._dest = own = self._sink.destination
        if options.keep_versions:
            self._dest = VersionsDestination(own.location, inner=own, count=options.keep_versions)
        self._workspace = Workspace(own.location)
        if options.transform:
            require_frozen(Location.parse(options.transform))
        self._identity = Identity(command, self._places, options)
        self._overwrites = options.overwrite
        self._update: Update | None = None
        self._saved = None
        if options.save_transform:
            recurs = bool(options.overwrite or options.incremental or options.keep_versions)
            self._saved = SavedTransform(Location.parse(options.save_transform), recurs)

    def run(self) -> Record:
        dest, workspace = self._dest, self._workspace
        held = (source for source in self._sources if isinstance(source, Embeddings))
        inputs = self._identity.inputs + [place for each in held for place in each._read_from]
        with expected_failures(dest.location):
            (seen := dest.as_it_is_now()).refuse_harm_to(inputs)
            if self._saved:
                self._saved.refuse_harm_to(inputs, dest.location)
            if (finished := self._finished(seen)) is not None:
                if not self.options.dry_run and workspace.root.exists():
                    with suppress(Busy), workspace.held():
                        pass  # a run was killed between its commit and its tidying up
                return finished
            if self.options.dry_run:
                with closing(Scratch(None)) as scratch:
                    return self._work(seen, scratch.spool)
            # Checked under the lock: what another run is halfway through publishing is no conflict.
            with workspace.held(resumable=bool(self._places)):
                if (finished := self._finished(seen := dest.as_it_is_now())) is not None:
                    return finished
                try:
                    return self._work(seen, workspace.spool)
                except (OSError, DeniedError, InputError, UsageError):
                    self._identity.refuse_changed_inputs()  # then that is the true cause
                    raise

    def _finished(self, seen: Destination) -> Record | None:
        record = seen.record()
        if record is None or not self._identity.made(record):
            return None
        if self._saved and not self._saved.holds((record.get("transform") or {}).get("id")):
            self._overwrites = True  # the job is done again, to get its transform back
            return None
        return record | {"status": "already-done", "dest": str(self._dest.location)}

    def _work(self, seen: Destination, spool: Location) -> Record:
        """`seen` is the destination as it was before the work."""
        sources: Sequence[Any] = self._sources
        if self.options.incremental:
            from abtt.job.incremental import Update  # brings in Arrow's Parquet and kernels

            self._update = update = Update(self._identity, self._dest, self.options, self._fits)
            self._overwrites |= update.continues
            sources = [update.source()]
        seen.refuse_unless_free(self._overwrites, self._workspace)
        if self._update and sources == [None]:
            return self._only_remove(self._update)

        session = Session(sources, self.options, spool, self._fits)
        tell_of_columns(session.source, self.options, self.monitor)
        for warning in self._sink.check(session.source.reading, session.given, session.output_dim):
            self.monitor.warn(warning)
        gates.require_profile(session.given, self.options)
        keeps_moments = self._identity.command == "convert" and self._sink.keeps_moments
        weighting = session.weighting if self._fits else Weighting() if keeps_moments else None
        with session.planned(self.monitor, weighting is not None):
            if self.options.dry_run:
                return self._plan(session)
            work = self._load(session, weighting)
            record = self._plan(session)
            require_space(self._workspace.root, record["plan"]["disk_bytes"])
            affine = self._checked_map(session, record, work, seen)
            table = session.source.whole_table or session.table
            output = Output(
                table.mapped(affine) if affine else table,
                self._dest.staging_folder(work),
                session.runner,
                session.moments if keeps_moments else None,
                session.source.reading,
                self._update.kept if self._update else {},
            )
            spread = partial(session.runner.map, "publish")
            record = self._commit(output.folder, self._sink.write(output), record, affine, spread)
        if self._update:
            self._update.keep_for_the_next(session.source, affine)
        return record

    def _plan(self, session: Session) -> Record:
        record = plan_record(self._identity, session, self._sink)
        return self._update.for_whole_result(record, session.source) if self._update else record

    def _load(self, session: Session, weighting: Weighting | None) -> Location:
        """Gives the job's folder. Work is shared only by runs that cut it in the same way."""
        plan, update, runner = self._plan(session), self._update, session.runner
        layout = (runner.plan.sizes.block_rows, runner.is_cluster, plan["versions"])
        shape = (self._sink.output, update.cut if update else None)
        work = self._workspace.folder_for(key_of(self._identity.key, layout, shape))
        require_space(self._workspace.root, plan["plan"]["disk_bytes"])
        profile = session.given.profile if session.given else None
        session.load((update and update.moments_folder) or work, weighting, profile)
        return work

    def _checked_map(
        self, session: Session, record: Record, work: Location, seen: Destination
    ) -> AffineMap | None:
        """The map to write with, once the rows have passed the gates. Adds to the record."""
        options, affine, update = self.options, session.given, self._update
        reference = self._last_fit(seen) if self._fits else affine
        new_rows = session.sources
        if update and self._fits:
            new_rows = update.new_rows(session, work, reference)
        gates.check_rows(record, options)
        gates.check_dropped(new_rows, options)
        if self._fits:
            moments = session.moments(session.weighting)
            with self.monitor.stage("fit"):
                record |= summarise(moments, session.affine, options)
            is_kept = self._sink.keeps_transform or self._saved or update or options.keep_versions
            affine = session.described_affine() if is_kept else session.affine
        record |= compare_with_earlier_rows(session, new_rows, affine, reference)
        gates.check_drift(record["drift"], options)
        are_additions = bool(update and update.has_old_parts)
        gates.check_drift_of_files(new_rows, options.max_drift, are_additions, self.monitor)
        if self._saved and affine:
            self._saved.refuse_unless_free(affine)
        return affine

    def _last_fit(self, seen: Destination) -> AffineMap | None:
        return map_at(seen.kept_transform()) or (self._saved.previous() if self._saved else None)

    def _only_remove(self, update: "Update") -> Record:
        """An update with no part to read."""
        record = update.record_with_no_new_parts()
        if self.options.dry_run:
            return record
        gates.check_rows(record, self.options)
        assert isinstance(self._sink, ParquetDataset)
        folder = self._dest.staging_folder(self._workspace.folder_for(key_of(self._identity.key)))
        seal, affine = self._sink.finish(folder, update.kept), given_map(self.options)
        return self._commit(folder, seal, record, affine, lambda do, items: list(map(do, items)))

    def _commit(
        self,
        folder: Location,
        seal: Seal | None,
        record: Record,
        affine: AffineMap | None,
        spread: Spread,
    ) -> Record:
        options, workspace = self.options, self._workspace
        with self.monitor.stage("commit"):
            self._identity.refuse_changed_inputs()
            self._dest.as_it_is_now().refuse_unless_free(self._overwrites, workspace)
            record |= {"status": "done", "finished_at": datetime.now(UTC).isoformat("T", "seconds")}
            record |= self._measures() | {"transform": self._named(affine) if affine else None}
            if options.keep_versions:
                record["version"] = folder.name
                if affine:
                    (folder / TRANSFORM).write_bytes(transform_to_bytes(affine))
            if seal:
                seal(record)
            workspace.confirm_held()
            with self._saved.saved(affine, workspace) if self._saved and affine else nullcontext():
                self._dest.publish(folder / self._sink.output, workspace, record, spread)
        return record | self._measures()

    def _named(self, affine: AffineMap) -> dict[str, Any]:
        path = self.options.save_transform or self.options.transform
        shown = redacted_url(str(Location.parse(path))) if path else None
        return {"id": transform_id(affine), "method": affine.method, "path": shown}

    def _measures(self) -> dict[str, Any]:
        total = round(time.monotonic() - self._started, 3)
        return {
            "seconds": self.monitor.seconds | {"total": total},
            "tasks": self.monitor.tasks,
            "peak_memory_bytes": peak_memory(),
            "warnings": self.monitor.warnings,
        }

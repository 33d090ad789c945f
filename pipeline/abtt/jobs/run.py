"""Carries out one job. `Job._work` has its steps: open, plan, load, fit, write, commit."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from abtt.engine.monitor import Monitor
from abtt.engine.runner import Runner
from abtt.engine.strangers import ZeroPatterns
from abtt.engine.weights import Weighting
from abtt.errors import DeniedError, InputError, UsageError, redacted_url
from abtt.formats.sink import Output
from abtt.jobs import cautions, gates
from abtt.jobs.columns import check_columns
from abtt.jobs.course import Course, choose_course, finished_record
from abtt.jobs.identity import key_of, versions
from abtt.jobs.model_gate import check_model, refuse_two_models
from abtt.jobs.opening import Opened, open_sources, planned
from abtt.jobs.record import fit_record, plan_record
from abtt.jobs.session import Session, load
from abtt.jobs.spec import Spec
from abtt.maths.affine import AffineMap
from abtt.maths.maps import identity_map
from abtt.maths.value_types import FLOAT32
from abtt.options import Options
from abtt.publish.commit import finish_publishing, publish
from abtt.publish.destination import Destination, Record, StagedResult
from abtt.publish.locks import Busy
from abtt.publish.workspace import Scratch
from abtt.sources.source import Loaded
from abtt.storage.disk import require_space
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.system import peak_memory
from abtt.store.npz import transform_id


@dataclass(frozen=True)
class Fitted:
    """Rows that have passed the gates, and the map to write them with."""

    session: Session
    affine: AffineMap | None
    record: Record


class Job:
    """`command` is run, convert, fit or apply. Only fit takes more than one source.

    A table in memory has no identity, so its job cannot resume, and is never already done.
    """

    def __init__(
        self, command: str, sources: Sequence[Any], dest: str | os.PathLike[str], options: Options
    ) -> None:
        self._started, self._monitor = time.monotonic(), Monitor()
        self._spec = Spec(command, sources, dest, options)

    def run(self) -> Record:
        spec = self._spec
        dest, workspace = spec.dest, spec.workspace
        inputs = [each.location for each in spec.identity.inputs if each.location]
        inputs += spec.read_from
        with expected_failures(dest.location):
            seen = dest.as_it_is_now()
            seen.refuse_harm_to(inputs)
            if spec.saved:
                spec.saved.refuse_harm_to(inputs, dest.location)
            if finished := finished_record(spec, seen):
                if not spec.options.committing.dry_run and workspace.root.exists():
                    with suppress(Busy), workspace.held():
                        finish_publishing(dest, workspace)
                return finished
            if spec.options.committing.dry_run:
                with closing(Scratch(None)) as scratch:
                    return self._work(seen, scratch.spool)
            # Checked under the lock: what another run is halfway through publishing is no conflict.
            with workspace.held(resumable=bool(spec.inputs)):
                seen = dest.as_it_is_now()
                if finished := finished_record(spec, seen):
                    finish_publishing(dest, workspace)
                    return finished
                try:
                    return self._work(seen, workspace.spool)
                except (OSError, DeniedError, InputError, UsageError):
                    spec.identity.refuse_changed_inputs()  # then that is the true cause
                    raise

    def _work(self, seen: Destination, spool: Location) -> Record:
        course = choose_course(self._spec, seen, spool)
        opened = self._open(course, spool)
        takes_moments = self._weighting(course) is not None
        with planned(opened, self._monitor, takes_moments, self._spec.sink.held_copies) as runner:
            if self._spec.options.committing.dry_run:
                return self._record(course, opened, runner)
            work = self._work_folder(course, runner)
            session = self._load(course, opened, runner, work)
            fitted = self._fit(course, session, work)
            written = self._write(course, fitted, work)
            committed = self._commit(course, written, fitted.affine, runner)
        if course.update:
            course.update.keep_for_the_next(session.loaded[0])
        return committed | self._measures()

    def _open(self, course: Course, spool: Location) -> Opened:
        """Refuses what the headers already rule out."""
        spec, monitor, given = self._spec, self._monitor, course.side.transform
        opened = open_sources(
            course.sources,
            course.side,
            spec.needs,
            spool,
            course.fits,
            held_before=course.held_before,
        )
        if spec.command != "fit":
            check_columns(opened.source, opened.output_dim, spec.options.writing, monitor)
        for warning in spec.sink.check(opened.source.reading, given, opened.output_dim):
            monitor.warn(warning)
        cautions.warn_of_idle_options(spec.options.fitting, spec.sink.value_type, monitor)
        if given:
            cautions.refuse_own_result(opened.source, given)
        # A remote receipt would cost every fit a round trip. A store's manifest is already read.
        is_at_hand = any(each.store or each.location.is_local for each in spec.files)
        if is_at_hand and (course.fits or given):
            cautions.warn_of_processing_again(opened.source, monitor)
        gates.require_profile(given, spec.options.gates)
        return opened

    def _load(self, course: Course, opened: Opened, runner: Runner, work: Location) -> Session:
        estimate = self._record(course, opened, runner)
        require_space(self._spec.workspace.root, estimate["plan"]["disk_bytes"])
        limits = self._spec.options.gates
        statistics = gates.statistics_against(course.compared_with, opened.request, limits)
        if limits.model_check and (course.fits or (course.update and self._spec.copies)):
            statistics.append(ZeroPatterns())
        kept_folder = course.update and course.update.moments_folder
        return load(opened, runner, kept_folder or work, self._weighting(course), statistics)

    def _fit(self, course: Course, session: Session, work: Location) -> Fitted:
        spec, options, update = self._spec, session.options, course.update
        record = self._record(course, session.opened, session.runner, session.loaded)
        if session.given and not spec.options.fitting.transform:
            record["kept_first_fit"] = True
        require_space(spec.workspace.root, record["plan"]["disk_bytes"])

        earlier = course.last_fit if course.fits else session.given
        new_rows = session.loaded
        if update and course.fits:
            new_rows = update.new_rows(session, work, earlier)
        gates.check_rows(record, options.gates)
        gates.check_dropped(new_rows, options.gates)

        affine = session.given
        if course.fits:
            moments = session.moments(session.weighting)
            with self._monitor.stage("fit"):
                record |= fit_record(moments, session.affine, options.fitting)
            affine = session.described(session.affine)
        elif spec.copies:
            affine = replace(identity_map(session.source.dim), dtype=options.writing.dtype)
            record |= {"method": "none", "components": None, "lengths": None}
            if update and options.gates.model_check:  # later nights are checked against it
                kept = course.compared_with and course.compared_with.signature
                affine = replace(affine, signature=kept or session.signature)

        are_additions = bool(update and update.earlier.unchanged)
        if affine:
            record["model_check"] = self._check_model(course, session, new_rows, are_additions)
        record |= gates.compare_with_earlier_rows(session, new_rows, affine, earlier)
        gates.check_drift_of_files(session, new_rows, earlier, are_additions)
        affine = affine and spec.sink.fitting_map(affine, session.source.reading)
        if spec.saved and affine:
            spec.saved.refuse_unless_free(affine)
        return Fitted(session, affine, record)

    def _check_model(
        self, course: Course, session: Session, new_rows: list[Loaded], are_additions: bool
    ) -> str:
        spec = self._spec
        if not spec.options.gates.model_check:
            return "off"
        # A fit that keeps none of the old rows may be a change of model on purpose.
        earlier = session.given or (course.last_fit if are_additions else None)
        signature = earlier.signature if earlier and earlier.dim == session.source.dim else None
        spool = spec.workspace.spool / "keys"
        extent = check_model(session, new_rows, signature, spec.inputs, spool)
        refuse_two_models(session)
        return extent

    def _write(self, course: Course, fitted: Fitted, work: Location) -> StagedResult:
        sink, options, update = self._spec.sink, self._spec.options, course.update
        session, affine = fitted.session, fitted.affine
        table, folder = session.loaded[0].whole_table, course.dest.staging_folder(work)
        if sink.value_type.has_mean_part:
            table = table.mapped((affine or identity_map(table.dim)).for_type(sink.value_type))
        # A kept column that is not mapped stays as it is, so float64 keeps its digits.
        elif affine and not (affine.changes_nothing and options.writing.keep_columns):
            table = table.mapped(affine)
        moments = session.moments if self._keeps_moments else None
        output = Output(table, folder, session.runner, moments, session.source.reading)
        is_copy = self._spec.copies and options.writing.value_type is FLOAT32
        is_copy &= not (affine and affine.signature)
        return StagedResult(
            folder / sink.output,
            fitted.record,
            sink.write(output),
            None if is_copy and not options.committing.keep_versions else affine,
            update.kept if update else {},
            bool(update and update.earlier.continues),
        )

    def _commit(
        self, course: Course, written: StagedResult, affine: AffineMap | None, runner: Runner
    ) -> Record:
        spec, record = self._spec, written.record
        workspace = spec.workspace
        with self._monitor.stage("commit"):
            spec.identity.refuse_changed_inputs()
            seen = course.dest.as_it_is_now()
            seen.refuse_unless_free(course.overwrites, workspace)
            record |= {"status": "done", "finished_at": datetime.now(UTC).isoformat("T", "seconds")}
            record |= self._measures()
            record["transform"] = self._named(affine) if affine else None
            if spec.options.committing.keep_versions:
                record["version"] = written.staged.parent.name
            if course.update:
                record["changes"] = course.update.changes(course.dest, written)
            with spec.saved.saved(affine, workspace) if spec.saved and affine else nullcontext():
                publish(course.dest, written, workspace, partial(runner.map, "publish"), seen)
        return record

    @property
    def _keeps_moments(self) -> bool:
        return self._spec.command == "convert" and self._spec.sink.keeps_moments

    def _weighting(self, course: Course) -> Weighting | None:
        """Of the moments that will be asked for first."""
        if course.fits:
            return course.side.weighting
        return Weighting() if self._keeps_moments else None

    def _work_folder(self, course: Course, runner: Runner) -> Location:
        """It is named by all that its saved work depends on."""
        spec, identity = self._spec, self._spec.identity
        content = (identity.key, [each.links for each in identity.inputs], course.side.key)
        layout = (runner.plan.sizes.block_rows, runner.is_cluster, versions())
        shape = (spec.sink.output, course.update.cut if course.update else None)
        return spec.workspace.folder_for(key_of(content, layout, shape))

    def _record(
        self, course: Course, opened: Opened, runner: Runner, loaded: Sequence[Loaded] = ()
    ) -> Record:
        record = plan_record(self._spec, opened, runner, loaded)
        return course.update.for_whole_result(record, loaded) if course.update else record

    def _named(self, affine: AffineMap) -> dict[str, Any]:
        fitting = self._spec.options.fitting
        path = fitting.save_transform or fitting.transform
        shown = redacted_url(str(Location.parse(path))) if isinstance(path, str) else None
        return {"id": transform_id(affine), "method": affine.method, "path": shown}

    def _measures(self) -> dict[str, Any]:
        total = round(time.monotonic() - self._started, 3)
        return {
            "seconds": self._monitor.seconds | {"total": total},
            "tasks": self._monitor.tasks,
            "peak_memory_bytes": peak_memory(),
            "warnings": self._monitor.warnings,
        }

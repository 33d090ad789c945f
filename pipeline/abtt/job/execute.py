"""Carries out one job: check, lock, read, fit, write, commit."""

import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from abtt.errors import DeniedError, InputError, UsageError, quoted, redacted_url
from abtt.files.disk import free_space, require_space
from abtt.files.failures import changed, expected_failures
from abtt.files.location import Location
from abtt.formats.models.model import is_hub_model
from abtt.job.embeddings import Embeddings
from abtt.job.fitting import summarise
from abtt.job.record import job_key, key_of, peak_memory, versions
from abtt.job.session import Session
from abtt.job.source import Source, fingerprint, has_changed
from abtt.options import RESULT_SETTINGS, SIDE_INPUTS, Options
from abtt.passes.monitor import Monitor
from abtt.passes.weights import Weighting
from abtt.sinks.registry import table_sink, transform_sink
from abtt.sinks.sink import OUTPUT, Output
from abtt.store.commit import Record
from abtt.store.locks import Busy
from abtt.store.workspace import Scratch, Workspace


def _columns_of(source: Source) -> dict[str, Any]:
    if not (reading := source.reading) or not reading.vector_columns:
        return {}
    vector, left_out = list(reading.vector_columns), list(reading.left_out)
    return {"columns": {"word": reading.word_column, "vector": vector, "left_out": left_out}}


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
        self._started = time.monotonic()
        self.command, self.monitor = command, Monitor()
        self._sources = sources
        self._places = [source for source in sources if isinstance(source, Location)]
        self._fits = command in ("run", "fit")
        choose = transform_sink if command == "fit" else table_sink
        self._sink = choose(dest, options)
        self.options = options = self._sink.options
        self._dest, self._workspace = (
            self._sink.destination,
            Workspace(self._sink.destination.location),
        )
        side = [Location.parse(path) for key in SIDE_INPUTS if (path := getattr(options, key))]
        self._inputs = self._places + side
        self._prints = [fingerprint(place) for place in self._inputs]
        self._settings = options.changed(RESULT_SETTINGS)
        # Side inputs count by their content, and by their role, not by their path.
        self._identity = {key: key in SIDE_INPUTS or value for key, value in self._settings.items()}
        self._key = job_key(command, self._prints if self._places else [], self._identity)

    def run(self) -> Record:
        dest, workspace = self._dest, self._workspace
        behind = [
            p for held in self._sources if isinstance(held, Embeddings) for p in held._read_from
        ]
        with expected_failures(dest.location):
            dest.refuse_harm_to(self._inputs + behind)
            if (finished := self._finished()) is not None:
                if not self.options.dry_run and workspace.root.exists():
                    with suppress(Busy), workspace.held():
                        pass  # a run was killed between its commit and its tidying up
                return finished
            if self.options.dry_run:
                dest.refuse_unless_free(self.options.overwrite, workspace)
                with closing(Scratch(None)) as scratch:
                    return self._work(scratch.spool)
            # Checked under the lock: what another run is halfway through publishing is no conflict.
            with workspace.held(resumable=bool(self._places)):
                if (finished := self._finished()) is not None:
                    return finished
                dest.refuse_unless_free(self.options.overwrite, workspace)
                try:
                    return self._work(workspace.spool)
                except (OSError, DeniedError, InputError, UsageError):
                    self._refuse_changed_inputs()  # then that is the true cause
                    raise

    def _finished(self) -> Record | None:
        record = self._dest.record()
        if record is None or not (record.get("job") == self._key or self._did_release_1(record)):
            return None
        return record | {"status": "already-done", "dest": str(self._dest.location)}

    def _did_release_1(self, record: Record) -> bool:
        """Whether it is this job's record, under the key that release 1 gave a folder of parts."""
        earlier = [source.get("fingerprint") or {} for source in record.get("sources", ())]
        if any("parts" in p for p in earlier) or not any("parts" in p for p in self._prints):
            return False
        prints = [fingerprint(place, as_release_1=True) for place in self._inputs]
        return record.get("job") == job_key(self.command, prints, self._identity)

    def _work(self, spool: Location) -> Record:
        session = Session(self._sources, self.options, spool, self._fits)
        self._tell_of_columns(session.source)
        keeps_moments = self.command == "convert" and self._sink.keeps_moments
        weighting = session.weighting if self._fits else Weighting() if keeps_moments else None
        with session.planned(self.monitor, weighting is not None):
            record, runner = self._plan(session), session.runner
            if self.options.dry_run:
                return record
            layout = (runner.plan.sizes.block_rows, runner.is_cluster, record["versions"])
            folder = self._workspace.folder_for(key_of(self._key, layout))
            require_space(self._workspace.root, record["plan"]["disk_bytes"])
            session.load(folder, weighting)
            record = self._plan(session)
            require_space(self._workspace.root, record["plan"]["disk_bytes"])
            if self._fits:
                moments = session.moments(session.weighting)
                with self.monitor.stage("fit"):
                    record |= summarise(moments, session.affine, self.options)
            table, reading = session.source.whole_table or session.table, session.source.reading
            table = table.mapped(session.affine) if self._fits or session.given else table
            moments_of = session.moments if keeps_moments else None
            output = Output(
                table, folder, runner, moments_of, reading.whole_rows if reading else None
            )
            return self._write(output, record)

    def _tell_of_columns(self, source: Source) -> None:
        if not (source.left_out and self.options.writes_rows):
            return
        names = ", ".join(map(quoted, source.left_out[:20])) + ", …" * (len(source.left_out) > 20)
        if self.options.keep_columns:
            raise UsageError(
                f"{source.name} was opened without its columns {names}",
                "To keep them, give its path to abtt.run.",
            )
        self.monitor.warn(
            f"these columns of {source.name} are left out: {names}; "
            "to keep them, write Parquet with --keep-columns"
        )

    def _plan(self, session: Session) -> Record:
        sources, runner, plan = session.sources, session.runner, session.runner.plan
        rows = sum(source.rows for source in sources)
        disk = sum(source.staged_bytes(runner) for source in sources)
        prints = self._prints if self._places else [None]
        return {
            "status": "planned",
            "command": self.command,
            "job": self._key,
            "sources": [
                {
                    "path": source.name,
                    "format": source.format,
                    "fingerprint": found,
                    **_columns_of(source),
                }
                for source, found in zip(sources, prints, strict=False)
            ],
            "dest": str(self._dest.location),
            "dest_format": self._sink.format,
            "settings": {
                key: redacted_url(str(value)) if key in SIDE_INPUTS else value
                for key, value in self._settings.items()
            },
            "versions": versions(),
            "words": rows,
            "dimensions": session.source.dim,
            "output_dimensions": session.output_dim,
            "dropped_rows": sum(source.dropped_rows for source in sources),
            "null_vectors": sum(source.null_rows for source in sources),
            "plan": {
                "scheduler": "cluster" if runner.is_cluster else "threads",
                "tasks_at_once": runner.slots,
                "chunk_rows": min(rows, plan.sizes.block_rows),
                "chunks": -(-rows // plan.sizes.block_rows),
                "memory_limit_bytes": plan.memory_limit,
                "memory_bytes": plan.peak_bytes,
                "disk_bytes": disk
                + self._sink.disk_bytes(
                    rows, session.output_dim, session.source.other_bytes, runner
                ),
                "free_disk_bytes": free_space(self._dest.location.parent),
            },
        }

    def _write(self, output: Output, record: Record) -> Record:
        seal = self._sink.write(output)
        with self.monitor.stage("commit"):
            self._refuse_changed_inputs()
            self._dest.refuse_unless_free(self.options.overwrite, self._workspace)
            record |= {"status": "done", "finished_at": datetime.now(UTC).isoformat("T", "seconds")}
            record |= self._measures()
            if seal:
                seal(record)
            self._workspace.confirm_held()
            spread = partial(output.runner.map, "publish")
            self._dest.publish(output.folder / OUTPUT, self._workspace, record, spread)
        return record | self._measures()

    def _refuse_changed_inputs(self) -> None:
        for place, before in zip(self._inputs, self._prints, strict=True):
            if not is_hub_model(place) and has_changed(place, before):
                raise changed(place)

    def _measures(self) -> dict[str, Any]:
        total = round(time.monotonic() - self._started, 3)
        return {
            "seconds": self.monitor.seconds | {"total": total},
            "tasks": self.monitor.tasks,
            "peak_memory_bytes": peak_memory(),
            "warnings": self.monitor.warnings,
        }

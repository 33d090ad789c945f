"""Carries out one job: check, lock, read, fit, write, commit."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from abtt.errors import DestinationExistsError, InputError, TemporaryError, UsageError
from abtt.files.disk import free_space, require_space
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.job.fitting import fit_with, load_map, summarise
from abtt.job.options import METHOD, READING, WRITING, Options
from abtt.job.record import job_key, key_of, peak_memory, versions
from abtt.job.source import Source, fingerprint, joint_moments, weighting_of
from abtt.maths.affine import AffineMap
from abtt.maths.methods import resolve
from abtt.passes.export import OUTPUT, export_file, export_store, writes_in_place
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Workload
from abtt.passes.runner import Runner
from abtt.passes.scheduler import Resources, open_runner
from abtt.passes.weights import Weighting
from abtt.sinks.writing import SUFFIXES, Encoding, WriteOptions
from abtt.store.checkpoint import write_file
from abtt.store.commit import Destination, Record
from abtt.store.locks import Busy
from abtt.store.manifest import MANIFEST, MOMENTS, TRANSFORM
from abtt.store.npz import moments_to_bytes, transform_to_bytes
from abtt.store.workspace import Scratch, Workspace
from abtt.table.table import Table, check_dimension

_RESULT_SETTINGS = (*READING, *METHOD, *WRITING, "transform", "chunk_rows")
_SIDE_INPUTS = ("vocab", "counts", "transform")


@dataclass(frozen=True)
class InMemory:
    """A source that a Python caller holds. It has no identity, so its job cannot resume."""

    open: Callable[[Options], Source]
    read_from: tuple[Location, ...]


def _refuse_replacing_a_table(dest: Location) -> None:
    """With several sources and the transform's name forgotten, the last source takes its place."""
    if dest.exists() and dest.size():
        try:
            load_map(dest)
        except (InputError, UsageError):
            raise DestinationExistsError(
                f"{dest} exists and is not a transform",
                "The last argument names the transform to write. Choose another name.",
            ) from None


class Job:
    """`command` is run, convert, fit or apply. Only fit takes more than one source."""

    def __init__(
        self, command: str, sources: list[Location] | InMemory, dest: Location, options: Options
    ) -> None:
        self._started = time.monotonic()
        self.command, self.options, self.monitor = command, options, Monitor()
        self._memory = sources if isinstance(sources, InMemory) else None
        self._places = sources if isinstance(sources, list) else []
        self._fits = command in ("run", "fit")
        if dest.is_http or dest.url.startswith("hf://"):
            raise UsageError(f"{dest} cannot be written to", "Give a path, or a URL such as s3://.")
        if re.match(r"(s3a?|gc?s)://.*//", dest.url):
            raise UsageError(f"{dest} has two slashes in a row", "Leave one out.")
        if command == "fit" and dest.name.lower().endswith((*SUFFIXES, ".gz")):
            raise UsageError(f"{dest} is named like a table", "End a transform's name in .npz.")
        self._encoding = (
            None if command == "fit" else Encoding.of(dest, options.group(WriteOptions))
        )
        is_store = bool(self._encoding and self._encoding.format == "zarr")
        self._dest = Destination(
            dest, is_store, bool(self._encoding and self._encoding.has_sidecar)
        )
        self._workspace = Workspace(dest)
        side = [Location.parse(path) for key in _SIDE_INPUTS if (path := getattr(options, key))]
        self._inputs = self._places + side
        self._prints = [fingerprint(place) for place in self._inputs]
        self._settings = options.changed(_RESULT_SETTINGS)
        # Side inputs count by their content, and by their role, not by their path.
        identity = {key: key in _SIDE_INPUTS or value for key, value in self._settings.items()}
        self._key = job_key(command, self._prints if self._places else [], identity)

    def run(self) -> Record:
        dest, workspace = self._dest, self._workspace
        with expected_failures(dest.location):
            dest.refuse_harm_to([*self._inputs, *(self._memory.read_from if self._memory else ())])
            if self.command == "fit":
                _refuse_replacing_a_table(dest.location)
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
            with workspace.held(resumable=not self._memory):
                if (finished := self._finished()) is not None:
                    return finished
                dest.refuse_unless_free(self.options.overwrite, workspace)
                try:
                    return self._work(workspace.spool)
                except (OSError, InputError, UsageError):
                    self._refuse_changed_inputs()  # then that is the true cause
                    raise

    def _finished(self) -> Record | None:
        record = self._dest.record()
        if record is None or record.get("job") != self._key:
            return None
        return record | {"status": "already-done", "dest": str(self._dest.location)}

    def _work(self, spool: Location) -> Record:
        options = self.options
        given = load_map(Location.parse(options.transform)) if options.transform else None
        sources = self._open(spool)
        dim = output_dim = sources[0].dim
        if given:
            check_dimension(given, dim)
            given = replace(given, keep_zero_rows=given.keep_zero_rows or options.keep_zero_rows)
            output_dim = given.output_dim
        elif self._fits:
            _, output_dim = resolve(options.method, dim, options.components, options.dim)
        weighting = weighting_of(options) if self._fits else None
        if self._keeps_moments:
            weighting = Weighting()

        with ExitStack() as stack:
            workloads = [source.workload(weighting is not None) for source in sources]
            heaviest: Workload = max(workloads, key=lambda work: work.task_bytes(1024))
            runner = stack.enter_context(
                open_runner(heaviest, options.group(Resources), self.monitor)
            )
            record = self._plan(sources, output_dim, runner)
            if options.dry_run:
                return record
            layout = (runner.plan.sizes.block_rows, runner.is_cluster, record["versions"])
            folder = self._workspace.folder_for(key_of(self._key, layout))
            require_space(self._workspace.root, record["plan"]["disk_bytes"])
            for number, source in enumerate(sources):
                (folder / f"source-{number}").make_dir()
                source.load(folder / f"source-{number}", runner, weighting)
            record = self._plan(sources, output_dim, runner)
            require_space(self._workspace.root, record["plan"]["disk_bytes"])

            affine = given
            if self._fits and weighting:
                moments = joint_moments(sources, weighting, runner)
                with self.monitor.stage("fit"):
                    affine = fit_with(moments, options)
                    record |= summarise(moments, affine, options)
                del moments
            return self._write(sources[0], affine, record, folder, runner)

    @property
    def _keeps_moments(self) -> bool:
        """In a store made to be fitted on. With float16 they would not be the stored values'."""
        plain = self.options.dtype == "float32"
        return self.command == "convert" and self._dest.is_folder and plain

    def _open(self, spool: Location) -> list[Source]:
        if self._memory:
            return [self._memory.open(self.options)]
        sources = [Source.open(p, self.options, spool / str(n)) for n, p in enumerate(self._places)]
        for source in sources:
            if source.dim != sources[0].dim:
                raise InputError(
                    f"{source.name} has {source.dim} dimensions, and {sources[0].name} has "
                    f"{sources[0].dim}",
                    "Give parts of one table.",
                )
        return sources

    def _plan(self, sources: list[Source], output_dim: int, runner: Runner) -> Record:
        rows, plan, encoding = sum(s.estimated_rows for s in sources), runner.plan, self._encoding
        disk = sum(source.staged_bytes(runner) for source in sources)
        if encoding:
            direct = self._dest.is_folder or writes_in_place(encoding, self._workspace.root, runner)
            disk += encoding.estimated_size(rows, output_dim, 10 * rows) * (1 if direct else 2)
        prints = self._prints if self._places else [None]
        return {
            "status": "planned",
            "command": self.command,
            "job": self._key,
            "sources": [
                {"path": source.name, "format": source.format, "fingerprint": found}
                for source, found in zip(sources, prints, strict=False)
            ],
            "dest": str(self._dest.location),
            "dest_format": encoding.format if encoding else "transform",
            "settings": self._settings,
            "versions": versions(),
            "words": rows,
            "dimensions": sources[0].dim,
            "output_dimensions": output_dim,
            "dropped_rows": sum(source.dropped_rows for source in sources),
            "plan": {
                "scheduler": "cluster" if runner.is_cluster else "threads",
                "tasks_at_once": runner.slots,
                "chunk_rows": min(rows, plan.sizes.block_rows),
                "chunks": -(-rows // plan.sizes.block_rows),
                "memory_limit_bytes": plan.memory_limit,
                "memory_bytes": plan.peak_bytes,
                "disk_bytes": disk,
                "free_disk_bytes": free_space(self._dest.location.parent),
            },
        }

    def _write(
        self,
        source: Source,
        affine: AffineMap | None,
        record: Record,
        folder: Location,
        runner: Runner,
    ) -> Record:
        encoding, manifest = self._encoding, None
        table = source.table.mapped(affine) if affine else source.table
        if encoding is None:
            assert affine
            write_file(folder, OUTPUT, transform_to_bytes(affine))
        elif self._dest.is_folder:
            extras = self._store_extras(source, table, runner)
            manifest = export_store(table, encoding, extras, folder, runner)
        else:
            export_file(table, encoding, folder, runner)

        with self.monitor.stage("commit"):
            self._refuse_changed_inputs()
            self._dest.refuse_unless_free(self.options.overwrite, self._workspace)
            record |= {"status": "done", "finished_at": datetime.now(UTC).isoformat("T", "seconds")}
            if manifest:
                content = replace(manifest, provenance=record | self._measures()).to_bytes()
                write_file(folder, f"{OUTPUT}/{MANIFEST}", content)
            self._dest.publish(
                folder / OUTPUT,
                self._workspace,
                record | self._measures(),
                lambda function, items: runner.map("publish", function, items),
            )
        return record | self._measures()

    def _store_extras(self, source: Source, table: Table, runner: Runner) -> dict[str, bytes]:
        extras = {TRANSFORM: transform_to_bytes(table.maps[0])} if len(table.maps) == 1 else {}
        if self._keeps_moments:
            for weighting in (Weighting(), Weighting(by_rank=True)):
                extras[MOMENTS[weighting.kind]] = moments_to_bytes(
                    source.moments(weighting, runner)
                )
        return extras

    def _refuse_changed_inputs(self) -> None:
        for place, before in zip(self._inputs, self._prints, strict=True):
            with suppress(InputError):  # it is gone
                if place.url.startswith("hf://") or fingerprint(place) == before:
                    continue
            raise TemporaryError(
                f"{place} changed while it was in use", "Run again once it is complete."
            )

    def _measures(self) -> dict[str, Any]:
        total = round(time.monotonic() - self._started, 3)
        return {
            "seconds": self.monitor.seconds | {"total": total},
            "tasks": self.monitor.tasks,
            "peak_memory_bytes": peak_memory(),
            "warnings": self.monitor.warnings,
        }

"""The part of a run record that is known before the work: the table, and what it will need."""

from typing import Any

from abtt.errors import UsageError, quoted
from abtt.files.disk import free_space
from abtt.job.identity import Identity
from abtt.job.record import versions
from abtt.job.session import Session
from abtt.job.source import Source
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.publish.commit import Record
from abtt.sinks.sink import Sink


def _columns_of(source: Source) -> dict[str, Any]:
    if not (reading := source.reading) or not reading.vector_columns:
        return {}
    vector, left_out = list(reading.vector_columns), list(reading.left_out)
    return {"columns": {"word": reading.word_column, "vector": vector, "left_out": left_out}}


def tell_of_columns(source: Source, options: Options, monitor: Monitor) -> None:
    if not (source.left_out and options.writes_rows):
        return
    names = ", ".join(map(quoted, source.left_out[:20])) + ", …" * (len(source.left_out) > 20)
    if options.keep_columns:
        raise UsageError(
            f"{source.name} was opened without its columns {names}",
            "To keep them, give its path to abtt.run.",
        )
    monitor.warn(
        f"these columns of {source.name} are left out: {names}; "
        "to keep them, write Parquet with --keep-columns"
    )


def plan_record(identity: Identity, session: Session, sink: Sink) -> Record:
    sources, runner, plan = session.sources, session.runner, session.runner.plan
    rows = sum(source.rows for source in sources)
    disk = sum(source.staged_bytes(runner) for source in sources)
    first = session.source
    disk += sink.disk_bytes_for(first.reading, rows, session.output_dim, first.other_bytes, runner)
    return {
        "status": "planned",
        "command": identity.command,
        "job": identity.key,
        "recipe": identity.recipe,
        "sources": [
            {"path": source.name, "format": source.format, "fingerprint": found}
            | _columns_of(source)
            for source, found in zip(sources, [*identity.prints, None], strict=False)
        ],
        "dest": str(sink.destination.location),
        "dest_format": sink.format,
        "settings": identity.settings,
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
            "disk_bytes": disk,
            "free_disk_bytes": free_space(sink.destination.location.parent),
        },
    }

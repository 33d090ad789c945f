"""The parts of a run record: what is known before the work, and what a fit found."""

from collections.abc import Sequence

import numpy as np

from abtt.engine.runner import Runner
from abtt.jobs.identity import versions
from abtt.jobs.opening import Opened
from abtt.jobs.spec import Spec
from abtt.maths.affine import AffineMap
from abtt.maths.isotropy import isoscore
from abtt.maths.methods import METHODS, parameters_of
from abtt.maths.moments import Moments
from abtt.maths.spectrum import suits_lanczos
from abtt.options import GATES
from abtt.options.records import FittingOptions
from abtt.publish.destination import Record
from abtt.sources.files import FileInput
from abtt.sources.input import Input
from abtt.sources.source import Loaded, Source
from abtt.storage.disk import free_space

_BESIDE_THE_KEY = ("incremental", "keep_versions", *GATES)  # they change no vector


def _source_record(source: Source, given: Input | None) -> Record:
    record: Record = {"path": source.name, "format": source.format}
    record["fingerprint"] = given and given.fingerprint
    if (reading := source.reading) and reading.columns:
        vector, left_out = list(reading.columns.vector), list(reading.left_out)
        record["columns"] = {"word": reading.columns.word, "vector": vector, "left_out": left_out}
    if isinstance(given, FileInput) and given.parts and given.parts.delta_version is not None:
        record["delta_version"] = given.parts.delta_version
    return record


def plan_record(spec: Spec, opened: Opened, runner: Runner, loaded: Sequence[Loaded]) -> Record:
    """With nothing `loaded`, the rows may be an estimate."""
    identity, sink, plan = spec.identity, spec.sink, runner.plan
    sources, first = opened.sources, opened.source
    counts = [each.rows for each in loaded or sources]
    rows = sum(counts)
    ingested = [each.ingested for each in loaded if each.ingested]
    disk = sum(each.staged_bytes(n, runner) for each, n in zip(sources, counts, strict=True))
    beside = first.other_bytes(counts[0]) + 4 * rows * first.dim * bool(sink.options.output_column)
    disk += sink.disk_bytes_for(first.reading, rows, opened.output_dim, beside, runner)
    inputs: Sequence[Input | None] = identity.sources or [None]
    return {
        "status": "planned",
        "command": identity.command,
        "job": identity.key,
        "recipe": identity.recipe,
        "sources": list(map(_source_record, sources, inputs)),
        "dest": str(sink.destination.location),
        "dest_format": sink.format,
        "settings": identity.settings | opened.options.changed(_BESIDE_THE_KEY),
        "versions": versions(),
        "holds": opened.holds,
        "words": rows,
        "dimensions": opened.source.dim,
        "output_dimensions": opened.output_dim,
        "dropped_rows": sum(each.dropped_rows for each in ingested),
        "null_vectors": sum(each.null_rows for each in ingested),
        "plan": {
            "scheduler": "cluster" if runner.is_cluster else "threads",
            "tasks_at_once": runner.slots,
            "chunk_rows": min(rows, plan.sizes.block_rows),
            "chunks": -(-rows // plan.sizes.block_rows),
            "memory_limit_bytes": plan.memory_limit,
            "memory_limit_for_all_threads_bytes": plan.limit_for_all_threads,
            "memory_bytes": plan.peak_bytes,
            "disk_bytes": disk,
            "free_disk_bytes": free_space(sink.destination.location.parent),
        },
    }


def _figures_of(moments: Moments) -> tuple[float, float, float]:
    variance, mean_norm = np.trace(moments.covariance), np.linalg.norm(moments.mean)
    return float(variance), float(mean_norm), isoscore(moments.covariance)


def fit_record(moments: Moments, affine: AffineMap, fitting: FittingOptions) -> Record:
    """Figures of the rows as they were weighted for the fit, before any normalising or lengths."""
    method = METHODS[fitting.method]
    count = parameters_of(fitting.method, moments.dim, vars(fitting)).get("components")
    variance, mean_norm, isoscore_before = _figures_of(moments)
    variance_after, mean_norm_after, isoscore_after = _figures_of(affine.map_moments(moments))
    removed = 1 - variance_after / variance if variance else 0.0
    # For a wide table, only as much of the spectrum as the fit had to find.
    wide = affine.matrix is None and suits_lanczos(moments.dim, count or 1)
    spectrum = moments.leading(count or 1) if wide else moments.spectrum
    return {
        "method": fitting.method,
        "components": count,
        "lengths": affine.lengths and affine.lengths.kind,
        "variance_removed": None if method.rescales else max(0.0, removed),
        "mean_norm": mean_norm,
        "mean_norm_after": mean_norm_after,
        "isoscore_before": isoscore_before,
        "isoscore_after": isoscore_after,
        "total_variance": variance,
        "spectrum": spectrum.values.tolist(),
    }

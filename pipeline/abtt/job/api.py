"""The functions that `import abtt` offers. Their keywords are the command line's options."""

import os
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from abtt.errors import InputError, UsageError
from abtt.files.location import Location
from abtt.job.embeddings import Embeddings, from_table, source_of
from abtt.job.execute import InMemory, Job
from abtt.job.fitting import fit_with
from abtt.job.options import JOB, METHOD, RESOURCES, WRITING, Options
from abtt.job.session import OPENING, open_session
from abtt.job.source import weighting_of
from abtt.job.transform import Transform
from abtt.maths.moments import Moments
from abtt.passes.moments import merge_pair
from abtt.passes.monitor import Monitor
from abtt.passes.plan import Workload
from abtt.passes.scheduler import Resources, open_runner
from abtt.passes.weights import Weighting

PathLike = str | os.PathLike[str]


def open(source: PathLike, **options: Any) -> Embeddings:
    """Open a table by path, fsspec URL or `hf://OWNER/MODEL`.

    A store opens at once. Any other source is read through once, to check and index its rows;
    text and compressed files are then kept decoded in a temporary folder, under `scratch` if given.
    """
    with open_session(source, Options.of(options, OPENING, "abtt.open"), fits=False) as session:
        return from_table(session.table, (Location.parse(source),))


def fit(source: Any, components: int | None = None, **options: Any) -> Transform:
    """Fit a transform on `Embeddings`, an (n, d) NumPy or Dask array, or a path.

    A list of those is taken as one table that comes in parts. `components` is the paper's D, by
    default round(d / 100) and at least 1. `method` chooses another post-processing.
    """
    checked = Options.of({**options, "components": components}, (*OPENING, *METHOD), "abtt.fit")
    weighting = weighting_of(checked)
    parts: list[Moments] = []
    in_parts = isinstance(source, list | tuple) and source and _is_table(source[0])
    for part in source if in_parts else [source]:
        moments, rows = _moments(part, weighting, checked)
        if parts and moments.dim != parts[0].dim:
            raise InputError("the parts have different dimensions", "Give parts of one table.")
        parts = [reduce(merge_pair, [*parts, moments])]
        weighting = replace(weighting, rows_before=weighting.rows_before + rows)
    return Transform(fit_with(parts[0], checked))


def _is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Embeddings) or getattr(source, "ndim", 0) == 2


def _moments(source: Any, weighting: Weighting, options: Options) -> tuple[Moments, int]:
    is_ours = isinstance(source, Embeddings)
    if isinstance(source, str | os.PathLike) or (is_ours and source._table):
        with open_session(source, options) as session:
            session.source.warn_about(weighting, session.runner)
            return session.moments(weighting), session.table.rows
    words, array = (source._words, source._array) if is_ours else (None, source)
    return moments_of_array(words, array, weighting, options)


def moments_of_array(
    words: Any, array: Any, weighting: Weighting, options: Options
) -> tuple[Moments, int]:
    from abtt.passes.arrays import array_moments, as_matrix

    matrix = as_matrix(array)[: options.limit]
    if weighting.counts and words is None:
        raise UsageError("counts need words, and an array has none", "Give an Embeddings.")
    work = Workload(max(1, matrix.shape[1]))
    with open_runner(work, options.group(Resources), Monitor()) as runner:
        return array_moments(words, matrix, weighting, runner), len(matrix)


def save(embeddings: Embeddings, dest: PathLike, **options: Any) -> None:
    """Write a table in the format that `dest`'s suffix names, whole or not at all."""
    if not isinstance(embeddings, Embeddings):
        raise UsageError("abtt.save takes Embeddings", "Use abtt.Embeddings(words, vectors).")
    checked = Options.of(options, (*WRITING, *RESOURCES, "overwrite"), "abtt.save")
    held = InMemory(partial(source_of, embeddings), embeddings._read_from)
    Job("convert", held, Location.parse(dest), checked).run()


def run(
    source: PathLike, dest: PathLike, components: int | None = None, **options: Any
) -> dict[str, Any]:
    """Open, fit, apply and save, as a job that resumes and is done only once.

    Returns the run record, which `abtt run --json` prints.
    """
    checked = Options.of({**options, "components": components}, (*JOB, *METHOD), "abtt.run")
    return Job("run", [Location.parse(source)], Location.parse(dest), checked).run()

"""Recommends a setting, and writes it as a transform and a job file."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from abtt import keywords
from abtt.api.embeddings import places_of
from abtt.errors import InputError, UsageError
from abtt.evaluation.bench import Bench, open_bench
from abtt.evaluation.data.datasets import Benchmark, gather, task_names
from abtt.evaluation.evaluate import unscored_tasks
from abtt.evaluation.room import to_tune
from abtt.evaluation.scores import MIN_ITEMS, headlines
from abtt.evaluation.tasks import TUNED_BY_DEFAULT, task_named
from abtt.evaluation.tasks.task import MIN_COVERAGE
from abtt.evaluation.tune.candidates import RAW
from abtt.evaluation.tune.recommend import recommend, with_other_tasks
from abtt.evaluation.tune.size_table import can_shrink
from abtt.evaluation.tune.sql import is_database, sql_for
from abtt.evaluation.tune.stores import ANY_STORE, PGVECTOR, store_named
from abtt.evaluation.tune.target import Target, run_command
from abtt.jobs.cautions import warn_of_processing_again
from abtt.jobs.config import job_text
from abtt.jobs.session import OPENING
from abtt.maths.maps import identity_map
from abtt.maths.value_types import FLOAT32
from abtt.options import METHOD, SCORING, Options
from abtt.sources.input import is_path
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.storage.small import refuse_existing, write_whole
from abtt.store.npz import transform_to_bytes

_OPTIONS = (*OPENING, "counts", "fit_rows", "dtype", "to_format", "model_check", *SCORING)


@takes_storage_options
def tune(
    source: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    files: Mapping[str, Any] | None = None,
    queries: Any = None,
    qrels: Any = None,
    also: str | Iterable[str] | None = None,
    for_: str | None = None,
    output: Any = None,
    overwrite: bool = False,
    **options: Unpack[keywords.Tune],
) -> dict[str, Any]:
    """Choose the method and D that score best on `tasks`, or on your own `files`.

    Among settings that tie, it takes one that harms no other task; `also` names more such tasks.
    With `output`, writes OUTPUT.npz and OUTPUT.toml. The result's `choice` holds keywords for
    `abtt.fit` and `abtt.run`, or is None. For a model it is one that the model can hold, unless
    `to_format` is "zarr".

    A search also gets `sizes`, a row's bytes against quality. With `bytes`, the choice is the best
    of those within so many, and has a `dtype`. `for_` is pgvector, lancedb or faiss, and limits
    the choice to what that store can search.
    """
    given: dict[str, Any] = dict(options)
    for_ = given.pop("for", for_)
    checked = Options.of(given, _OPTIONS, "abtt.tune")
    store = store_named(for_, checked.writing.dtype) if for_ else ANY_STORE
    output = output and re.sub(r"\.(npz|toml)$", "", os.fspath(output))
    ends = (".npz", ".toml") if output else ()
    written = [Location(Location.parse(output).url + end) for end in ends]
    tables = [Location.parse(t) for t in (source, queries) if is_path(t)]
    for place in written:
        refuse_existing(place, overwrite)
        if any(map(place.contains, tables)):
            raise UsageError(f"{place} is an input", "Choose another --output.")
    targets = Benchmark(tasks, files, queries, qrels).datasets(checked)
    also = task_names(also) if also else []
    by_default = gather(TUNED_BY_DEFAULT if also and not targets else None)
    chosen = {dataset.task for dataset in targets + by_default}
    datasets = with_other_tasks(targets + by_default, bool(tasks or by_default), also)

    with open_bench(source, checked, datasets, to_tune) as bench:
        chosen = chosen or {c.task.name for c in bench.sets} & {*TUNED_BY_DEFAULT, "overlap"}
        _require_items(bench, chosen)
        session, target = bench.session, Target.of(bench.session, checked.writing.to_format)
        warn_of_processing_again(session.source, session.runner.monitor)
        if is_database(source) and not for_ and any(task_named(t).has_queries for t in chosen):
            store = store_named("pgvector", checked.writing.dtype)
        result, best = recommend(bench, chosen, target.holds, also, checked.writing.dtype, store)
        affine = session.described(best.view.affine or identity_map(session.table.dim))
        dtype = None if best.view.row_type is FLOAT32 else best.view.row_type.name
    result |= {
        "source": session.source.name,
        "words": session.table.rows,
        "warnings": session.runner.monitor.warnings,
        "written": [],
        "command": None,
        "model_command": None,
        "for": store.name,
        "sql_command": None,
        "sql": None,
    }
    if not written:
        return result
    if best is RAW:
        if session.source.address and can_shrink(result):
            job = target.job(output, result["smallest"]["settings"])
            result["command"] = run_command(job | {"save_transform": written[0]})
        return result
    job = target.job(Location.parse(output).name, result["choice"])
    job |= {"source": str(Location.parse(source))} if session.source.place else {}
    result["model_command"] = target.model_command(f"{output}-model", result["choice"])
    if "dtype" in job:
        # Queries go through the saved transform, and a refit on any other rows would not match it.
        job = {key: value for key, value in job.items() if key not in METHOD}
        job["transform"] = written[0].name
    text = job_text(job | checked.changed(SCORING))
    affine = replace(affine, dtype=dtype)
    if store is PGVECTOR:
        result |= sql_for(source, session, affine, written[0])
    write_whole(written[0], transform_to_bytes(affine), overwrite, places_of(source))
    write_whole(written[1], text.encode(errors="surrogateescape"), overwrite)
    command = shlex.join(["abtt", "run", "--config", str(written[1])])
    return result | {"written": list(map(str, written)), "command": command}


def _require_items(bench: Bench, tasks: set[str]) -> None:
    groups = headlines(bench.sets)
    for entry in unscored_tasks(bench):
        if entry["task"] in tasks and entry["coverage"] < MIN_COVERAGE:
            cause, _, remedy = entry["reason"].partition("; ")
            remedy = f"{remedy[0].upper()}{remedy[1:]}."
            raise InputError(f"{entry['task']} cannot be scored: {cause}", remedy)
    for task in sorted(tasks):
        if task not in groups or sum(map(len, groups[task].sets)) < MIN_ITEMS:
            raise InputError(
                f"{bench.session.source.name} covers fewer than {MIN_ITEMS} {task} items",
                "Tune on another task, or on a larger file of your own.",
            )

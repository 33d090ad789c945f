"""The commands that write a table or a transform, and `verify`."""

import os
from collections.abc import Iterator
from typing import Any

import click

import abtt
from abtt.cli import flags
from abtt.cli.console import Json, command, table
from abtt.errors import human_size
from abtt.evaluation.wording import method_and_count, name_of_rows, weighted_by
from abtt.options import JOBS, RESOURCES


def _column_rows(record: Json) -> Iterator[tuple[str, str]]:
    if columns := record["sources"][0].get("columns"):
        if columns["word"] is not None:
            name = "word column" if record["holds"] == "words" else "key column"
            yield name, columns["word"] or "(the unnamed one)"
        first, *more = columns["vector"]
        yield ("vector columns", f"{first} to {more[-1]}") if more else ("vector column", first)
    if added := record["settings"].get("output_column"):
        yield "new column", added


def _plan_rows(record: Json) -> Iterator[tuple[str, str]]:
    plan, free = record["plan"], record["plan"]["free_disk_bytes"]
    yield "source", ", ".join(f"{s['path']} ({s['format']})" for s in record["sources"])
    yield name_of_rows(record), f"about {record['words']:,}"
    yield from _column_rows(record)
    yield "dimensions", f"{record['dimensions']:,}"
    yield "chunks", f"{plan['chunks']:,} of {plan['chunk_rows']:,} rows"
    yield "scheduler", f"{plan['scheduler']}, {plan['tasks_at_once']} task(s) at once"
    if freeing := plan["memory_limit_for_all_threads_bytes"]:
        yield "threads", f"held back by memory; --memory-limit {freeing // 10**6}MB would free them"
    memory, limit = human_size(plan["memory_bytes"]), human_size(plan["memory_limit_bytes"])
    yield "memory", f"up to {memory} a process, of {limit} allowed"
    room = f", of {human_size(free)} free" if free else ""
    yield "disk", f"about {human_size(plan['disk_bytes'])}{room}"
    if "parts" in record:
        parts = "{written:,} to write, {kept:,} to keep, {removed:,} to remove"
        yield "parts", parts.format_map(record["parts"])


def _summary_rows(record: Json) -> Iterator[tuple[str, str]]:
    dim, output_dim = record["dimensions"], record["output_dimensions"]
    yield name_of_rows(record), f"{record['words']:,}"
    yield from _column_rows(record)
    if record["null_vectors"]:
        yield "null vectors", f"{record['null_vectors']:,}"
    if record["dropped_rows"]:
        yield "dropped rows", f"{record['dropped_rows']:,}"
    yield "dimensions", f"{dim:,}" + (f" → {output_dim:,}" if output_dim != dim else "")
    if "method" in record:
        yield "method", method_and_count(record)
    if "mean_norm" in record:
        by = weighted_by(record["settings"])
        label = f" (weighted by {by})" if by else ""
        if record["variance_removed"] is not None:
            yield "variance removed", f"{record['variance_removed']:.2%}{label}"
        before, after = record["mean_norm"], round(record["mean_norm_after"], 6)
        yield "norm of the mean", f"{before:.4g} → {after:.4g}{label}"
        before, after = record["isoscore_before"], record["isoscore_after"]
        yield "IsoScore", f"{before:z.3f} → {after:z.3f}{label}"
    if transform := record["transform"]:
        path = f" ({transform['path']})" if transform["path"] else ""
        yield "transform", transform["id"][:12] + path
        if transform["kept"] not in (None, transform["path"]):
            yield "its copy", transform["kept"]
    if drift := record["drift"]:
        yield "drift score", f"{drift['score']:.3f}, over {drift['rows']:,} row(s)"
    if record["angle_to_previous"] is not None:
        yield "angle to the last fit", f"{record['angle_to_previous']:.2f}°"
    if "parts" in record:
        yield "parts", ", ".join(f"{count:,} {fate}" for fate, count in record["parts"].items())
    if "version" in record:
        yield "version", record["version"]
    if reused := sum(counts["reused"] for counts in record["tasks"].values()):
        yield "resumed", f"{reused:,} task(s) were already done"
    yield "time", f"{record['seconds']['total']:.1f} s"
    where = " in the client" if record["plan"]["scheduler"] == "cluster" else ""
    yield "peak memory", human_size(record["peak_memory_bytes"]) + where


def _describe(record: Json) -> list[str]:
    if record["status"] == "already-done":
        return [f"{record['dest']} is already this job's result; nothing to do."]
    planned = record["status"] == "planned"
    rows = list(_plan_rows(record) if planned else _summary_rows(record))
    title = f"{'Would write' if planned else 'Wrote'} {record['dest']}"
    return [title, *table(rows, left=2, indent="  ")]


def _job(name: str, config: str | None = None, **settings: Any) -> Json:
    from abtt.jobs.config import run_job

    return run_job(name, config, settings, name)


def _job_flags(name: str) -> flags.Decorator:
    return flags.together(flags.config, flags.of(*JOBS[name]))


@command(_describe, is_summary=True)
@click.argument("source", required=False)
@click.argument("dest", required=False)
@_job_flags("run")
def run(**settings: Any) -> Json:
    """Process the vectors in SOURCE, and write them to DEST.

    SOURCE is a path, a URL such as s3://... or https://..., or hf://OWNER/MODEL. Its format is
    detected from its content.

    DEST's suffix picks its format: .zarr, .bin (word2vec), .vec (word2vec text), .txt (GloVe),
    .parquet, .csv, .jsonl, .npy or .safetensors. Add .gz to compress .bin or any text. A DEST that
    ends in / is a folder of Parquet parts, with all the source's columns.

    Run the same command again to resume a stopped job. A finished one is not done again.
    """
    return _job("run", **settings)


@command(_describe, is_summary=True)
@click.argument("source", required=False)
@click.argument("dest", required=False)
@_job_flags("convert")
def convert(**settings: Any) -> Json:
    """Change the format, and keep the values.

    A .zarr made this way also holds its mean and covariance, so fitting on it reads no rows.
    """
    return _job("convert", **settings)


@command(_describe, is_summary=True)
@click.argument("sources", metavar="SOURCE...", nargs=-1)
@click.argument("dest", metavar="TRANSFORM.npz", required=False)
@_job_flags("fit")
def fit(sources: tuple[str, ...], **settings: Any) -> Json:
    """Work out a table's transform, and save it for apply or export.

    Several sources are fitted as one table, in the order given.
    """
    return _job("fit", **(settings | {"source": sources} if sources else settings))


@command(_describe, is_summary=True)
@click.argument("transform", metavar="TRANSFORM.npz", required=False)
@click.argument("source", required=False)
@click.argument("dest", required=False)
@_job_flags("apply")
def apply(**settings: Any) -> Json:
    """Apply a saved transform to SOURCE and write DEST."""
    return _job("apply", **settings)


def _describe_export(result: Json) -> list[str]:
    sizes = "{dimensions:,} → {output_dimensions:,} dimensions".format_map(result)
    if "function" in result:
        sizes += "; {function}(vector) gives {column_type}".format_map(result)
    return [f"Wrote {result['dest']} ({result['format']}, {sizes})"]


@command(_describe_export, is_summary=True)
@click.argument("transform", metavar="TRANSFORM.npz")
@click.argument("out")
@flags.own(
    "--model MODEL",
    "The sentence-transformers model to append the map to: a folder or hf://OWNER/MODEL.",
)
@flags.own("--dtype [float32|float16]", "With --model, the type of its weights. Default: float32.")
@flags.of("overwrite")
def export(transform: str, out: str, **settings: Any) -> Json:
    """Write a transform in another library's format.

    Use it to process queries where abtt is not installed. OUT ends in .onnx, or in .faiss for a
    VectorTransform. With --model, OUT is a folder that sentence-transformers loads. These need the
    export extra. NAME.sql defines the function NAME(vector) for PostgreSQL with pgvector.
    """
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # of loading and saving weights
    return abtt.export(transform, out, **settings)


def _describe_store(result: Json) -> Iterator[str]:
    name, rows = result["store"], f"{result['words']:,} rows"
    if result["checked"] == "checksum":
        yield f"{name} is whole: {rows} in {result['chunks']:,} chunk(s)."
    else:
        read = f", and its {rows} can be read" * (result["checked"] == "rows")
        yield f"{name} has its receipt's size and time{read}. A receipt holds no checksum."


@command(_describe_store, is_summary=True)
@click.argument("store")
@flags.of(*RESOURCES)
def verify(store: str, **settings: Any) -> Json:
    """Check a result's files against their checksums.

    STORE is a .zarr, a folder of Parquet parts or a model's folder that abtt wrote. A single file
    is checked against its receipt.
    """
    return abtt.verify(store, **settings)

"""The commands that write a table or a transform, and `verify`."""

from collections.abc import Iterator
from typing import Any

import click

from abtt.cli import flags
from abtt.cli.console import Result, prints, table
from abtt.errors import UsageError, human_size
from abtt.options import COMMITTING, JOB, METHOD, READING, RESOURCES, Options


def _column_rows(record: Result) -> Iterator[tuple[str, str]]:
    if columns := record["sources"][0].get("columns"):
        if columns["word"] is not None:
            yield "word column", columns["word"] or "(the unnamed one)"
        first, *more = columns["vector"]
        yield ("vector columns", f"{first} to {more[-1]}") if more else ("vector column", first)


def _plan_rows(record: Result) -> list[tuple[str, str]]:
    plan, free = record["plan"], record["plan"]["free_disk_bytes"]
    memory, limit = human_size(plan["memory_bytes"]), human_size(plan["memory_limit_bytes"])
    return [
        ("source", ", ".join(f"{s['path']} ({s['format']})" for s in record["sources"])),
        ("words", f"about {record['words']:,}"),
        *_column_rows(record),
        ("dimensions", f"{record['dimensions']:,}"),
        ("chunks", f"{plan['chunks']:,} of {plan['chunk_rows']:,} rows"),
        ("scheduler", f"{plan['scheduler']}, {plan['tasks_at_once']} task(s) at once"),
        ("memory", f"up to {memory} a process, of {limit} allowed"),
        (
            "disk",
            f"about {human_size(plan['disk_bytes'])}"
            + (f", of {human_size(free)} free" if free else ""),
        ),
    ]


def _summary_rows(record: Result) -> Iterator[tuple[str, str]]:
    dim, output_dim = record["dimensions"], record["output_dimensions"]
    yield "words", f"{record['words']:,}"
    yield from _column_rows(record)
    if record["null_vectors"]:
        yield "null vectors", f"{record['null_vectors']:,}"
    if record["dropped_rows"]:
        yield "dropped rows", f"{record['dropped_rows']:,}"
    yield "dimensions", f"{dim:,}" + (f" → {output_dim:,}" if output_dim != dim else "")
    if "method" in record:
        count = record["components"]
        yield "method", record["method"] + ("" if count is None else f", D = {count}")
        if record["variance_removed"] is not None:
            yield "variance removed", f"{record['variance_removed']:.2%}"
        yield (
            "norm of the mean",
            f"{record['mean_norm']:.4g} → {round(record['mean_norm_after'], 6):.4g}",
        )
        yield "IsoScore", f"{record['isoscore_before']:.3f} → {record['isoscore_after']:.3f}"
    if reused := sum(counts["reused"] for counts in record["tasks"].values()):
        yield "resumed", f"{reused:,} task(s) were already done"
    yield "time", f"{record['seconds']['total']:.1f} s"
    where = " in the client" if record["plan"]["scheduler"] == "cluster" else ""
    yield "peak memory", human_size(record["peak_memory_bytes"]) + where


def _describe(record: Result) -> list[str]:
    if record["status"] == "already-done":
        return [f"{record['dest']} is already this job's result; nothing to do."]
    planned = record["status"] == "planned"
    rows = _plan_rows(record) if planned else list(_summary_rows(record))
    title = f"{'Would write' if planned else 'Wrote'} {record['dest']}"
    return [title, *(f"  {line}" for line in table(rows, left=2))]


def _job(command: str, sources: tuple[str, ...], dest: str, settings: dict[str, Any]) -> Result:
    from abtt.files.location import Location
    from abtt.job.execute import Job

    options = Options.of(settings, settings, command)
    return Job(command, list(map(Location.parse, sources)), dest, options).run()


@click.command(cls=flags.Command)
@click.argument("source", required=False)
@click.argument("dest", required=False)
@click.option(
    "--config", metavar="JOB.toml", help="Read settings from a job file; flags override it."
)
@flags.together(flags.of(*METHOD, *JOB), flags.output)
@prints(_describe, is_summary=True)
def run(config: str | None = None, **settings: Any) -> Result:
    """Fit on SOURCE and write the processed vectors to DEST.

    SOURCE is a path, an fsspec URL or hf://OWNER/MODEL; its format is told from its content.
    DEST ends in .zarr, .bin, .vec, .txt, .parquet, .npy or .safetensors; .bin, .vec and .txt may
    add .gz. A DEST that ends in / is a folder of Parquet parts, with all the source's columns.
    A stopped job resumes, and a finished one is not done again.
    """
    if config is not None:
        from abtt.job.config import read_job

        settings = read_job(config, settings)
    for key in ("source", "dest"):
        if key not in settings:
            raise UsageError(
                f"no {key} was given", "Run abtt run SOURCE DEST, or set both in a --config file."
            )
    return _job("run", (settings.pop("source"),), settings.pop("dest"), settings)


@click.command(cls=flags.Command)
@click.argument("source")
@click.argument("dest")
@flags.together(flags.of(*JOB), flags.output)
@prints(_describe, is_summary=True)
def convert(source: str, dest: str, **settings: Any) -> Result:
    """Change the format, and keep the values.

    A .zarr made this way keeps its moments, so fitting on it needs no pass over the rows.
    """
    return _job("convert", (source,), dest, settings)


@click.command(cls=flags.Command)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest", metavar="TRANSFORM.npz")
@flags.together(flags.of(*METHOD, *READING, *COMMITTING, *RESOURCES), flags.output)
@prints(_describe, is_summary=True)
def fit(sources: tuple[str, ...], dest: str, **settings: Any) -> Result:
    """Fit a transform and save it.

    Several sources are taken as one table that comes in parts, in the order given.
    """
    return _job("fit", sources, dest, settings)


@click.command(cls=flags.Command)
@click.argument("transform", metavar="TRANSFORM.npz")
@click.argument("source")
@click.argument("dest")
@flags.together(flags.of(*JOB), flags.output)
@prints(_describe, is_summary=True)
def apply(source: str, dest: str, **settings: Any) -> Result:
    """Apply a saved transform to SOURCE and write DEST."""
    return _job("apply", (source,), dest, settings)


def _describe_store(result: Result) -> list[str]:
    return [
        f"{result['store']} is whole: {result['words']:,} words in {result['chunks']:,} chunk(s)."
    ]


@click.command(cls=flags.Command)
@click.argument("store")
@flags.together(flags.of(*RESOURCES), flags.output)
@prints(_describe_store, is_summary=True)
def verify(store: str, **settings: Any) -> Result:
    """Check every file of a store or a Parquet data set against its manifest."""
    from abtt.files.location import Location
    from abtt.job.verify import verify

    return verify(Location.parse(store), Options.of(settings, settings, "verify"))

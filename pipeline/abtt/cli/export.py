"""The command that writes a transform for another library."""

import os

import click

from abtt.cli import flags
from abtt.cli.console import Result, prints


def _describe(result: Result) -> list[str]:
    sizes = "{dimensions:,} → {output_dimensions:,} dimensions".format_map(result)
    return [f"Wrote {result['dest']} ({result['format']}, {sizes})"]


@click.command(cls=flags.Command)
@click.argument("transform", metavar="TRANSFORM.npz")
@click.argument("out")
@click.option(
    "--model",
    metavar="MODEL",
    help="The sentence-transformers model to append the map to: a folder or hf://OWNER/MODEL.",
)
@flags.together(flags.of("overwrite"), flags.output)
@prints(_describe, is_summary=True)
def export(transform: str, out: str, model: str | None = None, overwrite: bool = False) -> Result:
    """Write a transform in another library's format.

    Use it to process queries where abtt is not installed. OUT ends in .onnx, or in .faiss for a
    VectorTransform. With --model, OUT is a folder that sentence-transformers loads. Needs the
    export extra.
    """
    from abtt.export.export import export
    from abtt.files.location import Location

    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # of loading and saving weights
    base = Location.parse(model) if model else None
    return export(Location.parse(transform), Location.parse(out), base, overwrite)

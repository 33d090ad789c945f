"""The help screens: examples first, then the flags under headings. `-h` shows the usual ones."""

import inspect
import textwrap

import click

from abtt.maths.methods import METHODS
from abtt.options import flag_of

_EXAMPLES = """
abtt run vectors.bin clean.bin --method cap --lengths sif
abtt run docs.parquet small.parquet --dtype int8
abtt run --config tuned.toml
abtt convert glove.txt glove.zarr
abtt convert docs.csv docs.parquet --dtype float16
abtt fit vectors.bin t.npz
abtt fit docs.parquet more.parquet t.npz --dtype bit2
abtt apply t.npz queries.parquet clean-queries.parquet
abtt apply t.npz lake/ clean/ --incremental --min-rows 1000
abtt export t.npz t.onnx
abtt export t.npz small.sql
abtt export t.npz my-model --model hf://sentence-transformers/all-MiniLM-L6-v2
abtt verify clean.zarr
abtt verify s3://my-bucket/clean/
abtt check docs.parquet
abtt check docs.parquet --transform t.npz --rows found.parquet
abtt inspect vectors.bin
abtt inspect vectors.bin --transform t.npz
abtt neighbours vectors.bin king paris
abtt neighbours vectors.bin king --top 5 -D 2
abtt evaluate vectors.bin
abtt evaluate vectors.bin --after clean.bin --similarity-file my-pairs.tsv
abtt evaluate docs.csv --transform t.npz --queries q.csv --qrels qrels.tsv
abtt tune docs.parquet --bytes 56
abtt tune vectors.bin --similarity-file my-pairs.tsv --output best
abtt tune docs.parquet --queries q.parquet --qrels qrels.tsv
abtt report vectors.bin report.html
abtt report docs.parquet report.html --queries q.parquet --qrels qrels.tsv
abtt experiment classify vectors.bin --dataset trec --model cnn
abtt experiment classify vectors.bin --file my-texts.tsv --runs 3
abtt experiment learned-mean vectors.bin --dataset trec
abtt experiment learned-mean vectors.bin --model gru --optimizer SGD
abtt experiment lm vectors.bin --mode tied
abtt experiment lm vectors.bin --corpus my-texts --checkpoints saved
abtt experiment output-bias my-model --counts counts.txt
abtt experiment output-bias my-model --counts counts.txt --plot bias.png
abtt experiment am my-model am.zarr --top 1000
abtt experiment am my-model am.zarr --baseline output.zarr
abtt experiment tsne vectors.bin moved.png --words king,queen,man,woman
abtt experiment tsne vectors.bin moved.png --against clean.bin
""".splitlines()
# A group shows the first example of each of these commands.
_FIRST_STEPS = ("run", "tune", "check", "classify", "lm")
# With the flags in a command's examples, these are the ones that `-h` shows.
_USUAL = "--method -D --dim --dtype --word-column --overwrite --dry-run --config --tasks --json"
_FEW_FLAGS = 12


def _examples_of(ctx: click.Context, *names: str) -> list[str]:
    start = " ".join(["abtt", *ctx.command_path.split()[1:], *names, ""])
    return [line for line in _EXAMPLES if line.startswith(start)]


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["is_brief"] = "-h" in args and len(self.params) > _FEW_FLAGS
        return super().parse_args(ctx, args)

    def get_short_help_str(self, limit: int = 0) -> str:
        return super().get_short_help_str(100)  # wrapped, where Click would cut it off

    def examples(self, ctx: click.Context) -> list[str]:
        return _examples_of(ctx)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        summary, _, details = inspect.cleandoc(self.help or "").partition("\n\n")
        examples = (f"  {line}" for line in self.examples(ctx))
        unwrapped = "\n".join(["\b", *examples])
        with formatter.indentation():
            formatter.write_paragraph()
            formatter.write_text(f"{summary}\n\n{unwrapped}\n\n{details}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        is_brief = ctx.meta.get("is_brief")
        usual = " ".join([_USUAL, *self.examples(ctx)]).split()
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                if not is_brief:
                    sections.setdefault(getattr(flag, "heading", "Options"), []).append(row)
                elif set(flag.opts) & set(usual):
                    sections["Options"].append((row[0].partition(" / --no-")[0], row[1]))
        if any(parameter.name == "method" for parameter in self.params):
            sections["Methods"] = [
                (" ".join([name, *(f"[{flag_of(p)}]" for p in method.parameters)]), method.help)
                for name, method in METHODS.items()
            ]
        for heading, rows in sections.items():
            with formatter.section(heading):
                if is_brief and heading == "Methods":
                    names = textwrap.fill(", ".join(METHODS), break_on_hyphens=False)
                    formatter.write_text(f"\b\n{names}")
                else:
                    formatter.write_dl(rows)
        if is_brief:
            formatter.write(f"\nThese are the usual flags. {ctx.command_path} --help shows all.\n")


class CommandGroup(click.Group, Command):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def examples(self, ctx: click.Context) -> list[str]:
        return [line for name in _FIRST_STEPS for line in _examples_of(ctx, name)[:1]]

"""What a program can rely on, read off whichever release is imported.

`python -m support.surface FOLDER` prints it, which is how tests/fixtures/release-N.json is made.
"""

import contextlib
import inspect
import json
import sys
from pathlib import Path

import click
import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

import abtt
from abtt import keywords
from abtt.cli.main import abtt as root
from abtt.job.config import KEYS
from abtt.options import OPTIONS, Options
from abtt.sklearn import AllButTheTop
from support.cli import cli
from support.lakes import documents, write_lake
from support.planted import planted_table

PAIRS = ("--similarity-file", "pairs.tsv")
NIGHTLY = ("--transform", "t.npz", "--incremental", "--max-drift", "0.5")
QUERIES = ("--queries", "queries.parquet", "--qrels", "qrels.txt")
CALLS = {
    "run": ("run", "table.zarr", "out.bin"),
    "run again": ("run", "table.zarr", "out.bin"),
    "run, planned": ("run", "table.zarr", "out.npy", "--dry-run"),
    "convert": ("convert", "out.bin", "out.zarr"),
    "fit": ("fit", "table.zarr", "t.npz"),
    "apply": ("apply", "t.npz", "table.zarr", "out.parquet"),
    "verify": ("verify", "out.zarr"),
    "inspect": ("inspect", "table.zarr"),
    "neighbours": ("neighbours", "table.zarr", "w1"),
    "evaluate": ("evaluate", "table.zarr", *PAIRS),
    "tune": ("tune", "table.zarr", *PAIRS),
    "report": ("report", "table.zarr", "page.html", *PAIRS),
    "wrong usage": ("run", "table.zarr", "other.bin", "-D", "99"),
    "bad input": ("run", "absent.bin", "other.bin"),
    "taken": ("run", "table.zarr", "out.bin", "-D", "2"),
    "run, saving": ("run", "table.zarr", "a.zarr", "--lengths", "sif", "--save-transform", "a.npz"),
    "run, again with drift": ("run", "table.zarr", "a.zarr", "--overwrite"),
    "run, a data set": ("run", "lake", "clean/", *NIGHTLY),
    "run, a data set again": ("run", "lake", "clean/", *NIGHTLY),
    "run, an update planned": ("run", "lake/day=[12]/*.parquet", "clean/", *NIGHTLY, "--dry-run"),
    "run, a part removed": ("run", "lake/day=[12]/*.parquet", "clean/", *NIGHTLY),
    "run, a version": ("run", "lake", "versions/", "--incremental", "--keep-versions", "2"),
    "verify, a data set": ("verify", "versions"),
    "a gate": ("run", "lake", "other/", "--min-rows", "9999"),
    "export": ("export", "t.npz", "t.onnx"),
    "evaluate, retrieval": ("evaluate", "table.zarr", *QUERIES, "--dtype", "bit"),
    "tune, retrieval": ("tune", "table.zarr", *QUERIES, "--overwrite"),
}
BRIEFLY = "--file texts.tsv --model rnn --runs 1 --epochs 1"
EXPERIMENTS = {
    call.split()[0]: ("experiment", *call.split())
    for call in (
        f"classify table.zarr {BRIEFLY} -D 1",
        f"learned-mean table.zarr {BRIEFLY}",
        "lm table.zarr --corpus . --epochs 1",
        "am model am.zarr --epochs 1",
        "output-bias model --counts counts.txt --am am.zarr",
        "tsne table.zarr map.svg --words " + ",".join(f"w{n}" for n in range(30)),
    )
}


def _default(flag):
    """Of a flag that stands for an option, the value that the option then has."""
    value = getattr(Options, flag.name) if flag.name in OPTIONS else flag.to_info_dict()["default"]
    return list(value) if isinstance(value, tuple) else value


def _choices(flag):
    return getattr(OPTIONS.get(flag.name, flag.type), "choices", ())


def commands(group=root, prefix=""):
    """For each command, its arguments in order, whether each flag takes a value, and which."""
    found = {}
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            found |= commands(command, f"{prefix}{name} ")
            continue
        options = [p for p in command.params if isinstance(p, click.Option)]
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        found[prefix + name] = {
            "arguments": [p.nargs for p in arguments],
            "flags": {f: not p.is_flag for p in options for f in (*p.opts, *p.secondary_opts)},
            "defaults": {p.opts[0]: d for p in options if (d := _default(p)) is not None},
            "choices": sorted(f"{p.opts[0]} {choice}" for p in options for choice in _choices(p)),
        }
    return found


def _parameters(function):
    named = (p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD)
    return [
        [p.name, p.kind != p.KEYWORD_ONLY, None if p.default is p.empty else repr(p.default)]
        for p in named
    ]


def python_names():
    """Each public name, with the name, positionality and default of any parameters."""
    found = {name: getattr(abtt, name) for name in abtt.__all__}
    for owner in (abtt.Embeddings, abtt.Transform, abtt.AbttError):
        members = (name for name in vars(owner) if name[0] != "_" or name == "__init__")
        found |= {f"{owner.__name__}.{name}": getattr(owner, name) for name in members}
    for name in ("__init__", "fit", "partial_fit", "transform"):
        found[f"AllButTheTop.{name}"] = getattr(AllButTheTop, name)
    del found["Transform.__init__"]  # a transform comes from fit or load
    functions = {
        name
        for name, value in found.items()
        if inspect.isfunction(value) or inspect.ismethod(value)
    }
    return {name: _parameters(v) if name in functions else [] for name, v in found.items()}


def python_keywords():
    """Those that each function takes through `**options`."""
    functions = ("Open", "Fit", "Save", "Run", "Inspect", "Neighbours", "Evaluate", "Tune")
    return {name.lower(): sorted(getattr(keywords, name).__annotations__) for name in functions}


def fields_of(value, path=""):
    """The path and JSON type of every field that is not null."""
    if isinstance(value, dict):
        return {f for key, inner in value.items() for f in fields_of(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {f for inner in value for f in fields_of(inner, f"{path}[]")}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path if value is None else f"{path}: {kind}"}


def results(folder):
    words, vectors = planted_table(folder)
    write_lake(folder / "lake", documents(vectors, nulls={1}))
    pq.write_table(documents(vectors[:30] + 0.1).drop_columns("text"), folder / "queries.parquet")
    (folder / "qrels.txt").write_text("".join(f"{2**60 + n} 0 {words[n]} 1\n" for n in range(30)))
    return _results_of(CALLS, folder)


def experiment_results(folder):
    words, vectors = planted_table(folder, rows=60)
    lines = [" ".join(words[start : start + 20]) for start in range(40)] * 3
    (folder / "texts.tsv").write_text("".join(f"{n % 2}\t{x}\n" for n, x in enumerate(lines)))
    for part in ("train", "valid", "test"):
        (folder / f"{part}.txt").write_text("\n".join(lines))
    (folder / "counts.txt").write_text("".join(f"{w} {n}\n" for n, w in enumerate(words, 1)))
    (folder / "model").mkdir()
    (folder / "model/vocab.json").write_text(json.dumps(words))
    layer = {"lm_head.weight": vectors / 9, "lm_head.bias": np.linspace(0, 1, 60, dtype="f4")}
    safetensors.numpy.save_file(layer, folder / "model/model.safetensors")
    return _results_of(EXPERIMENTS, folder)


def _results_of(calls, folder):
    found = {}
    for name, arguments in calls.items():
        done = cli(*arguments, "--json", cwd=folder, code=None)
        found[name] = {
            "exit": done.returncode,
            "fields": sorted(fields_of(json.loads(done.stdout))),
        }
    return found


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        surface = {
            "commands": commands(),
            "job_keys": sorted(KEYS),
            "python": python_names(),
            "keywords": python_keywords(),
            "results": results(Path(sys.argv[1], "jobs")),
            "experiments": experiment_results(Path(sys.argv[1], "experiments")),
        }
    print(json.dumps(surface, indent=1))

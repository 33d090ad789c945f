"""Runs and times one contender."""

import compileall
import os
import shutil
import sys
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import abtt
import standins
from abtt import kernel
from measure import measure, warm

sys.path.append(str(Path(__file__).parents[1]))
from support.releases import previous_release

ABTT = [sys.executable, "-m", "abtt"]
PEER = [sys.executable, Path(__file__).with_name("peers.py")]
DIM = 300


class Bench:
    def __init__(self, folder, rows, repeats):
        self.folder, self.rows, self.repeats = folder, rows, repeats
        self.out = folder / "out"

    @cached_property
    def binary(self):
        return standins.word2vec_binary(self.folder / f"{self.rows}x{DIM}.bin", self.rows, DIM)

    def binary_with_glove(self):
        """It starts with the GloVe slice, so tasks have real answers. The caller deletes it."""
        glove = abtt.open(glove_slice() / "glove.bin")
        first = [word.encode() for word in glove.words.to_pylist()], glove.vectors.compute()
        return standins.word2vec_binary(self.folder / "with-glove.bin", self.rows, DIM, first)

    @cached_property
    def previous(self):
        """The previous release's command, with the same kernel."""
        code = previous_release(self.folder / "previous-release")
        if kernel.compiled:
            shutil.copy(kernel.compiled.__file__, code / "abtt")
        compileall.compile_dir(code, quiet=1)
        return ["env", f"PYTHONPATH={code}", *ABTT]

    def alternate(self, *contenders, repeats=None):
        """The runs of each (source, command), taken in turns.

        Each run starts with its source cached and no output.
        """
        runs = [[] for _ in contenders]
        for _ in range(repeats or self.repeats):
            for own, (source, command) in zip(runs, contenders, strict=True):
                self.out.mkdir(exist_ok=True)
                warm(source)
                own.append(measure(command))
                shutil.rmtree(self.out)
                print(f"  {' '.join(map(str, command[1:]))}: {own[-1]}", file=sys.stderr)
        return runs

    def time(self, source, *command, repeats=None):
        """The run of median time."""
        [runs] = self.alternate((source, command), repeats=repeats)
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def ours(self, source, suffix, *flags, repeats=None):
        dest = self.out / f"o{suffix}"
        return self.time(source, *ABTT, "run", source, dest, "--json", *flags, repeats=repeats)

    def peer(self, name, source, suffix, *arguments):
        return self.time(
            source, *PEER, name, source, self.out / f"o{suffix}", *arguments, repeats=1
        )

    @contextmanager
    def store(self):
        """The stand-in as a store. Made by `run`, it keeps no moments, so a fit has to read it."""
        store = self.folder / "ours.zarr"
        try:
            measure([*ABTT, "run", self.binary, store, "-D", 0, "--overwrite"])
            yield store
        finally:
            shutil.rmtree(store, ignore_errors=True)


def glove_slice():
    if "ABTT_GLOVE" not in os.environ:
        sys.exit("Set ABTT_GLOVE to the folder that tests/glove-slice fills.")
    return Path(os.environ["ABTT_GLOVE"])


def faster(work, ours, name, peer):
    return work, ours, f"{name}: {peer}", f"{peer.seconds / ours.seconds:.1f}× faster"


def verdict(is_met):
    return "met" if is_met else "**missed**"

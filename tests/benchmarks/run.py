"""Prints the performance tables: python tests/benchmarks/run.py FOLDER [CASE ...]

FOLDER keeps the generated stand-ins between runs. Run nothing else meanwhile.
"""

import argparse
import shutil
import sys
from functools import cached_property
from pathlib import Path

import standins
from measure import measure, warm

HERE = Path(__file__).parent
ABTT = [sys.executable, "-m", "abtt"]
PEER = [sys.executable, HERE / "peers.py"]
DIM = 300


class Bench:
    def __init__(self, folder, rows, repeats):
        self.folder, self.rows, self.repeats = folder, rows, repeats
        self.out = folder / "out"

    @cached_property
    def binary(self):
        return standins.word2vec_binary(self.folder / f"{self.rows}x{DIM}.bin", self.rows, DIM)

    def time(self, source, *command, repeats=None):
        """The run of median time. Each starts with the source cached and no output."""
        runs = []
        for _ in range(repeats or self.repeats):
            self.out.mkdir(exist_ok=True)
            warm(source)
            runs.append(measure(command))
            shutil.rmtree(self.out)
        print(f"  {' '.join(map(str, command[2:]))}: {'; '.join(map(str, runs))}", file=sys.stderr)
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def ours(self, source, suffix, *flags, repeats=None):
        dest = self.out / f"o{suffix}"
        return self.time(source, *ABTT, "run", source, dest, "--json", *flags, repeats=repeats)

    def peer(self, name, source, suffix, *arguments):
        return self.time(
            source, *PEER, name, source, self.out / f"o{suffix}", *arguments, repeats=1
        )

    def limit(self, source, rows, dim):
        """Seconds for the copy and the product together, and a description."""
        run = self.time(source, *PEER, "limit", source, self.out / "copy", rows, dim)
        copy, product, sync = map(float, run.output.split())
        text = f"copy {copy:.1f} s + XᵀX {product:.1f} s (its sync, not counted: {sync:.1f} s)"
        return copy + product, text


def faster(work, ours, name, peer):
    return work, ours, f"{name}: {peer}", f"{peer.seconds / ours.seconds:.1f}× faster"


def binary(bench):
    ours, peer = bench.ours(bench.binary, ".bin"), bench.peer("script", bench.binary, ".bin")
    yield faster("Binary to binary", ours, "the script", peer)
    seconds, text = bench.limit(bench.binary, bench.rows, DIM)
    yield "The same", ours, f"the limit: {text}", f"{ours.seconds / seconds:.2f}× its time"
    yield faster("Binary to Zarr", bench.ours(bench.binary, ".zarr"), "the script, to binary", peer)


def gzip(bench):
    source = standins.gzipped(bench.binary)
    ours, peer = bench.ours(source, ".bin"), bench.peer("script", source, ".bin")
    yield faster("Gzipped binary to binary", ours, "the script", peer)


def zarr(bench):
    store, plain = bench.folder / "ours.zarr", bench.folder / "plain.zarr"
    try:
        # Made by `run`, the store keeps no moments, so both sides pass over the rows for them.
        measure([*ABTT, "run", bench.binary, store, "-D", 0, "--overwrite"])
        ours = bench.ours(store, ".zarr")
        measure([*PEER, "default_zarr", store, plain])
        shutil.rmtree(store)
        yield faster("Zarr to Zarr", ours, "dask.array", bench.peer("dask_array", plain, ".zarr"))
    finally:
        for path in (store, plain):
            shutil.rmtree(path, ignore_errors=True)


CASES = {case.__name__: case for case in (binary, gzip, zarr)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="runs of abtt; a peer runs once")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.folder.resolve(), arguments.rows, arguments.repeats)
    print("| Work | abtt | Compared with | Ratio |\n|---|---|---|---|")
    for name in arguments.cases or CASES:
        for row in CASES[name](bench):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()

"""Prints the performance table: python tests/benchmarks/run.py FOLDER [CASE ...]

FOLDER keeps the 3M stand-in between runs. Run nothing else meanwhile.
"""

import argparse
import compileall
from pathlib import Path

import abtt
import cluster_cases
import model_cases
import other_cases
import postgres_cases
import request_cases
import retrieval_cases
import size_cases
import table_cases
import targets
from bench import Bench

TARGETS = [
    targets.binary,
    targets.text,
    targets.parquet,
    targets.script_and_scaling,
]
SIZES = [size_cases.zarr, size_cases.long, size_cases.wide]
OTHERS = [
    targets.script,
    targets.answers,
    targets.tuning,
    other_cases.fits,
    other_cases.workers,
    other_cases.analyses,
    other_cases.lookups,
    retrieval_cases.retrieval,
    model_cases.fasttext,
    postgres_cases.pgvector_banking77,
    postgres_cases.pgvector_standin,
]
CLUSTERS = [
    cluster_cases.scaling,
    cluster_cases.two_workers,
    request_cases.s3_requests,
    cluster_cases.moto,
    cluster_cases.seaweedfs,
]
TABLES = [
    table_cases.long_keys,
    table_cases.huge_pages,
    table_cases.wide_parts,
    table_cases.small_parts,
    table_cases.nightly,
]
CASES = {case.__name__: case for case in TARGETS + SIZES + OTHERS + CLUSTERS + TABLES}
HEADS = {
    4: ("Work", "abtt", "Compared with", "Ratio"),
    5: ("Work", "Target", "abtt", "Compared with", "Result"),
    7: postgres_cases.HEAD,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: the targets")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each contender")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # pip has done this for the peers, but does not for an editable install.
    compileall.compile_dir(Path(abtt.__file__).parent, quiet=1)
    bench = Bench(arguments.folder.resolve(), arguments.rows, arguments.repeats)
    width = None
    for name in arguments.cases or [case.__name__ for case in TARGETS]:
        for row in CASES[name](bench):
            if len(row) != width:
                width = len(row)
                print(f"\n| {' | '.join(HEADS[width])} |\n|{'---|' * width}")
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()

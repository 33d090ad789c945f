"""Prints the performance table: python tests/benchmarks/run.py FOLDER [CASE ...]

FOLDER keeps the 3M stand-in between runs. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

import cluster_cases
import model_cases
import other_cases
import retrieval_cases
import table_cases
import targets
from bench import Bench

TARGETS = [targets.binary, targets.gzip, targets.text, targets.zarr, targets.long, targets.wide]
OTHERS = [
    other_cases.fits,
    other_cases.workers,
    other_cases.analyses,
    other_cases.lookups,
    retrieval_cases.retrieval,
    model_cases.fasttext,
]
CLUSTERS = [cluster_cases.moto, cluster_cases.seaweedfs]
TABLES = [
    table_cases.long_keys,
    table_cases.huge_pages,
    table_cases.wide_parts,
    table_cases.small_parts,
    table_cases.nightly,
]
CASES = {case.__name__: case for case in TARGETS + OTHERS + CLUSTERS + TABLES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: the first six")
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="runs of abtt; a peer runs once")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.folder.resolve(), arguments.rows, arguments.repeats)
    print("| Work | abtt | Compared with | Ratio |\n|---|---|---|---|")
    for name in arguments.cases or [case.__name__ for case in TARGETS]:
        for row in CASES[name](bench):
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()

"""Memory, disk and time for Parquet tables as lakes hold them."""

import json
import shutil
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import abtt
import table_standins
from bench import ABTT, verdict
from measure import spread

METHOD = ("--method", "abtt")
DESTINATIONS = {
    ".parquet": ["o.parquet"],
    "--no-keep-columns": ["o.parquet", "--no-keep-columns"],
    "a data set": ["o/"],
    ".zarr": ["o.zarr"],
}


@contextmanager
def _made(bench, name, write, *arguments):
    folder = bench.folder / f"stand-in-{name}"
    folder.mkdir()
    try:
        write(folder / name, *arguments)
        yield folder / name
    finally:
        shutil.rmtree(folder)


@contextmanager
def _watching_disk(folder):
    """Gives a list that gains the bytes in the folder 20 times a second."""
    sizes, finished = [0], threading.Event()

    def watch():
        while not finished.wait(0.05):
            with suppress(OSError):  # a file was moved meanwhile
                sizes.append(sum(512 * path.stat().st_blocks for path in folder.rglob("*")))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        finished.set()
        watcher.join()


def _against_plan(bench, work, source, *flags):
    for name, (dest, *more) in DESTINATIONS.items():
        command = [*ABTT, "run", source, f"{bench.out}/{dest}", "--json", *METHOD, *more, *flags]
        trial = subprocess.run([*command, "--dry-run"], capture_output=True, text=True, check=False)
        if trial.returncode:
            yield f"{work}, {name}", "refused", " ".join(trial.stderr.split()), ""
            continue
        with _watching_disk(bench.out) as sizes:
            run = bench.time(source, *command, repeats=1)
        plan = json.loads(trial.stdout)["plan"]
        memory, limit, disk = (plan[f"{key}_bytes"] for key in ("memory", "memory_limit", "disk"))
        yield (
            f"{work}, {name}",
            f"{run.peak_bytes / 1e6:.0f} MB of memory, {max(sizes) / 1e6:.0f} MB of disk",
            f"planned {memory / 1e6:.0f} MB (limit {limit / 1e6:.0f}) and {disk / 1e6:.0f} MB",
            f"{run.peak_bytes / limit:.2f} of the limit, {max(sizes) / disk:.2f} of the disk",
        )


def long_keys(bench):
    with _made(bench, "passages.parquet", table_standins.passages) as source:
        yield from _against_plan(bench, "2 kB keys", source, "--memory-limit", "300MB")


def huge_pages(bench):
    with _made(bench, "duckdb.parquet", table_standins.by_duckdb) as source:
        for limit in ("300MB", "560MB"):
            yield from _against_plan(bench, f"DuckDB's at {limit}", source, "--memory-limit", limit)


def wide_parts(bench):
    with _made(bench, "wide", table_standins.parts, 200, 50, 1536) as source:
        yield from _against_plan(bench, "200 parts of 50 × 1,536", source)


def small_parts(bench):
    with _made(bench, "parts", table_standins.parts, 2000, 250, 384) as parts:
        table_standins.joined(parts, one := parts.with_name("one.parquet"))
        for name in (".parquet", "a data set"):
            dest = f"{bench.out}/{DESTINATIONS[name][0]}"
            commands = [(each, [*ABTT, "run", each, dest, *METHOD]) for each in (parts, one)]
            many, single = ([run.seconds for run in runs] for runs in bench.alternate(*commands))
            ratio = statistics.median(many) / statistics.median(single)
            yield (
                f"2,000 parts to {name}",
                "≤ 2× the time of one file",
                spread(many),
                f"One file: {spread(single)}",
                f"{ratio:.1f}× its time: {verdict(ratio <= 2)}",
            )


def nightly(bench, parts=1000, rows=1000, dim=384):
    """In this process, once its modules are loaded, so that start-up is left aside."""

    def seconds(source, dest):
        started = time.perf_counter()
        abtt.run(source, f"{dest}/", transform=frozen, incremental=True, max_drift=0.5)
        return time.perf_counter() - started

    with _made(bench, "lake", table_standins.parts, parts, rows, dim) as lake:
        frozen, dest = lake.with_name("t.npz"), lake.with_name("clean")
        abtt.fit(lake / "part-00000.parquet", method="abtt").save(frozen)
        seconds(lake / "part-00000.p*", lake.with_name("warm-up"))
        full, updates = seconds(lake, dest), []
        for number in range(parts, parts + bench.repeats):
            table_standins.add_part(lake, number, rows, dim)
            updates.append(seconds(lake, dest))
        update = statistics.median(updates)
        work, share = f"One part added to {parts:,}", f"{update / full:.1%} of its time"
        yield work, f"{update:.2f} s", f"all parts: {full:.1f} s", share

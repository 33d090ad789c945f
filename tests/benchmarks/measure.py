"""Wall time and peak memory of a whole process tree, and its time under Python's lock."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

SAMPLES_A_SECOND = 100


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    output: str
    processor_seconds: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e6:,.0f} MB"


def peak_of(pid):
    """The kernel's own high-water mark where there is one, so that no spike is missed."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return psutil.Process(pid).memory_info().rss


def spread(seconds):
    """The median and the range."""
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def _processor_seconds_of_children():
    times = os.times()
    return times.children_user + times.children_system


def measure(command):
    """Peak memory is the sum of the peaks of every process in the tree."""
    os.sync()  # so that no run pays for the writes of the one before
    peaks, finished = {}, threading.Event()

    def watch():
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                for each in (root, *root.children(recursive=True)):
                    peaks[each.pid] = max(peaks.get(each.pid, 0), peak_of(each.pid))

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, used = time.perf_counter(), _processor_seconds_of_children()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        root = psutil.Process(process.pid)
        watcher = threading.Thread(target=watch)
        watcher.start()
        code = process.wait()
        seconds = time.perf_counter() - started
        finished.set()
        watcher.join()
        out.seek(0)
        err.seek(0)
        if code:
            raise RuntimeError(f"{command} exited with {code}:\n{err.read()[-2000:]}")
        used = _processor_seconds_of_children() - used
        return Measured(seconds, sum(peaks.values()), out.read(), used)


def lock_sampler(samples: Path):
    """Goes before a command, which then runs on one core while py-spy watches from another."""
    watched, watching, *_ = sorted(os.sched_getaffinity(0))
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
    spy += ["--rate", SAMPLES_A_SECOND, "--format", "raw", "--output", samples]
    return ["taskset", "-c", watching, *spy, "--", "taskset", "-c", watched]


def seconds_under_lock(samples: Path):
    """For how long Python's global lock was held, imports aside."""
    # A sample that is taken without pausing can hold any bytes in place of a name.
    lines = samples.read_bytes().split(b"\n")
    stacks = (line.rpartition(b" ") for line in lines if b"importlib" not in line)
    return sum(int(count) for *_, count in stacks if count.isdigit()) / SAMPLES_A_SECOND


def warm(path: Path):
    """Read a file or folder, so that every contender finds it in the page cache, if it fits."""
    buffer = bytearray(1 << 24)
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with open(file, "rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass

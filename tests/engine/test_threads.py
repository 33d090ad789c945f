"""How many threads a run uses, and that its result does not depend on them."""

import os
import re

import pyarrow as pa
import pytest
from threadpoolctl import threadpool_info

import abtt
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Workload
from abtt.engine.scheduler import open_runner
from abtt.options.records import ResourceOptions
from support.cli import cli, result_of
from support.tables import make_table, word2vec_binary


@pytest.mark.parametrize("suffix", ["bin", "txt", "parquet"])
def test_any_number_of_threads_gives_the_same_bytes(source, tmp_path, suffix):
    cli("convert", source, table := tmp_path / f"in.{suffix}")
    results = set()
    for threads in (1, 2, 16):
        dest = tmp_path / f"{threads}.{suffix}"
        record = abtt.run(table, dest, components=2, chunk_rows=16, threads=threads)
        assert record["plan"]["tasks_at_once"] == threads
        results.add(dest.read_bytes())
    assert len(results) == 1
    assert abtt.run(table, dest, components=2, chunk_rows=16)["status"] == "already-done"


@pytest.mark.parametrize("limit", ["600MB", "215MB"])
def test_the_plan_names_the_limit_that_would_free_the_threads(tmp_path, limit):
    (source := tmp_path / "in.bin").write_bytes(word2vec_binary(*make_table(100, 300)))
    command = ("run", source, tmp_path / "out.bin", "--dry-run", "--threads", 200)
    held = cli(*command, "--memory-limit", limit)
    assert re.search(r"holds only \d+ of the 200 threads", held.stderr)
    [enough] = re.findall(r"--memory-limit (\d+)MB would free", held.stdout)
    freed = result_of(*command, "--memory-limit", f"{enough}MB")
    assert freed["plan"]["tasks_at_once"] == 200
    assert not freed["plan"]["memory_limit_for_all_threads_bytes"]
    less = result_of(*command, "--memory-limit", f"{int(enough) - 1}MB")
    assert less["plan"]["tasks_at_once"] == 199


@pytest.mark.parametrize("cluster", [{"workers": 2}, {"scheduler": "tcp://127.0.0.1:1"}])
def test_threads_cannot_go_with_a_cluster(source, tmp_path, cluster):
    with pytest.raises(abtt.UsageError, match="threads= is for a run without a cluster"):
        abtt.run(source, tmp_path / "out.bin", threads=2, **cluster)


def test_the_libraries_pools_keep_within_the_threads_and_are_put_back():
    before = pa.cpu_count()
    with open_runner(Workload(8), ResourceOptions(threads=1), Monitor()):
        assert pa.cpu_count() == 1
        assert all(p["num_threads"] == 1 for p in threadpool_info() if p["user_api"] == "blas")
    assert pa.cpu_count() == before


def test_an_analysis_takes_threads(source):
    assert result_of("inspect", source, "--threads", 1) == result_of("inspect", source)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's affinity")
def test_by_default_only_the_allowed_cores_count(source, tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        record = result_of("run", source, tmp_path / "out.bin", "--dry-run", fresh=True)
    finally:
        os.sched_setaffinity(0, allowed)
    assert record["plan"]["tasks_at_once"] == 2  # one core, and the spare thread

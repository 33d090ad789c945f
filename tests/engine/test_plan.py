import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abtt
from abtt.engine.plan import Workload, default_block_rows, make_plan
from abtt.options.declaring import parse_size
from support.cli import result_of
from support.tables import make_table, word2vec_binary

GB = 10**9


@settings(max_examples=300)
@given(
    dim=st.integers(1, 9000),
    cores=st.integers(1, 128),
    limit=st.integers(10**8, 8 * GB),
    streamed=st.booleans(),
    held=st.integers(2, 8),
)
def test_a_plan_fits_its_limit_or_is_refused(dim, cores, limit, streamed, held):
    work = Workload(dim, streamed, held_copies=held)
    if work.peak_bytes(64, 1) > limit:
        with pytest.raises(abtt.UsageError, match="Allow at least") as refusal:
            make_plan(work, cores, 64 * GB, limit)
        advised = parse_size(re.search(r"at least (\w+)", str(refusal.value))[1])
        assert make_plan(work, cores, 64 * GB, advised).peak_bytes <= advised
    else:
        plan = make_plan(work, cores, 64 * GB, limit)
        assert plan.peak_bytes <= limit
        assert 1 <= plan.threads <= cores


@given(dim=st.integers(1, 4096), cores=st.integers(1, 64))
def test_by_default_chunks_do_not_depend_on_the_machine(dim, cores):
    plan = make_plan(Workload(dim), cores, 16 * GB)
    assert plan.sizes.block_rows == default_block_rows(dim)


def test_sizes():
    assert [parse_size(s) for s in ("600MB", "2GiB", "1.5 g", 4096)] == [6e8, 2**31, 1.5e9, 4096]
    for bad in ("lots", "-1GB", "0", "1e9x", True):
        with pytest.raises(abtt.UsageError):
            parse_size(bad)


@pytest.mark.exhaustive
def test_measured_memory_stays_within_the_plan(tmp_path):
    source = tmp_path / "big.bin"
    source.write_bytes(word2vec_binary(*make_table(80_000, 300)))
    record = result_of("run", source, tmp_path / "out.zarr", "--memory-limit", "240MB", fresh=True)
    assert record["plan"]["chunk_rows"] < default_block_rows(300)
    assert record["peak_memory_bytes"] <= record["plan"]["memory_bytes"] <= 240e6


@pytest.mark.parametrize("dim", [300, 320, 384])
def test_the_default_limit_holds_sixteen_threads_for_binary_files(tmp_path, dim):
    words, vectors = make_table(20, dim)

    def threads(words, dest):
        (tmp_path / "in.bin").write_bytes(word2vec_binary(words, vectors))
        planned = result_of("run", "in.bin", dest, "--threads", 16, "--dry-run", cwd=tmp_path)
        return planned["plan"]["tasks_at_once"]

    assert threads(words, "out.bin") == 16
    assert threads(words, "out.bin.gz") == threads([30 * word for word in words], "out.bin") < 16


def test_a_binary_task_lets_each_block_go_before_it_reads_the_next(tmp_path):
    source = tmp_path / "in.bin"
    source.write_bytes(word2vec_binary(*make_table(20_000, 300)))
    abtt.run(source, tmp_path / "imports.bin", limit=10)
    tracemalloc.start()
    try:
        abtt.run(source, tmp_path / "out.bin", threads=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * default_block_rows(300) * 4 * 300

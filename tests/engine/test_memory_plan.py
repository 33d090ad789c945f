"""The plan and the blocks follow what a table's rows and pages weigh. Benchmarks measure them."""

import json
import platform
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import abtt
from abtt.table import word_arrays


def vectors(rows, dim):
    values = np.random.default_rng(0).standard_normal(rows * dim, np.float32)
    return pa.FixedSizeListArray.from_arrays(values, dim)


def plan_of(source, **options):
    return abtt.run(source, source.with_name("out.zarr"), method="abtt", dry_run=True, **options)[
        "plan"
    ]


@pytest.mark.parametrize("distinct", [3, 3000])
def test_long_keys_make_blocks_short_even_from_a_dictionary(tmp_path, distinct):
    keys = [f"{row % distinct:08000}" for row in range(3000)]
    pq.write_table(pa.table({"word": keys, "v": vectors(3000, 8)}), tmp_path / "in.parquet")
    assert plan_of(tmp_path / "in.parquet")["chunk_rows"] == 1024


def test_long_keys_of_text_make_a_stores_chunks_short(tmp_path):
    keys = [f"k{row:08000}" for row in range(1500)]
    (tmp_path / "in.txt").write_text("".join(f"{key} {n} 1.5\n" for n, key in enumerate(keys)))
    abtt.run(tmp_path / "in.txt", tmp_path / "out.zarr", components=0)
    array = json.loads((tmp_path / "out.zarr/vectors/zarr.json").read_text())
    assert array["chunk_grid"]["configuration"]["chunk_shape"] == [1024, 2]
    stored = abtt.open(tmp_path / "out.zarr")
    assert stored.words.to_pylist() == keys
    np.testing.assert_allclose(stored.vectors.compute()[:, 0], np.arange(1500) - 749.5, atol=1e-3)


def test_a_huge_page_is_planned_for_or_refused(tmp_path):
    table = pa.table({"word": list(map(str, range(28_000))), "v": vectors(28_000, 256)})
    plain = {"use_dictionary": False, "compression": "none"}
    pq.write_table(table, tmp_path / "usual.parquet", **plain)
    huge = {"data_page_size": 1 << 30, "max_rows_per_page": 1 << 30}
    pq.write_table(table, tmp_path / "huge.parquet", **plain, **huge)
    assert plan_of(tmp_path / "usual.parquet", memory_limit="250MB")["memory_bytes"] <= 250e6
    with pytest.raises(abtt.UsageError, match=r"MB of Parquet pages need 2\d\d"):
        plan_of(tmp_path / "huge.parquet", memory_limit="250MB")


@pytest.mark.parametrize("rows", [1, 2001])
def test_a_huge_row_is_refused_before_it_is_decoded(tmp_path, monkeypatch, rows):
    offsets = np.append(0, 34_000_000 + 4 * np.arange(rows)).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.float16))
    table = pa.table({"word": list(map(str, range(rows))), "v": lists})
    pq.write_table(table, tmp_path / "in.parquet", write_statistics=False)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(abtt.InputError, match=r"34,00\d,000 values"):
        plan_of(tmp_path / "in.parquet")


def test_small_parts_share_their_moments(tmp_path):
    (tmp_path / "parts").mkdir()
    for n in range(40):
        table = pa.table({"word": [f"{n}a", f"{n}b"], "v": vectors(2, 512)})
        pq.write_table(table, tmp_path / f"parts/{n}.parquet")
    assert 8 * 512**2 < plan_of(tmp_path / "parts")["disk_bytes"] < 2 * 8 * 512**2


def test_words_are_hashed_and_gathered_alike_however_many_there_are():
    tokens = [b"%d" % n * (n * 37 % 9000) for n in range(300)]
    words = word_arrays.from_list(tokens)
    alone = [word_arrays.hashes(word_arrays.from_list([token]))[0] for token in tokens]
    assert word_arrays.hashes(words).tolist() == alone
    offsets, data = word_arrays.offsets_and_data(words)
    backwards = word_arrays.from_ranges(data, offsets[-2::-1], np.diff(offsets)[::-1])
    assert backwards.to_pylist() == tokens[::-1]


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="jemalloc")
@pytest.mark.parametrize("suffix", [".txt", ".parquet"])
def test_the_default_limit_holds_eight_threads_of_the_command(tmp_path, suffix):
    table = pa.table({"word": list(map(str, range(100))), "v": vectors(100, 300)})
    pq.write_table(table, source := tmp_path / "in.parquet")
    if suffix == ".txt":
        abtt.convert(source, source := tmp_path / "in.txt")
    command = ["run", source, tmp_path / f"out{suffix}", "--threads", "8", "--dry-run", "--json"]
    command += ["--method", "abtt"]
    done = subprocess.run([sys.executable, "-m", "abtt", *command], capture_output=True, check=True)
    assert json.loads(done.stdout)["plan"]["tasks_at_once"] == 8

"""The methods rotate and none, on a cluster and from night to night."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.lakes import documents, read_lake, write_lake

RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(300, 12)) * np.linspace(3, 0.5, 12) + 2).astype(np.float32)


def test_workers_rotate_to_the_laptops_bits(cluster, source, tmp_path):
    job = {"method": "rotate", "dim": 45, "chunk_rows": 16}
    abtt.run(source, tmp_path / "a.npy", **job)
    abtt.run(source, tmp_path / "b.npy", scheduler=cluster.address, **job)
    assert (tmp_path / "a.npy").read_bytes() == (tmp_path / "b.npy").read_bytes()


@pytest.mark.parametrize("is_saved", [False, True])
def test_none_keeps_doubles_and_updates_only_new_parts(tmp_path, is_saved):
    doubles, dest = RNG.normal(size=(40, 5)), f"{tmp_path}/o/"
    lake = write_lake(tmp_path / "lake", documents(doubles[:30], form="doubles"))
    cli("fit", lake, tmp_path / "t.npz", "--method", "none")
    how = ("--transform", tmp_path / "t.npz") if is_saved else ("--method", "none")
    cli("run", lake, dest, "--incremental", *how)
    pq.write_table(documents(doubles[30:], 30, form="doubles"), lake / "day=3/part-1.parquet")
    record = result_of("run", lake, dest, "--incremental", *how)
    assert (record["parts"]["written"], record["transform"]["method"]) == (1, "none")
    assert read_lake(dest)["embedding"].to_pylist() == doubles.tolist()


def test_none_does_not_carry_on_another_methods_result(tmp_path):
    lake, dest = write_lake(tmp_path / "lake", documents(ROWS)), f"{tmp_path}/o/"
    abtt.run(lake, dest, 1, incremental=True)
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(lake, dest, incremental=True, method="none")

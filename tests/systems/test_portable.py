"""The main job and its promises, by means that Linux, macOS and Windows all have."""

import gzip
import json
import os
import signal
from contextlib import contextmanager

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import zarr

import abtt
from abtt.formats.sinks import SINKS
from abtt.jobs.config import read_job
from support.cli import PAUSE, cli, finish, interrupted, result_of
from support.lakes import documents, read_lake, write_lake
from support.servers import wait_until
from support.tables import all_but_the_top, content_of, glove_text, read, word2vec_binary

NAMES = [*(f"out{sink.suffix}" for sink in SINKS), "out.bin.gz"]
WRITING = ("abtt.engine.steps:checkpointed", 4)


def plainly_read(path):
    """The vectors of a result, without the product."""
    if path.suffix == ".zarr":
        return zarr.open_group(path, mode="r")["vectors"][:]
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".safetensors":
        return next(iter(safetensors.numpy.load(path.read_bytes()).values()))
    if path.suffix in (".parquet", ""):
        return np.array(pq.read_table(path).columns[-1].to_pylist())
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".bin" not in path.suffixes:
        assert b"\r" not in data
        return np.array([line.split()[1:] for line in data.splitlines()[-500:]], float)
    rows, at = [], data.index(b"\n")
    while (at := data.find(b" ", at)) > 0:
        rows.append(np.frombuffer(data, "<f4", 12, at + 1))
        at += 1 + 4 * 12
    return np.array(rows)


def assert_processed(path, table, components):
    np.testing.assert_allclose(plainly_read(path), all_but_the_top(table[1], components), atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_each_destination_is_written_left_alone_and_overwritten(table, tmp_path, name):
    (folder := tmp_path / "é 語").mkdir()
    (packed := folder / "a.bin.gz").write_bytes(gzip.compress(word2vec_binary(*table)))
    (text := folder / "a.txt").write_bytes(glove_text(*table, end=b"\r\n"))
    dest, path = f"{folder}{os.sep}{name.replace('/', os.sep)}", folder / name
    for source, components in ((packed, 1), (text, 2)):
        options = {"chunk_rows": 56, "overwrite": source == text}
        assert abtt.run(source, dest, components, **options)["status"] == "done"
        assert_processed(path, table, components)
        assert read(path)[0] == table[0]
        assert abtt.run(source, dest, components, **options)["status"] == "already-done"
        with pytest.raises(abtt.DestinationExistsError):
            abtt.run(source, dest, 3)
    assert not list(folder.glob("*.abtt-work"))


@pytest.mark.parametrize("name", ["out.zarr", "out.bin", "out/"])
def test_versions(source, table, tmp_path, name):
    for components in (1, 2, 3):
        abtt.run(source, f"{tmp_path}/{name}", components, keep_versions=2)
    pointer = json.loads((tmp_path / name / "current.json").read_bytes())
    assert "\\" not in pointer["path"]
    assert_processed(tmp_path / name / pointer["path"], table, 3)
    assert sorted(os.listdir(tmp_path / name)) == ["current.json", *pointer["versions"]]


def test_a_data_set_by_a_glob_and_its_update(table, tmp_path):
    lake, dest = write_lake(tmp_path / "lake", documents(table[1])), f"{tmp_path / 'out'}{os.sep}"
    cli("fit", lake / "day=*" / "*.parquet", tmp_path / "t.npz", "-D", 1)
    options = {"transform": tmp_path / "t.npz", "incremental": True}
    abtt.run(lake, dest, **options)
    (lake / "day=3/part-0.parquet").unlink()
    abtt.run(lake, dest, **options)
    found = read_lake(tmp_path / "out")["embedding"].to_pylist()
    np.testing.assert_allclose(found, all_but_the_top(table[1], 1)[:334], atol=1e-5)
    parts = json.loads((tmp_path / ".out.abtt.json").read_bytes())["parts"]
    assert list(parts) == ["day=1/part-0.parquet", "day=2/part-0.parquet"]


def test_a_source_rewritten_with_its_old_size_and_time_is_new(source, table, tmp_path):
    abtt.run(source, tmp_path / "out.bin")
    status = source.stat()
    source.write_bytes(word2vec_binary(table[0], -table[1]))
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert abtt.run(source, tmp_path / "out.bin", overwrite=True)["status"] == "done"


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_a_read_only_result_is_overwritten_and_stays_read_only(source, table, tmp_path, name):
    def files():
        return [f for f in (tmp_path / name, *(tmp_path / name).rglob("*")) if f.is_file()]

    abtt.run(source, tmp_path / name)
    for file in files():
        file.chmod(0o444)
    abtt.run(source, tmp_path / name, 2, overwrite=True)
    assert_processed(tmp_path / name, table, 2)
    assert not any(file.stat().st_mode & 0o222 for file in files())
    assert not list(tmp_path.glob("*.abtt-work"))


@contextmanager
def paused_run(source, dest):
    """Gives the process that holds the destination, and the file whose removal lets it go on."""
    gate = source.with_name("gate")
    env = {"DASK_NUM_WORKERS": "1", "ABTT_GATE": str(gate)}
    with interrupted(*WRITING, PAUSE, "run", source, dest, "--chunk-rows", 8, env=env) as run:
        try:
            wait_until(lambda: gate.exists() and gate.read_text(), 300)
            yield run, gate
        finally:
            run.kill()


def test_a_killed_run_resumes(source, table, tmp_path):
    with paused_run(source, tmp_path / "out.zarr") as (run, gate):
        psutil.Process(int(gate.read_text())).kill()  # a venv's launcher may be its parent
        finish(run, None)
    assert not (tmp_path / "out.zarr").exists()
    tasks = abtt.run(source, tmp_path / "out.zarr", chunk_rows=8)["tasks"]
    assert (tasks["ingest"]["done"], tasks["write"]["reused"]) == (0, 3)
    assert_processed(tmp_path / "out.zarr", table, 1)
    assert not list(tmp_path.glob("*.abtt-work"))


def test_of_two_racing_runs_one_wins(source, table, tmp_path):
    with paused_run(source, tmp_path / "out.bin") as (run, gate):
        with pytest.raises(abtt.TemporaryError, match="another run is writing"):
            abtt.run(source, tmp_path / "out.bin", 2)
        gate.unlink()
        finish(run)
    assert_processed(tmp_path / "out.bin", table, 1)


def test_ctrl_c(source, tmp_path):
    run = interrupted(*WRITING, signal.SIGINT, "run", source, tmp_path / "a.bin", "--chunk-rows", 8)
    assert "stopped by SIGINT" in finish(run, 130).stderr
    assert not (tmp_path / "a.bin").exists()


def test_two_workers_give_the_same_bytes(source, tmp_path):
    record = result_of("run", source, tmp_path / "a.zarr", "--workers", 2, "--chunk-rows", 16)
    assert record["peak_memory_bytes"] > 20e6
    abtt.run(source, tmp_path / "b.zarr", chunk_rows=16)
    assert content_of(tmp_path / "a.zarr") == content_of(tmp_path / "b.zarr")


def test_a_console_that_is_not_utf_8(source, tmp_path):
    said = cli("run", source, tmp_path / "語.bin", env={"PYTHONIOENCODING": "cp437"}).stdout
    assert "\\u8a9e.bin" in said


def test_a_job_file_with_this_systems_paths(source, table, tmp_path):
    (job := tmp_path / "job.toml").write_bytes(
        f"source = '{source}'\r\ndest = 'a{os.sep}out{os.sep}'\r\n".encode()
    )
    settings = read_job(job, {})
    abtt.run(settings["source"], settings["dest"])
    assert_processed(tmp_path / "a/out", table, 1)


@pytest.mark.parametrize(
    ("data", "said"),
    [(rb'source = "C:\Users\a.bin"', "single quotes"), ("source = 'a'".encode("utf-16"), "UTF-8")],
    ids=["backslashes", "utf-16"],
)
def test_a_job_file_as_windows_users_save_it(tmp_path, data, said):
    (tmp_path / "job.toml").write_bytes(data)
    with pytest.raises(abtt.UsageError, match=said):
        read_job(tmp_path / "job.toml", {})


def test_no_spelling_of_a_name_overwrites_a_source(source, table, tmp_path):
    """Where the disk tells letter case apart, these are other files, and may be written."""
    lake = write_lake(tmp_path / "lake", documents(table[1]))
    part = lake / "day=1/part-0.parquet"
    before = source.read_bytes(), part.read_bytes()
    ignores_case = (tmp_path / "LAKE").exists()
    for origin, dest in (
        (source, tmp_path / "SOURCE.bin"),
        (lake, tmp_path / "LAKE/new.parquet"),
        (lake / "day=*/part-*.parquet", lake / "DAY=1/Part-0.parquet"),
    ):
        if ignores_case:
            with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
                abtt.run(origin, dest, 1, overwrite=True)
        else:
            abtt.run(origin, dest, 1, overwrite=True)
    assert (source.read_bytes(), part.read_bytes()) == before

"""Kills, signals, races and full disks, against real processes."""

import json
import os
import shlex
import signal
import subprocess

import psutil
import pytest

import abtt
from support.cli import ABTT, INTERRUPT, cli, finish, interrupted, result_of, start
from support.needs import need
from support.servers import wait_until
from support.systems import needs_signals
from support.tables import content_of, glove_text, make_table, word2vec_binary

pytestmark = needs_signals

# 300 rows in blocks of 8 make 5 parts. With one thread, a kill in the 4th task leaves 3 done.
SMALL = ("--chunk-rows", 8)
ONE_THREAD = {"DASK_NUM_WORKERS": "1"}
MOMENTS = {
    "ingest": ("abtt.engine.staging:parse_split", 4),
    "fit": ("abtt.jobs.session:fit_with", 1),
    "apply": ("abtt.engine.steps:checkpointed", 4),
    "commit": ("abtt.publish.commit:sync_tree", 1),
    "after commit": ("abtt.publish.commit:sync", 1),
}
APPENDING = ("abtt.engine.appending:save_result", 4)


@pytest.fixture
def table():
    return make_table(300, 12)


def reference(source, name):
    dest = source.parent / "reference" / name
    abtt.run(source, dest, chunk_rows=8)
    return content_of(dest)


def stamps(folder, pattern):
    return {(f.stat().st_ino, f.stat().st_mtime_ns) for f in folder.rglob(pattern) if f.is_file()}


@pytest.mark.parametrize("name", ["out.zarr", "out.bin", "out.vec"])
@pytest.mark.parametrize("stage", MOMENTS)
def test_sigkill_then_the_same_command(source, tmp_path, stage, name):
    folder = tmp_path / "job"
    command = ("run", source, folder / name, *SMALL)
    moment = APPENDING if (stage, name) == ("apply", "out.vec") else MOMENTS[stage]
    finish(interrupted(*moment, signal.SIGKILL, *command, env=ONE_THREAD), -signal.SIGKILL)
    if stage != "after commit":
        assert not (folder / name).exists()
    chunks = stamps(folder, "0")

    record = result_of(*command)
    assert content_of(folder / name) == reference(source, name)
    assert set(os.listdir(folder)) <= {name, f".{name}.abtt.json", f".{name}.abtt-kept"}
    # The very files that the killed run wrote are in the result.
    assert chunks <= stamps(folder / name, "0")
    if record["status"] == "already-done":
        assert stage == "after commit"
        return
    ingest, write = record["tasks"]["ingest"], record["tasks"]["write"]
    assert ingest["reused"] == 3 if stage == "ingest" else ingest["done"] == 0
    assert write["done"] == 0 if "commit" in stage else write["reused"] == 3 * (stage == "apply")


def test_work_damaged_between_runs_is_redone(table, tmp_path):
    (source := tmp_path / "source.txt").write_bytes(glove_text(*table))
    command = ("run", source, tmp_path / "out.zarr", *SMALL)
    finish(interrupted(*MOMENTS["commit"], signal.SIGKILL, *command), -signal.SIGKILL)
    for pattern in ("split-2.rows", "c/9/0"):
        [file] = tmp_path.rglob(pattern)
        file.write_bytes(bytes(file.stat().st_size))
    tasks = result_of(*command)["tasks"]
    assert (tasks["ingest"]["done"], tasks["write"]["done"]) == (1, 1)
    assert content_of(tmp_path / "out.zarr") == reference(source, "out.zarr")


@pytest.mark.parametrize("name", ["out.vec.gz", "out.parquet", "out.jsonl"])
def test_an_appended_file_is_kept_up_to_its_first_damage(source, tmp_path, name):
    command = ("run", source, tmp_path / name, *SMALL)
    finish(interrupted(*MOMENTS["commit"], signal.SIGKILL, *command), -signal.SIGKILL)
    [file] = tmp_path.rglob("output")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data + b"left over")
    write = result_of(*command)["tasks"]["write"]
    assert write["done"] > 1 and write["reused"] > 1
    assert content_of(tmp_path / name) == reference(source, name)


def test_work_of_a_changed_source_is_not_reused(source, tmp_path):
    command = ("run", source, tmp_path / "out.bin", *SMALL)
    finish(interrupted(*MOMENTS["apply"], signal.SIGKILL, *command), -signal.SIGKILL)
    source.write_bytes(word2vec_binary(*make_table(300, 12, seed=1)))
    assert result_of(*command)["tasks"]["ingest"]["reused"] == 0
    assert content_of(tmp_path / "out.bin") == reference(source, "out.bin")


def test_a_kill_between_vocabulary_and_table_leaves_no_mixture(source, tmp_path):
    abtt.save(abtt.Embeddings(*make_table(300, 12, seed=1)), tmp_path / "out.npy")
    command = ("run", source, tmp_path / "out.npy", *SMALL, "--overwrite")
    finish(interrupted("abtt.publish.commit:sync", 1, signal.SIGKILL, *command), -signal.SIGKILL)
    assert not (tmp_path / "out.npy").exists()
    cli(*command)
    assert content_of(tmp_path / "out.npy") == reference(source, "out.npy")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signals_stop_cleanly(source, tmp_path, number, code):
    command = ("run", source, tmp_path / "out.zarr", *SMALL)
    stopped = finish(interrupted(*MOMENTS["apply"], number, *command, env=ONE_THREAD), code)
    assert "resume" in stopped.stderr
    assert not (tmp_path / "out.zarr").exists()
    assert not list(tmp_path.rglob("*.partial"))
    cli(*command, "-D", 99, code=2)
    assert result_of(*command)["tasks"]["write"]["reused"] >= 3


def test_of_two_runs_one_wins(source, tmp_path):
    command = ("run", source, tmp_path / "out.zarr", *SMALL)
    winner = interrupted(*MOMENTS["apply"], signal.SIGSTOP, *command)
    try:
        wait_until(lambda: psutil.Process(winner.pid).status() == psutil.STATUS_STOPPED)
        assert "another run" in cli(*command, code=75).stderr
    finally:
        winner.send_signal(signal.SIGCONT)
    finish(winner)
    assert content_of(tmp_path / "out.zarr") == reference(source, "out.zarr")


@pytest.mark.parametrize("change", [os.unlink, lambda path: os.truncate(path, 100)])
@pytest.mark.parametrize("stage", ["ingest", "fit"])
def test_a_source_that_goes_mid_run_is_worth_a_retry(source, tmp_path, stage, change):
    command = ("run", source, tmp_path / "out.zarr", *SMALL)
    run = interrupted(*MOMENTS[stage], signal.SIGSTOP, *command)
    try:
        wait_until(lambda: psutil.Process(run.pid).status() == psutil.STATUS_STOPPED)
        change(source)
    finally:
        run.send_signal(signal.SIGCONT)
    assert f"{source} changed while it was in use" in finish(run, 75).stderr


def test_a_free_for_all_does_the_work_once(source, tmp_path):
    runs = [start("run", source, tmp_path / "out.zarr", *SMALL, "--json") for _ in range(4)]
    results = [json.loads(finish(run, code=None).stdout) for run in runs]
    assert [result["status"] for result in results].count("done") == 1
    assert {result.get("exit_code", 0) for result in results} <= {0, 75}
    assert sorted(os.listdir(tmp_path)) == ["out.zarr", "source.bin"]


@pytest.mark.exhaustive
def test_a_full_disk(tmp_path):
    """On a real file system of 8 MB, mounted in a namespace of the test's own."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=8m none {shlex.quote(str(disk))}"
    works = os.path.exists("/usr/bin/unshare") and not subprocess.run([*private, mount]).returncode
    need(works, "this system does not allow a private mount")

    (source := tmp_path / "source.bin").write_bytes(word2vec_binary(*make_table(20_000, 40)))
    arguments = ["run", str(source), "out.zarr", "--chunk-rows", "256", "--json"]
    run = shlex.join([*ABTT, *arguments])
    stalled = shlex.join(map(str, [*INTERRUPT, *MOMENTS["apply"], int(signal.SIGSTOP), *arguments]))
    script = f"""
        {mount}; cd {shlex.quote(str(disk))}
        head -c 7000000 /dev/zero > filler
        {run} || true
        rm filler
        {stalled} &
        until grep -q '^State:.T' /proc/$!/status; do sleep 0.05; done
        cat /dev/zero > filler || true
        kill -CONT $!; wait $! || true
        rm filler; test ! -e out.zarr
        {run}
        cp -r out.zarr ..
    """
    done = subprocess.run(
        [*private, script], capture_output=True, text=True, timeout=120, env=os.environ | ONE_THREAD
    )
    early, midway, last = map(json.loads, done.stdout.splitlines())
    assert (early["exit_code"], midway["exit_code"]) == (75, 75)
    assert "not enough disk space" in early["error"]
    assert "disk is full" in midway["error"]
    assert last["tasks"]["write"]["reused"] == 3
    abtt.run(source, tmp_path / "reference.zarr", chunk_rows=256)
    assert content_of(tmp_path / "out.zarr") == content_of(tmp_path / "reference.zarr")

import json
import signal
import threading

import psutil
import pytest

import abtt
from abtt.publish import lease
from abtt.publish.file import FileDestination
from abtt.storage.location import Location
from support.cli import cli, finish, interrupted, result_of
from support.proxy import s3_error
from support.servers import free_port, s3_environment, wait_until
from support.systems import needs_signals
from support.tables import content_of, make_table, word2vec_binary


@pytest.mark.parametrize("name", ["out.zarr", "out.npy", "out.vec.gz", "out[1].parquet"])
def test_s3_gives_the_local_bytes_and_leaves_no_litter(source, tmp_path, bucket, name):
    command = (
        "run",
        bucket.put("in.bin", source.read_bytes()),
        bucket.url(name),
        "--chunk-rows",
        56,
    )
    done = cli(*command, "--json", env=bucket.env)
    abtt.run(source, tmp_path / name, chunk_rows=56)
    assert bucket.content_of(name) == content_of(tmp_path / name)
    assert not [key for key in bucket.names() if "abtt-work" in key]
    assert bucket.env["AWS_SECRET_ACCESS_KEY"] not in done.stdout + done.stderr
    assert result_of(*command, env=bucket.env)["status"] == "already-done"
    cli("convert", bucket.url(name), tmp_path / "back.bin", env=bucket.env)


@pytest.mark.exhaustive
@needs_signals
@pytest.mark.parametrize("copy", [3, 7])
def test_a_killed_overwrite_never_reads_as_valid(source, tmp_path, bucket, copy):
    url = bucket.put("in.bin", word2vec_binary(*make_table(700, 12, seed=1)))
    command = ("run", url, bucket.url("out.zarr"), "--chunk-rows", 128, "--overwrite")
    cli(*command, env=bucket.env)
    bucket.put("in.bin", source.read_bytes())
    killed = interrupted(
        "abtt.storage.objects:copy", copy, signal.SIGKILL, *command, env=bucket.env
    )
    finish(killed, -signal.SIGKILL)
    cli("verify", bucket.url("out.zarr"), env=bucket.env, code=75)
    assert "out.zarr/zarr.json" not in bucket.names()

    # The half-published store is this job's own, so finishing it needs no --overwrite.
    assert result_of(*command[:-1], env=bucket.env)["tasks"]["write"]["done"] == 0
    abtt.run(source, tmp_path / "out.zarr", chunk_rows=128)
    assert bucket.content_of("out.zarr") == content_of(tmp_path / "out.zarr")
    assert not [key for key in bucket.names() if "abtt-work" in key]


@needs_signals
def test_a_live_run_on_s3_keeps_others_out(source, bucket):
    command = ("run", bucket.put("in.bin", source.read_bytes()), bucket.url("out.zarr"))
    winner = interrupted("abtt.jobs.session:fit_with", 1, signal.SIGSTOP, *command, env=bucket.env)
    try:
        wait_until(lambda: psutil.Process(winner.pid).status() == psutil.STATUS_STOPPED)
        loser = interrupted("abtt.storage.clock:sleep", 1, signal.SIGSTOP, *command, env=bucket.env)
        wait_until(lambda: psutil.Process(loser.pid).status() == psutil.STATUS_STOPPED)
    finally:
        winner.send_signal(signal.SIGCONT)
    finish(winner)
    loser.send_signal(signal.SIGCONT)
    assert "another run" in finish(loser, 75).stderr


def test_leases_across_machines(bucket, monkeypatch, request):
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.1)
    folder = Location.parse(bucket.url("work"))
    first = lease.Lease(folder, folder)
    with pytest.raises(abtt.TemporaryError, match="another run"):
        lease.Lease(folder, folder)
    first.release()

    clock = request.getfixturevalue("clock")
    clock.shortest_sleep = 5
    bucket.put("work/lock/0", json.dumps({"machine": "elsewhere", "pid": 1, "beat": 7}).encode())
    second = lease.Lease(folder, folder)
    assert second.is_held()
    assert 5 * len(clock.sleeps) == pytest.approx(lease.LEASE_SECONDS, abs=5)
    bucket.put("work/lock/2", b"{}")
    assert not second.renew() and not second.is_held()
    second.release()
    assert bucket.names() == ["work/lock/0", "work/lock/1", "work/lock/2"]
    assert "abtt-lease" not in [thread.name for thread in threading.enumerate()]


def test_a_busy_server_is_tried_again(source, bucket, proxy):
    faults = iter([s3_error(503, "SlowDown")])
    proxy.intercept = lambda request: next(faults, None) if request.changes else None
    cli("convert", source, bucket.url("a.npy"), env=proxy.env)
    assert "a.npy" in bucket.names()
    assert next(faults, None) is None


def test_storage_failures_are_clear(source, bucket):
    cli("run", bucket.url("absent.bin"), bucket.url("a.zarr"), env=bucket.env, code=65)
    cli("run", source, "s3://no-such-bucket/a.zarr", env=bucket.env, code=2)
    down = s3_environment(free_port()) | {"AWS_MAX_ATTEMPTS": "1"}
    assert "cannot be reached" in cli("run", source, bucket.url("a.zarr"), env=down, code=75).stderr


def test_mistakes_that_no_retry_would_mend(source, bucket, tmp_path):
    cases = [
        (bucket.url("a.zarr"), {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "Invalid endpoint"),
        (bucket.url("a.zarr"), {"AWS_PROFILE": "absent"}, "profile"),
        ("s3://my bucket/a.zarr", {}, "Invalid bucket name"),
        (bucket.url("/folder/a.zarr"), {}, "two slashes"),
        (bucket.url("a.zarr").replace("//", "/"), {}, "one slash"),
    ]
    for dest, env, cause in cases:
        assert cause in cli("run", source, dest, env=bucket.env | env, cwd=tmp_path, code=2).stderr
    assert not bucket.names()


@pytest.mark.parametrize(
    ("read", "written"),
    [
        ("s3://bucket/a.bin", "s3a://bucket/a.bin"),
        ("simplecache::s3://bucket/a.bin", "s3://bucket/a.bin"),
        ("s3://bucket/a.zarr", "s3a://bucket/b/../a.zarr/inside.npy"),
        ("{}", "local://{}"),
        ("{}", "file:{}"),
        ("simplecache::file://{}", "{}"),
    ],
)
def test_a_source_is_known_by_any_name(source, read, written):
    read, written = (Location.parse(name.format(source)) for name in (read, written))
    with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
        FileDestination(written).refuse_harm_to([read])
    FileDestination(written).refuse_harm_to(
        [Location.parse("s3://bucket/a"), read.parent / "other"]
    )


def test_any_fsspec_file_system(source, tmp_path):
    abtt.run(source, "memory://folder/a.zarr", chunk_rows=32)
    abtt.run("memory://folder/a.zarr", "memory://folder/b.bin")
    names = [".b.bin.abtt-kept", ".b.bin.abtt.json", "a.zarr", "b.bin"]
    assert Location.parse("memory://folder").children() == names
    assert abtt.open("memory://folder/b.bin").shape == (500, 12)

"""A run is frozen, or killed, at each changing request of its commit on S3.

A proxy holds the request, so that it can still arrive after another run has taken over.
"""

import itertools
import json
import os
import signal
import threading

import pyarrow.parquet as pq
import pytest

import abtt
from support.forked import fork, run_job
from support.imitations import IMITATIONS
from support.lakes import documents
from support.proxy import Proxy, s3_error
from support.servers import Bucket, storage_options
from support.systems import needs_signals
from support.tables import content_of, make_table

pytestmark = needs_signals

KINDS = ["out.bin", "out.npy", "out.zarr", "out/"]
SETTINGS = {"method": "abtt", "chunk_rows": 16, "scheduler": "threads"}


@pytest.fixture
def clock(clock):
    clock.shortest_sleep = 10
    return clock


@pytest.fixture
def sources(tmp_path):
    """The old result has two chunks or parts, and the new ones have one."""
    for seed, (name, parts) in enumerate((("old", 2), ("first", 1))):
        (tmp_path / name).mkdir()
        for part in range(parts):
            vectors = make_table(12, 4, seed=10 * seed + part)[1]
            pq.write_table(
                documents(vectors, 12 * part).drop_columns("text"),
                tmp_path / name / f"{part}.parquet",
            )
    return tmp_path / "old", tmp_path / "first"


class Trap:
    """Holds the nth changing request of a commit, and all that follow it."""

    def __init__(self, proxy, nth, starts_at="publishing"):
        self.starts_at = starts_at
        self.proxy, self.nth, self.count = proxy, nth, None
        self.caught, self.opened, self.arrived = (threading.Event() for _ in range(3))
        self.lets_through, self._counting = True, threading.Lock()
        proxy.intercept = self

    def __call__(self, request):
        with self._counting:
            if self.count is None and request.key.endswith(self.starts_at) and request.changes:
                self.count = itertools.count()
            is_beat = "/lock/" in request.key and request.method == "PUT"
            counts = self.count is not None and request.changes and not is_beat
            is_nth = counts and next(self.count) == self.nth
            if is_nth:
                self.caught.set()
        if not self.caught.is_set():
            return None
        self.opened.wait(120)
        if not self.lets_through:
            raise ConnectionError
        reply = self.proxy.forward(request)
        if is_nth:
            self.arrived.set()
        return reply

    def catches(self, process):
        """False if the commit has fewer requests than that."""
        while not self.caught.wait(0.02):
            if not process.is_alive():
                assert process.exitcode == 0
                return False
        return True

    def release(self, process, lets_through):
        self.lets_through = lets_through
        self.opened.set()
        if lets_through:
            assert self.arrived.wait(60)
            os.kill(process.pid, signal.SIGCONT)
        process.join(60)
        assert process.exitcode in ((0, 75) if lets_through else (-signal.SIGKILL,))


def result_in(bucket, name):
    """Its bytes, but for those of a record."""
    sidecars = [bucket.get(f"{name}.vocab.txt")] if name.endswith(".npy") else []
    return bucket.content_of(name.rstrip("/")), sidecars


def play(nth, how, name, sources, bucket, proxy, clock, expected):
    """False if the commit has fewer requests than that."""
    old, first = sources
    prefix, direct = f"{how}-{nth}", {"storage_options": storage_options(bucket.env), **SETTINGS}
    dest = bucket.url(f"{prefix}/{name}")
    if not bucket.names("old/"):
        abtt.run(old, bucket.url(f"old/{name}"), **direct)
    for key in bucket.names("old/"):
        copy = {"CopySource": f"{bucket.name}/{key}", "Key": prefix + key.removeprefix("old")}
        bucket.client.copy_object(Bucket=bucket.name, **copy)
    trap = Trap(proxy, nth)
    replacing = {"overwrite": True, "in_place": name.endswith("/")}
    options = {**replacing, "storage_options": storage_options(proxy.env)}
    stalled = fork(run_job, clock, first, dest, **SETTINGS, **options)
    try:
        if not trap.catches(stalled):
            return False
        os.kill(stalled.pid, signal.SIGKILL if how == "killed" else signal.SIGSTOP)
        # Going back to the old source gives objects with the very ETags that the first run saw.
        source = old if how == "frozen" else first
        abtt.run(source, dest, **replacing, **direct)
        trap.release(stalled, lets_through=how != "killed")
    finally:
        trap.opened.set()
        stalled.kill()
    assert result_in(bucket, f"{prefix}/{name}") == expected[source], (how, nth)
    assert abtt.run(source, dest, **direct)["status"] == "already-done", (how, nth)
    return True


def local_results(sources, name):
    results = {}
    for source in sources:
        dest = source.with_name(f"{source.name}-result") / name
        abtt.run(source, f"{dest}/" if name.endswith("/") else dest, **SETTINGS)
        sidecars = [content_of(dest.with_name(f"{name}.vocab.txt"))] if ".npy" in name else []
        results[source] = content_of(dest), sidecars
    return results


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("how", "name"),
    [*itertools.product(["frozen", "killed"], KINDS), ("frozen, same job", "out.npy")],
)
def test_at_every_request(how, name, sources, bucket, proxy, clock):
    parts = (name, sources, bucket, proxy, clock, local_results(sources, name))
    nth = next(nth for nth in itertools.count() if not play(nth, how, *parts))
    assert nth >= 6


@pytest.mark.parametrize(("name", "nth"), [("out.zarr", 6), ("out.npy", 2), ("out.npy", 4)])
def test_a_run_that_lost_its_lease_harms_nothing(name, nth, sources, bucket, proxy, clock):
    """Request 2 stages the tombstone, which thus arrives after the run's work was deleted."""
    assert play(nth, "frozen", name, sources, bucket, proxy, clock, local_results(sources, name))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("how", "name", "nth"), [("frozen", "out.npy", 4), ("killed", "out/", 6)])
@pytest.mark.parametrize("imitation", IMITATIONS)
def test_on_other_object_stores(imitation, how, name, nth, sources, s3_server, clock):
    with imitation(s3_server) as store, Proxy(store.env) as proxy:
        bucket = Bucket(store.env)
        assert play(nth, how, name, sources, bucket, proxy, clock, local_results(sources, name))
        assert not [key for key in bucket.names() if "abtt-work" in key]


@pytest.mark.parametrize("name", ["out.zarr", "out/"])
def test_an_empty_folder_made_in_the_console_is_free(source, bucket, name):
    bucket.put(f"{name.rstrip('/')}/", b"")
    for status in ("done", "already-done"):
        record = abtt.run(source, bucket.url(name), storage_options=storage_options(bucket.env))
        assert record["status"] == status


def test_a_run_that_may_not_delete_commits_but_replaces_no_store(source, bucket, proxy, caplog):
    def deny(request):
        is_delete = request.method == "DELETE" or request.target.endswith("?delete")
        return s3_error(403, "AccessDenied") if is_delete else None

    abtt.run(source, bucket.url("a.zarr"), storage_options=storage_options(bucket.env))
    before = bucket.content_of("a.zarr")
    proxy.intercept, limited = deny, {"storage_options": storage_options(proxy.env)}
    assert abtt.run(source, bucket.url("b.zarr"), **limited)["status"] == "done"
    assert "was not tidied away" in caplog.text
    with pytest.raises(abtt.UsageError, match="denied"):
        abtt.run(source, bucket.url("a.zarr"), 2, overwrite=True, **limited)
    assert bucket.content_of("a.zarr") == before


@pytest.mark.exhaustive
@pytest.mark.parametrize("how", ["SIGSTOP", "SIGKILL"])
def test_at_every_request_of_a_switch_of_versions(how, sources, bucket, proxy, clock):
    old, first = sources
    direct = {"storage_options": storage_options(bucket.env), "keep_versions": 1, **SETTINGS}
    expected = local_results(sources, "out.bin")[old][0]
    for nth in itertools.count():
        abtt.run(old, dest := bucket.url(f"{nth}/out.bin"), **direct)
        trap = Trap(proxy, nth, starts_at=".result.bin.abtt.json")
        options = direct | {"storage_options": storage_options(proxy.env)}
        stalled = fork(run_job, clock, first, dest, **options)
        try:
            if not trap.catches(stalled):
                break
            os.kill(stalled.pid, signal.Signals[how])
            abtt.run(old, dest, **direct)
            trap.release(stalled, lets_through=how == "SIGSTOP")
        finally:
            trap.opened.set()
            stalled.kill()
        pointer = json.loads(bucket.get(f"{nth}/out.bin/current.json"))
        assert bucket.get(f"{nth}/out.bin/{pointer['path']}") == expected, nth
    assert nth >= 6

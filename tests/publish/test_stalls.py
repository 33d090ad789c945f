"""Frozen, late and absent processes of a real cluster."""

import os
import signal
import time
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
from distributed import LocalCluster

import abtt
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Workload
from abtt.engine.runner import interruptible
from abtt.engine.scheduler import open_runner
from abtt.options.records import ResourceOptions
from abtt.storage.location import Location
from support.cli import cli
from support.servers import Cluster, storage_options, wait_until
from support.systems import needs_signals
from support.tables import content_of

pytestmark = pytest.mark.xdist_group("stalls")
STALL = 60
HURRY = 40  # a stall then takes 1.5 s, and a live worker is heard every half second


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stalls")) as running:
        pids = [running.add_worker().pid, running.add_worker().pid]
        with running.client(workers=2) as running.observer:
            running.workers = {pid: at for at, pid in running.observer.run(os.getpid).items()}
            running.pids = pids
            yield running


@pytest.fixture(autouse=True)
def frequent_polls(monkeypatch):
    for module in ("runner", "roster"):
        monkeypatch.setattr(f"abtt.engine.cluster.{module}.POLL_SECONDS", 0.1)


@contextmanager
def woken_afterwards(clock, *pids, speed=HURRY):
    """Gives a function that freezes the processes. The clock hurries until they are woken."""

    def freeze():
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        clock.hurry(speed)

    try:
        yield freeze
    finally:
        clock.hurry(1)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def runner_on(address, **options):
    options = ResourceOptions(scheduler=address, **{"stall_timeout": STALL} | options)
    return open_runner(Workload(8), options, Monitor())


@pytest.mark.exhaustive
@needs_signals
def test_a_worker_frozen_before_the_run_is_left_out_and_left_alone(
    cluster, source, tmp_path, clock, monkeypatch
):
    monkeypatch.setattr("abtt.engine.cluster.roster.CONNECT_SECONDS", 1.5)
    with woken_afterwards(clock, cluster.pids[0], speed=1) as freeze:
        freeze()
        flags = ("--scheduler", cluster.address, "--stall-timeout", STALL, "--chunk-rows", 64)
        done = cli("run", source, tmp_path / "a.zarr", *flags)
    assert f"worker {cluster.workers[cluster.pids[0]]} does not answer" in done.stderr
    abtt.run(source, tmp_path / "b.zarr", chunk_rows=64, scheduler="threads")
    assert content_of(tmp_path / "a.zarr") == content_of(tmp_path / "b.zarr")
    assert set(cluster.observer.run(os.getpid).values()) == set(cluster.pids)


@needs_signals
@pytest.mark.exhaustive
def test_a_worker_frozen_mid_graph_with_tasks_and_results(cluster, clock):
    def slowly(number):
        time.sleep(0.01)
        return [number]

    ticks = []
    with woken_afterwards(clock, cluster.pids[0]) as freeze, runner_on(cluster.address) as runner:

        def on_done(index):
            ticks.append(index)
            if len(ticks) == 6:
                freeze()

        numbers = list(range(40))
        assert runner.reduce("join", slowly, lambda a, b: a + b, numbers, on_done) == numbers
        assert sorted(ticks) == numbers
        assert runner.slots == 1


@pytest.mark.exhaustive
def test_a_task_may_take_longer_than_the_timeout(cluster, clock):
    def slowly(blocks):
        for _ in interruptible(range(blocks)):
            time.sleep(STALL / HURRY / 10)

    with runner_on(cluster.address) as runner:
        clock.hurry(HURRY)
        assert runner.map("slow", slowly, [15]) == [None]
        assert not runner.monitor.warnings


@pytest.mark.exhaustive
def test_so_may_one_slow_request(cluster, clock, bucket, proxy):
    file = Location(bucket.put("file", b"rows"), storage_options(proxy.env))
    with runner_on(cluster.address) as runner:
        cluster.observer.run(file.read_bytes)  # the imports
        proxy.intercept = lambda _: time.sleep(2.5 * STALL / HURRY)
        clock.hurry(HURRY)
        assert runner.map("slow", Location.read_bytes, [file]) == [b"rows"]
        assert not runner.monitor.warnings


@contextmanager
def hanging(cluster, folder, times):
    """Gives a task whose first item hangs so many times, each until the test ends."""

    def task(number):
        if number == 0 and len(os.listdir(folder)) < times:
            (folder / str(os.getpid())).touch()
            while not (folder / "over").exists():
                time.sleep(0.05)
        return number

    def is_idle(dask_worker):
        return not dask_worker.active_keys

    try:
        yield task
    finally:
        (folder / "over").touch()
        wait_until(lambda: all(cluster.observer.run(is_idle).values()))


def test_a_task_that_hangs_is_run_on_another_worker(cluster, clock, tmp_path):
    with hanging(cluster, tmp_path, 1) as task, runner_on(cluster.address) as runner:
        clock.hurry(HURRY)
        assert runner.map("hang", task, range(6)) == list(range(6))
        [pid] = map(int, os.listdir(tmp_path))
        [warning] = runner.monitor.warnings
        assert f"{cluster.workers[pid]} has a task that hangs" in warning


@pytest.mark.exhaustive
@pytest.mark.parametrize("workers", [1, 3])
def test_a_task_that_hangs_again_ends_the_run(clock, tmp_path, workers):
    (marks := tmp_path / "marks").mkdir()
    with Cluster(tmp_path) as own:
        for _ in range(workers):
            own.add_worker()
        with (
            own.client(workers) as own.observer,
            hanging(own, marks, workers) as task,
            runner_on(own.address) as runner,
        ):
            clock.hurry(HURRY / 2)
            with pytest.raises(abtt.TemporaryError, match=r"no progress.*has a task that hangs"):
                runner.map("hang", task, range(6))
            assert len(os.listdir(marks)) == min(2, workers)


@needs_signals
@pytest.mark.parametrize("frozen", ["scheduler", "workers"])
def test_a_frozen_cluster_is_named_and_the_lock_freed(
    cluster, source, tmp_path, monkeypatch, clock, frozen
):
    pids = cluster.pids if frozen == "workers" else [cluster.scheduler.pid]
    culprit = cluster.workers[pids[0]] if frozen == "workers" else cluster.address
    run = partial(abtt.run, source, tmp_path / "a.zarr", scheduler=cluster.address)
    # A request to the scheduler is timed by Dask, on the real clock.
    stall, speed = (STALL, 10 * HURRY) if frozen == "workers" else (1.5, 1)
    with woken_afterwards(clock, *pids, speed=speed) as freeze, monkeypatch.context() as patch:
        patch.setattr(Monitor, "count_task", lambda *_: freeze())
        with pytest.raises(abtt.TemporaryError, match=f"{culprit} (does|has) not answer"):
            run(stall_timeout=stall)
    run()
    abtt.run(source, tmp_path / "b.zarr", scheduler="threads")
    assert content_of(tmp_path / "a.zarr") == content_of(tmp_path / "b.zarr")


@needs_signals
def test_a_scheduler_frozen_before_the_run(cluster, source, tmp_path, clock):
    with woken_afterwards(clock, cluster.scheduler.pid) as freeze, cluster.observer.as_current():
        freeze()
        with pytest.raises(abtt.TemporaryError, match=f"{cluster.address} has not answered"):
            abtt.run(source, tmp_path / "a.zarr", stall_timeout=1)


@pytest.mark.exhaustive
def test_late_workers_are_used_and_checked(cluster, tmp_path):
    def release_of_next_worker(version):
        preload = f"import abtt.version\nabtt.version.__version__ = {version!r}"
        return {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([preload])}

    def pid_after_a_while(_):
        time.sleep(0.05)
        return os.getpid()

    @contextmanager
    def late_worker(env=None):
        worker = cluster.add_worker(env=env)
        try:
            wait_until(lambda: len(cluster.observer.nthreads()) == 3)
            yield worker
        finally:
            worker.kill()
            wait_until(lambda: len(cluster.observer.nthreads()) == 2)

    (tmp_path / "source").write_bytes(b"rows")
    with runner_on(cluster.address) as runner:
        runner.check_storage(None, [Location.parse(tmp_path / "source")])
        with late_worker() as worker:
            assert worker.pid in runner.map("pid", pid_after_a_while, range(12))
            assert runner.slots == 3
        with (
            late_worker(release_of_next_worker("0.0.1")),
            pytest.raises(abtt.TemporaryError, match=r"has abtt 0\.0\.1"),
        ):
            runner.map("pid", pid_after_a_while, range(12))
        (tmp_path / "source").write_bytes(b"what a later worker finds")
        with late_worker(), pytest.raises(abtt.TemporaryError, match="same storage"):
            runner.map("pid", pid_after_a_while, range(12))


@pytest.mark.parametrize("are_large", [False, True])
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_slow_task_holds_up_no_others_and_few_items_are_taken(
    cluster, tmp_path, where, are_large
):
    def task(number):
        (tmp_path / str(number)).touch()
        deadline = time.monotonic() + 60
        while number == 0 and not (tmp_path / "30").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return -number

    ended, held = [], []

    def items():
        for number in range(150):
            held.append(number - len(os.listdir(tmp_path)))
            yield number

    address = cluster.address if where == "cluster" else where
    with runner_on(address) as runner:
        results = list(runner.stream("task", task, items(), ended.append, are_large))
        assert max(held) < (2 if are_large else 32) * runner.slots
    assert results == [-number for number in range(150)] == sorted(ended, reverse=True)


@needs_signals
def test_a_worker_frozen_mid_stream(cluster, clock):
    def slowly(number):
        time.sleep(0.01)
        return number

    results = []
    with woken_afterwards(clock, cluster.pids[0]) as freeze, runner_on(cluster.address) as runner:
        for number in runner.stream("slowly", slowly, iter(range(100))):
            results.append(number)
            if number == 5:
                freeze()
    assert results == list(range(100))


@pytest.mark.exhaustive
def test_an_adaptive_cluster_runs_the_job_from_no_workers(source, tmp_path, warm_workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as adaptive:
        run = partial(abtt.run, source, tmp_path / "a.zarr", scheduler=adaptive.scheduler_address)
        with pytest.raises(abtt.TemporaryError, match=r"no workers for 0\.5 s"):
            run(wait_for_workers=0.5)
        adaptive.adapt(minimum=0, maximum=2, interval="200ms", wait_count=25, target_duration="1s")
        assert not adaptive.workers
        assert run(wait_for_workers=120)["plan"]["scheduler"] == "cluster"
        with runner_on(adaptive.scheduler_address, wait_for_workers=60) as runner:
            wait_until(lambda: runner.map("wave", time.sleep, [0.1] * 32) and runner.slots == 2)
    abtt.run(source, tmp_path / "b.zarr", scheduler="threads")
    assert content_of(tmp_path / "a.zarr") == content_of(tmp_path / "b.zarr")


@needs_signals
@pytest.mark.exhaustive
def test_a_frozen_worker_of_our_own_cluster_is_ended(monkeypatch):
    close = LocalCluster.close

    def close_until_the_worker_is_forgotten(cluster, **options):
        nannies = list(cluster.workers.values())
        try:
            return close(cluster, **options)
        finally:
            monkeypatch.setattr(LocalCluster, "close", close)
            wait_until(lambda: not any(nanny.pid for nanny in nannies))

    monkeypatch.setattr(LocalCluster, "close", close_until_the_worker_is_forgotten)
    with open_runner(Workload(8), ResourceOptions(workers=1), Monitor()) as runner:
        [pid] = runner.map("pid", lambda _: os.getpid(), [0])
        monkeypatch.setattr("abtt.engine.cluster.connect.CONNECT_SECONDS", 1)
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: not psutil.pid_exists(pid))


@needs_signals
@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["SIGSTOP", "SIGKILL"])
def test_a_worker_of_our_own_that_never_starts_ends_the_run(source, tmp_path, fault):
    (preload := tmp_path / "preload.py").write_text(
        "import os, pathlib, signal\n"
        "def dask_setup(worker):\n"
        "    pathlib.Path('pid').write_text(str(os.getpid()))\n"
        f"    os.kill(os.getpid(), signal.{fault})\n"
    )
    env = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(preload)])}
    flags = ("--workers", 1, "--stall-timeout", 10)
    done = cli("run", source, "a.zarr", *flags, env=env, cwd=tmp_path, code=75)
    assert "failed to start" in done.stderr and "Traceback" not in done.stderr
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))

"""Jobs on `dask scheduler` and `dask worker` processes of one thread and 1 GB, on loopback."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest import mock

import psutil

import standins
from bench import ABTT, DIM, verdict
from measure import measure, peak_of, spread
from slow_storage import SlowProxy

sys.path.append(str(Path(__file__).parents[1]))
from support import servers

# The table is small and the connections slow, so that 16 workers do not fill two cores.
LATENCY, BYTES_PER_SECOND = 0.05, 3_000_000
SCALING_ROWS, SCALING_CHUNK_ROWS = 193_000, 1536  # 16 tasks in each pass
SCALING_WORKERS = 16
# Sixteen workers that profile and watch themselves would take a good share of two cores.
UNWATCHED = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "1s",
}


def _spilled(client):
    # Nested, so that it travels by value: workers cannot import this file.
    def probe(dask_worker):
        return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)

    return sum(client.run(probe).values())


def _run(bench, source, env, server):
    """Uploads the source, runs the job, and compares its hashes with those of a local run."""
    os.environ.update(env)
    bucket = servers.Bucket(env)
    for file in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        bucket.client.upload_file(file, bucket.name, file.relative_to(source.parent).as_posix())
    with TemporaryDirectory() as folder, servers.Cluster(Path(folder)) as cluster:
        workers = [cluster.add_worker(), cluster.add_worker()]
        with cluster.client(workers=2) as client:
            places = bucket.url(source.name), bucket.url("out.zarr")
            run = measure([*ABTT, "run", *places, "--scheduler", cluster.address, "--json"])
            spilled = _spilled(client)
        peaks = " and ".join(f"{peak_of(worker.pid) / 1e6:.0f}" for worker in workers)
    local = bench.folder / "local.zarr"
    measure([*ABTT, "run", source, local, "--overwrite"])
    manifests = (local / "manifest.json").read_bytes(), bucket.get("out.zarr/manifest.json")
    shutil.rmtree(local)
    ours, theirs = (json.loads(manifest)["chunks"] for manifest in manifests)
    work = f"{json.loads(run.output)['words']:,} × {DIM}, {source.suffix} to .zarr on {server}"
    notes = f"workers peak at {peaks} MB and spill {spilled:.0f} bytes"
    return work, run, notes, "the local run's bits" if ours == theirs else "OTHER BITS"


def moto(bench):
    """From a store: moto loads a whole object to serve any range of it."""
    with (
        TemporaryDirectory() as folder,
        servers.moto(Path(folder)) as env,
        bench.store() as store,
    ):
        yield _run(bench, store, env, "moto")


@contextmanager
def _seaweedfs():
    port = servers.free_port()
    flags = "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false "
    flags += f"-master.volumeSizeLimitMB=256 -volume.max=60 -s3.port={port}"
    flags += f" -s3.port.grpc={servers.free_port()}"
    env = servers.s3_environment(port)
    with TemporaryDirectory() as folder:
        command = ["weed", "server", f"-dir={folder}", *flags.split()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | env, cwd=folder, **quiet) as server:
            try:
                servers.wait_until(lambda: servers.is_listening(port))
                yield env
            finally:
                server.kill()


def seaweedfs(bench):
    """A tenth of the rows. Needs `weed` on PATH."""
    source = standins.word2vec_binary(bench.folder / "tenth.bin", bench.rows // 10, DIM)
    try:
        with _seaweedfs() as env:
            yield _run(bench, source, env, "SeaweedFS")
    finally:
        source.unlink()


@contextmanager
def _paused(processes):
    """So that the idle cluster takes no processor time from the run on threads."""
    for process in processes:
        psutil.Process(process.pid).suspend()
    try:
        yield
    finally:
        for process in processes:
            psutil.Process(process.pid).resume()


def two_workers(bench):
    """The whole client process. The cluster is running, and has done one small job."""
    import dask.distributed

    # What `dask worker` gives its processes by default.
    nanny = dask.config.get("distributed.nanny.pre-spawn-environ")
    env = {name: str(value) for name, value in nanny.items()}

    def seconds_on(scheduler, *flags):
        return bench.ours(
            bench.binary, ".zarr", "--scheduler", scheduler, *flags, repeats=1
        ).seconds

    ours, threads = [], []
    with TemporaryDirectory() as folder, servers.Cluster(Path(folder)) as cluster:
        processes = [cluster.scheduler, cluster.add_worker(env), cluster.add_worker(env)]
        with cluster.client(workers=2):
            seconds_on(cluster.address, "--limit", 200_000)
        for _ in range(bench.repeats):
            ours.append(seconds_on(cluster.address))
            with _paused(processes):
                threads.append(seconds_on("threads"))
    ratio = median(ours) / median(threads)
    yield (
        f"{bench.rows:,} × {DIM} to Zarr, on a running cluster of two workers",
        "≤ 1.05× the time on threads",
        spread(ours),
        f"Threads: {spread(threads)}",
        f"{ratio:.2f}× its time: {verdict(ratio <= 1.05)}",
    )


def _warm_up(client, source):
    """As on a cluster that has done a job, each worker has its imports and its S3 client."""
    modules = "abtt.formats.word2vec.binary, abtt.engine.ingest, abtt.formats.zarr.write"
    use = f"abtt.storage.location.Location({source!r}).read_range(0, 1)"
    client.run(exec, f"import {modules}; {use}")


@contextmanager
def _warm_cluster(count, source):
    """Gives the scheduler's address."""
    with (
        TemporaryDirectory() as folder,
        servers.Cluster(Path(folder), env=UNWATCHED) as cluster,
    ):
        for _ in range(count):
            cluster.add_worker()
        with cluster.client(workers=count) as client:
            _warm_up(client, source)
            yield cluster.address


@contextmanager
def _slow_s3(bench):
    """Gives the bucket, and the URL of the source in it."""
    file = standins.word2vec_binary(bench.folder / "scaling.bin", SCALING_ROWS, DIM)
    with (
        TemporaryDirectory() as folder,
        servers.moto(Path(folder)) as env,
        SlowProxy(env, LATENCY, BYTES_PER_SECOND) as proxy,
        mock.patch.dict(os.environ, proxy.env),
    ):
        proxy.hold(bucket := servers.Bucket(env), file.name, file.read_bytes())
        file.unlink()
        yield bucket, bucket.url(file.name)


def _scaling_run(bucket, source, address, name):
    """The seconds of the whole client process and of its passes, and the hashes of the result."""
    flags = "--scheduler", address, "--chunk-rows", SCALING_CHUNK_ROWS, "--json"
    run = measure([*ABTT, "run", source, bucket.url(name), *flags])
    stages = json.loads(run.output)["seconds"]
    print(f"  {name}: {run}, {stages}", file=sys.stderr)
    passes = sum(stages.get(stage, 0) for stage in ("ingest", "words", "write"))
    manifest = json.loads(bucket.get(f"{name}/manifest.json"))
    written = [{"Key": key} for key in bucket.names(f"{name}/")]  # moto holds them in memory
    bucket.client.delete_objects(Bucket=bucket.name, Delete={"Objects": written})
    return run.seconds, passes, [manifest["chunks"], manifest["files"]]


def scaling(bench, meanwhile=()):
    """The same table from binary to Zarr, S3 to S3, on many workers and on one.

    The lone worker runs once, for four minutes, and nearly all of that is waiting. So the rows of
    `meanwhile`, which must need only one core, are measured beside it.
    """
    with _slow_s3(bench) as (bucket, source):
        run_on = partial(_scaling_run, bucket, source)
        with _warm_cluster(SCALING_WORKERS, source) as address:
            runs = [run_on(address, f"many-{number}.zarr") for number in range(bench.repeats)]
        with _warm_cluster(1, source) as address, ThreadPoolExecutor(1) as pool:
            lone = pool.submit(run_on, address, "one.zarr")
            yield from meanwhile
            lone_whole, lone_passes, lone_hashes = lone.result()
    whole, passes, hashes = zip(*runs, strict=True)
    if any(each != lone_hashes for each in hashes):
        raise RuntimeError("the result depends on the number of workers")
    of_whole = lone_whole / (SCALING_WORKERS * median(whole))
    of_passes = lone_passes / (SCALING_WORKERS * median(passes))
    storage = f"S3 at {1000 * LATENCY:.0f} ms and {BYTES_PER_SECOND / 1e6:g} MB/s a connection"
    yield (
        f"{SCALING_ROWS:,} × {DIM} to Zarr on {SCALING_WORKERS} workers, {storage}",
        "≥ 75% efficiency",
        f"{spread(whole)}, of which the passes take {median(passes):.1f} s",
        f"One worker: {lone_whole:.1f} s",
        f"{of_whole:.0%}, and {of_passes:.0%} in the passes: {verdict(of_whole >= 0.75)}",
    )

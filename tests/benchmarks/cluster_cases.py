"""S3 to S3 on `dask scheduler` and two `dask worker` processes of 1 GB, all on loopback."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import standins
from bench import ABTT, DIM
from measure import measure, peak_of

sys.path.append(str(Path(__file__).parents[1]))
from support import servers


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
    with tempfile.TemporaryDirectory() as folder, servers.Cluster(Path(folder)) as cluster:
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
        tempfile.TemporaryDirectory() as folder,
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
    with tempfile.TemporaryDirectory() as folder:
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

"""`dask scheduler` and `dask worker` processes, with an S3 server."""

import datetime
import gzip
import importlib.util
import json
import os
import re
import signal
import urllib.request

import numpy as np
import psutil
import pytest
from distributed import get_task_stream

import abtt
from abtt.engine.cluster import connect
from abtt.engine.monitor import Monitor
from abtt.engine.plan import Workload
from abtt.engine.scheduler import open_runner
from abtt.options.records import ResourceOptions
from support.cli import cli, finish, result_of, start
from support.lakes import documents, write_lake
from support.needs import need
from support.proxy import s3_error
from support.servers import Cluster, free_port, wait_until
from support.systems import needs_signals
from support.tables import all_but_the_top, content_of, glove_text, make_table, word2vec_binary

TABLE = make_table(2400, 40)
SOURCES = {
    "in.bin": word2vec_binary(*TABLE),
    "in.txt": glove_text(*TABLE),
    "in.gz": gzip.compress(word2vec_binary(*TABLE)),
}


def local_result(tmp_path, source, dest, chunk_rows=100):
    (tmp_path / source).write_bytes(SOURCES[source])
    abtt.run(tmp_path / source, tmp_path / dest, chunk_rows=chunk_rows, scheduler="threads")
    return content_of(tmp_path / dest)


@pytest.mark.parametrize(
    ("source", "dest"),
    [
        ("in.bin", "a.zarr"),
        pytest.param("in.txt", "a.bin", marks=pytest.mark.exhaustive),
        ("in.gz", "a.parquet"),
    ],
)
def test_s3_to_s3_is_bit_identical(cluster, bucket, tmp_path, source, dest):
    command = ("run", bucket.put(source, SOURCES[source]), bucket.url(dest), "--chunk-rows", 100)
    with cluster.client() as client, get_task_stream(client) as stream:
        cli(*command, "--scheduler", cluster.address, env=bucket.env)
    for stage in ("ingest", "write"):
        tasks = [task for task in stream.data if task["key"][0].startswith(stage)]
        assert len({task["worker"] for task in tasks}) == 2
    assert bucket.content_of(dest) == local_result(tmp_path, source, dest)
    assert not [key for key in bucket.names() if "abtt-work" in key]


def test_workers_write_a_data_set_with_the_laptops_bytes(cluster, bucket, tmp_path):
    lake = write_lake(tmp_path / "lake", documents(TABLE[1], nulls={5}), days=6)
    for name, data in content_of(lake).items():
        bucket.put(f"lake/{name}", data)
    command = ("run", bucket.url("lake"), bucket.url("clean/"), "-D", 1, "--chunk-rows", 100)
    with cluster.client() as client, get_task_stream(client) as stream:
        cli(*command, "--scheduler", cluster.address, env=bucket.env)
    assert len({t["worker"] for t in stream.data if t["key"][0].startswith("write")}) == 2
    abtt.run(lake, f"{tmp_path}/clean/", 1, chunk_rows=100, scheduler="threads")
    assert bucket.content_of("clean") == content_of(tmp_path / "clean")
    assert result_of(*command, env=bucket.env)["status"] == "already-done"
    cli("verify", bucket.url("clean"), env=bucket.env)


def test_storage_options_reach_workers_and_arrays_but_no_record(bucket, tmp_path, caplog):
    caplog.set_level("DEBUG", "abtt")
    secret, endpoint = "given-in-the-call", bucket.env["AWS_ENDPOINT_URL"]
    given = {"storage_options": {"key": "some-key", "secret": secret, "endpoint_url": endpoint}}
    source, expected = bucket.put("in.bin", SOURCES["in.bin"]), all_but_the_top(TABLE[1], 1)
    with Cluster(tmp_path) as bare:
        bare.add_worker()
        with bare.client(workers=1) as client:
            record = abtt.run(source, bucket.url("a.zarr"), scheduler=bare.address, **given)
            opened = abtt.open(bucket.url("a.zarr"), scheduler="threads", **given)
            np.testing.assert_allclose(client.compute(opened.vectors).result(), expected, atol=1e-4)
    abtt.save(opened, bucket.url("a.npy"), **given)
    assert abtt.open(bucket.url("a.npy"), **given).words == opened.words
    array = abtt.open(bucket.url("a.zarr/vectors"), **given).vectors
    np.testing.assert_array_equal(array, opened.vectors)
    abtt.fit(opened).save(bucket.url("t.npz"), **given)
    assert abtt.Transform.load(bucket.url("t.npz"), **given).mean.shape == (40,)
    assert abtt.inspect(bucket.url("a.zarr"), **given)["words"] == 2400

    shown = f"{record} {opened!r} {dict(opened.vectors.dask)} {caplog.text}"
    assert secret not in shown
    assert not [name for name in bucket.names() if secret.encode() in bucket.get(name)]
    given["storage_options"]["secret"] = "rotated"
    assert abtt.run(source, bucket.url("a.zarr"), **given)["status"] != record["status"]


def test_an_error_does_not_quote_storage_options():
    given = {"key": "some-key", "secret": "some-secret", "endpoint_url": "pasted-by-mistake"}
    with pytest.raises(abtt.UsageError, match="Invalid endpoint") as caught:
        abtt.open("s3://bucket/in.bin", storage_options=given)
    assert "pasted" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_a_local_cluster_has_a_dashboard_on_loopback(caplog, warm_workers):
    need(importlib.util.find_spec("bokeh"), "bokeh is not installed")
    caplog.set_level("INFO", "abtt")
    with open_runner(Workload(8), ResourceOptions(workers=1), Monitor()) as runner:
        [link] = re.findall(r"dashboard is at (http://127\.0\.0\.1:\S+)", caplog.text)
        with urllib.request.urlopen(link) as page:
            assert b"Dask Diagnostic UI" in page.read()
        pids = [os.getpid(), *runner.client.run(os.getpid).values()]
        sockets = [found for pid in pids for found in psutil.Process(pid).net_connections()]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.exhaustive
def test_a_worker_killed_mid_run(bucket, tmp_path):
    with Cluster(tmp_path, env=bucket.env) as cluster:
        doomed, _ = cluster.add_worker(), cluster.add_worker()
        with cluster.client(workers=2):
            source = bucket.put("in.bin", SOURCES["in.bin"])
            flags = ("--chunk-rows", 60, "--scheduler", cluster.file)
            run = start("run", source, bucket.url("a.zarr"), *flags, env=bucket.env)
            wait_until(lambda: any("/output/vectors/c/" in key for key in bucket.names()))
            doomed.kill()
            assert "a.zarr/manifest.json" not in bucket.names()
            finish(run)
    assert bucket.content_of("a.zarr") == local_result(tmp_path, "in.bin", "a.zarr", 60)


def test_an_ambient_client_and_dasks_configuration(cluster, source, table, tmp_path):
    with cluster.client() as client, client.as_current(), get_task_stream(client) as stream:
        opened = abtt.open(source)
        abtt.save(abtt.fit(opened, 2).apply(opened), tmp_path / "a.zarr")
        vectors = client.compute(abtt.open(tmp_path / "a.zarr").vectors).result()
    assert any(task["key"][0].startswith("write") for task in stream.data)
    np.testing.assert_allclose(vectors, all_but_the_top(table[1], 2), atol=1e-5)
    record = result_of(
        "run", source, tmp_path / "b.bin", env={"DASK_SCHEDULER_ADDRESS": cluster.address}
    )
    assert record["plan"]["scheduler"] == "cluster"


def test_bad_input_comes_back_from_a_worker(cluster, tmp_path):
    (tmp_path / "a.txt").write_bytes(SOURCES["in.txt"] + b"two words" + b" 0.5" * 40 + b"\n")
    command = ("run", tmp_path / "a.txt", tmp_path / "a.bin", "--scheduler", cluster.address)
    assert "'two words' (row 2,401)" in cli(*command, code=65).stderr


@pytest.mark.exhaustive
def test_a_hub_table_on_a_local_cluster(hub, tmp_path):
    model = hub("sentence-transformers/all-MiniLM-L6-v2")
    assert (
        result_of("run", model, tmp_path / "a.zarr", "--workers", 2)["plan"]["tasks_at_once"] == 2
    )
    abtt.run(model, tmp_path / "b.zarr")
    assert content_of(tmp_path / "a.zarr") == content_of(tmp_path / "b.zarr")


def test_workers_without_the_package(source, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['abtt'] = None")
    with Cluster(tmp_path) as cluster:
        worker = cluster.add_worker(env={"PYTHONPATH": str(tmp_path)})
        with cluster.client(workers=1):
            done = cli("run", source, tmp_path / "a.zarr", "--scheduler", cluster.address, code=75)
        assert "does not have abtt installed" in done.stderr
        assert worker.poll() is None


def test_workers_without_the_storage(source, bucket, proxy, tmp_path):
    proxy.intercept = lambda _: s3_error(404, "NoSuchBucket")
    with Cluster(tmp_path) as cluster:
        cluster.add_worker(env=proxy.env)
        with cluster.client(workers=1):
            command = ("run", source, bucket.url("a.zarr"), "--scheduler", cluster.address)
            assert "same storage" in cli(*command, env=bucket.env, code=75).stderr
    assert not bucket.names()


def test_no_scheduler_and_no_workers(source, tmp_path, web, clock, monkeypatch):
    def said(target, code):
        return cli("run", source, tmp_path / "a.zarr", "--scheduler", target, code=code).stderr

    with Cluster(tmp_path) as cluster:
        assert "no workers for 10 s" in said(cluster.address, 75)
    monkeypatch.setattr(connect, "CONNECT_SECONDS", 0.3)
    assert "no Dask scheduler" in said(f"tcp://127.0.0.1:{free_port()}", 75)
    assert "not the dashboard's" in said(f"tcp://127.0.0.1:{web.server_port}", 75)
    assert "does not exist" in said(tmp_path / "absent.json", 75)
    for address in ("http://127.0.0.1:1", "tcp://127.0.0.1:port"):
        said(address, 2)


def test_a_scheduler_lost_mid_run(bucket, tmp_path):
    with Cluster(tmp_path, env=bucket.env) as cluster:
        cluster.add_worker()
        source = bucket.put("in.bin", SOURCES["in.bin"])
        command = ("run", source, bucket.url("a.zarr"), "--chunk-rows", 32, "--json")
        with cluster.client(workers=1):
            pass
        run = start(*command, "--scheduler", cluster.address, env=bucket.env)
        wait_until(lambda: any(key.endswith("split-1.json") for key in bucket.names()))
        cluster.scheduler.kill()
        assert "scheduler" in json.loads(finish(run, 75).stdout)["error"]


def test_tls_from_dasks_configuration(source, tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, both = serialization.Encoding.PEM, tmp_path / "tls.pem"
    both.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + builder.sign(key, hashes.SHA256()).public_bytes(pem)
    )
    files = ("CA_FILE", "CLIENT__CERT", "SCHEDULER__CERT", "WORKER__CERT")
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{role}": str(both) for role in files}
    env["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "True"
    with Cluster(tmp_path, "--protocol", "tls", env=env) as cluster:
        cluster.add_worker()
        assert cluster.address.startswith("tls://")
        record = result_of(
            "run", source, tmp_path / "a.zarr", "--scheduler", cluster.address, env=env
        )
    assert record["plan"]["scheduler"] == "cluster"


def test_the_shipped_cluster_job(cluster, bucket, pytestconfig, monkeypatch):
    bucket.put("raw/vectors.bin", SOURCES["in.bin"])
    monkeypatch.setenv("BUCKET", bucket.name)
    monkeypatch.setenv("SCHEDULER", cluster.address)
    env = bucket.env
    cli("run", "--config", pytestconfig.rootpath / "configs/cluster-s3.toml", env=env)
    assert result_of("verify", bucket.url("clean/vectors.zarr"), env=env)["words"] == 2400


@pytest.mark.exhaustive
@needs_signals
@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_on_a_local_cluster(tmp_path, moment):
    (tmp_path / "in.bin").write_bytes(SOURCES["in.bin"])
    command = ("run", tmp_path / "in.bin", tmp_path / "a.bin", "--workers", 2, "--chunk-rows", 1)
    run = start(*command, start_new_session=True)
    if moment == "starting":
        children = psutil.Process(run.pid).children
        wait_until(lambda: sum(child.cpu_times().user > 0.15 for child in children()) == 2)
    else:
        wait_until(lambda: list(tmp_path.glob(".*/*/*/split-3.json")))
    os.killpg(run.pid, signal.SIGINT)
    assert "stopped by SIGINT" in finish(run, 130).stderr

"""Real servers, all on loopback."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.forked import ForkedPython, a_fork_will_do


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(folder, *arguments, env=None):
    """Python, with those arguments."""
    command = [sys.executable, *map(str, arguments)]
    log = folder / f"{uuid.uuid4().hex}.log"
    if a_fork_will_do(env):
        process = ForkedPython(command, env, folder, log=log)
    else:
        with log.open("w") as file:
            environment = os.environ | (env or {})
            process = subprocess.Popen(
                command, stdout=file, stderr=file, env=environment, cwd=folder
            )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def s3_environment(port):
    return {
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret-value",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def storage_options(env):
    keys = {"key": env["AWS_ACCESS_KEY_ID"], "secret": env["AWS_SECRET_ACCESS_KEY"]}
    return keys | {"endpoint_url": env["AWS_ENDPOINT_URL"]}


@contextmanager
def moto(folder):
    port = free_port()
    with running(folder, Path(__file__).with_name("s3_server.py"), port):
        wait_until(lambda: is_listening(port))
        yield s3_environment(port)


class Bucket:
    def __init__(self, env):
        import boto3

        self.env, self.name = env, f"b{uuid.uuid4().hex}"
        self.client = boto3.client(
            "s3",
            endpoint_url=env["AWS_ENDPOINT_URL"],
            aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
            region_name=env["AWS_DEFAULT_REGION"],
        )
        self.client.create_bucket(Bucket=self.name)

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def content_of(self, key):
        inside = self.names(f"{key}/")
        if not inside:
            return self.get(key)
        return {n[len(key) + 1 :]: self.get(n) for n in inside if n != f"{key}/manifest.json"}


class Cluster(ExitStack):
    """`dask scheduler`, and `dask worker` processes on request."""

    _LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

    def __init__(self, folder, *flags, env=None):
        super().__init__()
        self.folder, self.env, self.file = folder, env or {}, folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port", 0, "--scheduler-file", self.file, *flags
        )
        wait_until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def _start(self, *arguments, env=None):
        environment = self.env | (env or {})
        process = running(self.folder, "-m", "dask", *arguments, *self._LOOPBACK, env=environment)
        return self.enter_context(process)

    def add_worker(self, env=None):
        flags = ("--nthreads", 1, "--memory-limit", "1GB", "--no-nanny")
        return self._start(
            "worker", self.address, *flags, "--local-directory", self.folder, env=env
        )

    @contextmanager
    def client(self, workers=0):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(workers, timeout=60)
            yield client


class Web(http.server.ThreadingHTTPServer):
    """Serves `files`. Each entry of `faults` spoils one response: a status, or "drop"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.faults, self.ranges, self.requests = {}, [], True, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def handle_error(self, request, client_address):
        """Clients hang up once they have read enough."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        fault = server.faults.pop(0) if server.faults else None
        data = server.files.get(self.path.partition("?")[0][1:])
        if data is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", str(hash(data)))
        self.end_headers()
        self.wfile.write(data[start : (start + len(data)) // 2 if fault else None])

    def log_message(self, *_):
        pass

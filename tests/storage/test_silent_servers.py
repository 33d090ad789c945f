"""--stall-timeout ends the wait for a server that is silent, but not for one that is slow."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import abtt
from abtt.storage.location import Location
from support.cli import cli
from support.servers import s3_environment, storage_options

STALL = 0.05
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux times an upload")
UPLOAD = bytes(24 << 20)  # more than the sockets' buffers hold


@pytest.fixture
def server():
    """A socket that takes connections, and says nothing unless the test does."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(30)
        yield listening


def on_s3(server, stall_timeout=STALL):
    options = storage_options(s3_environment(server.getsockname()[1]))
    options["client_kwargs"] = {"region_name": "us-east-1"}
    return Location("s3://bucket/file", options, stall_timeout=stall_timeout)


def test_a_read_gives_up_on_silent_s3(server):
    with pytest.raises(abtt.TemporaryError, match="Read timeout"):
        on_s3(server).read_bytes()


@pytest.mark.parametrize("size", [10, pytest.param(len(UPLOAD), marks=ON_LINUX)])
def test_an_upload_gives_up_too(server, size):
    with pytest.raises(abtt.TemporaryError, match="cannot be reached"):
        on_s3(server).write_bytes(UPLOAD[:size])


@pytest.mark.exhaustive
def test_a_slow_upload_goes_on(server):
    def take_slowly():
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            while stream.readline().strip():
                pass
            for _ in range(16):
                stream.read(len(UPLOAD) // 24)
                threading.Event().wait(0.2)
            stream.read(len(UPLOAD) // 3)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(take_slowly)
        on_s3(server, stall_timeout=2).write_bytes(UPLOAD)
        taking.result()


def test_a_download_gives_up(server, clock):
    file = Location(f"http://127.0.0.1:{server.getsockname()[1]}/in.bin", stall_timeout=STALL)
    with pytest.raises(abtt.TemporaryError, match="timed out"):
        file.open()
    assert not clock.sleeps


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_the_flag_reaches_the_requests(server, tmp_path, scheme):
    env = s3_environment(server.getsockname()[1])
    source = "s3://bucket/in.bin" if scheme == "s3" else f"{env['AWS_ENDPOINT_URL']}/in.bin"
    done = cli("run", source, tmp_path / "out.bin", "--stall-timeout", 1, env=env, code=75)
    assert "retrying" not in done.stderr
    assert ("Read timeout" if scheme == "s3" else "timed out") in done.stderr

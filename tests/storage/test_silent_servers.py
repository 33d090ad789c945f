"""--stall-timeout ends the wait for a server that is silent, but not for one that is slow."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import abtt
from abtt.storage import http, s3_client
from abtt.storage.location import Location
from support.cli import cli
from support.servers import s3_environment, storage_options

STALL, HURRY = 60, 300
UPLOAD = bytes(24 << 20)  # more than the sockets' buffers hold


@pytest.fixture
def server(monkeypatch):
    """A socket that takes connections, and says nothing unless the test does."""
    monkeypatch.setattr(s3_client, "_POLL_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(30)
        yield listening


def options_of(server, **config):
    found = storage_options(s3_environment(server.getsockname()[1]))
    return found | {"client_kwargs": {"region_name": "us-east-1"}, "config_kwargs": config}


def test_a_job_gives_up_on_silent_s3(server, tmp_path, clock):
    clock.hurry(HURRY)
    with pytest.raises(abtt.TemporaryError, match=r"127\.0\.0\.1 has not answered for 60 s"):
        abtt.run(
            "s3://bucket/in.bin",
            tmp_path / "out.bin",
            stall_timeout=STALL,
            storage_options=options_of(server),
        )


def test_silence_adds_up_over_the_tries(server, clock):
    options = options_of(server, read_timeout=0.05, retries={"total_max_attempts": 50})
    file = Location("s3://bucket/file", options, stall_timeout=STALL)
    clock.hurry(HURRY)
    with pytest.raises(abtt.TemporaryError, match="has not answered for 60 s"):
        file.read_bytes()


def test_an_upload_gives_up_too(server, clock):
    file = Location("s3://bucket/file", options_of(server), stall_timeout=STALL)
    clock.hurry(HURRY)
    with pytest.raises(abtt.TemporaryError, match="has not answered for 60 s"):
        file.write_bytes(UPLOAD)


def test_a_slow_upload_goes_on_even_after_a_pause_of_its_own(server, clock):
    def take_slowly():
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            while stream.readline().strip():
                pass
            clock.turn(10 * STALL)
            connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            for _ in range(8):
                stream.read(len(UPLOAD) // 12)
                threading.Event().wait(0.05)  # for the client to look
                clock.turn(STALL / 4)
            stream.read(len(UPLOAD) // 3)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(take_slowly)
        Location("s3://bucket/file", options_of(server), stall_timeout=STALL).write_bytes(UPLOAD)
        taking.result()


def test_a_download_gives_up_once_its_tries_add_up(server, clock, monkeypatch):
    monkeypatch.setattr(http, "_TIMEOUT_SECONDS", 0.02)
    file = Location(f"http://127.0.0.1:{server.getsockname()[1]}/in.bin", stall_timeout=0.05)
    with pytest.raises(abtt.TemporaryError, match="timed out"):
        file.open()
    assert len(clock.sleeps) == 2  # between three tries, of the six that there could be


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_the_flag_reaches_the_requests(server, tmp_path, scheme):
    env = s3_environment(server.getsockname()[1])
    source = "s3://bucket/in.bin" if scheme == "s3" else f"{env['AWS_ENDPOINT_URL']}/in.bin"
    done = cli("run", source, tmp_path / "out.bin", "--stall-timeout", 1, env=env, code=75)
    assert "retrying" not in done.stderr
    assert ("has not answered for 1 s" if scheme == "s3" else "timed out") in done.stderr

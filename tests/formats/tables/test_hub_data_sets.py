"""hf://datasets/…, against a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import posixpath
import threading
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import HfFileSystem, constants

from support.cli import result_of
from support.lakes import documents, read_lake, write_lake
from support.tables import content_of

API, FILES = "/api/datasets/owner/name", "/datasets/owner/name/resolve/main/"


class Hub(http.server.BaseHTTPRequestHandler):
    def entries(self):
        for name, content in self.server.files.items():
            oid = hashlib.sha1(content).hexdigest()
            yield {"type": "file", "path": name, "size": len(content), "oid": oid}
        for name in {posixpath.dirname(name) for name in self.server.files} - {""}:
            yield {"type": "directory", "path": name, "oid": "0"}

    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        if content := self.server.files.get(path.removeprefix(FILES)):
            first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
            return self.send(206, content[int(first) : int(last or len(content)) + 1])
        if path == API:
            return self.send(200, b'{"id": "owner/name"}')
        folder = path.removeprefix(f"{API}/tree/main").strip("/")
        deep = "recursive=true" in url.query.lower() and not folder
        found = [e for e in self.entries() if deep or posixpath.dirname(e["path"]) == folder]
        return self.send(200, json.dumps(found).encode()) if found else self.send(404, b"{}")

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub_server(tmp_path, table, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        lake = write_lake(tmp_path / "lake", documents(table[1]))
        server.files = content_of(lake) | {"README.md": b"A card", ".gitattributes": b"*"}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # The library reads HF_ENDPOINT and the rest once, when it is imported.
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = f"{endpoint}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield
        HfFileSystem.clear_instance_cache()
        server.shutdown()


def test_a_repository_and_a_file_in_it(hub_server, tmp_path):
    def run(inside, dest):
        HfFileSystem.clear_instance_cache()  # as in a new process
        return result_of("run", f"hf://datasets/owner/name{inside}", f"{tmp_path}/{dest}", "-D", 1)

    assert run("", "out/")["words"] == 500
    assert read_lake(tmp_path / "out")["id"] == read_lake(tmp_path / "lake")["id"]
    assert run("", "out/")["status"] == "already-done"
    assert run("/day=3/part-0.parquet", "one/")["words"] == 166
    assert run("/day=3/part-0.parquet", "one/")["status"] == "already-done"

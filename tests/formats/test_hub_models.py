"""hf://OWNER/MODEL, against a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import shutil
import threading

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save

import abtt
from abtt.errors import InputError, TemporaryError

TENSOR = "model.embed_tokens.weight"
VECTORS = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
COMMIT = "c0" * 20
FILES = {
    "model.safetensors.index.json": json.dumps({"weight_map": {TENSOR: "a.safetensors"}}).encode(),
    "a.safetensors": save({TENSOR: VECTORS}),
    "vocab.txt": b"".join(b"token%d\n" % row for row in range(40)),
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        revision, _, name = self.path.removeprefix("/owner/model/resolve/").partition("/")
        body = FILES.get(name, b"")
        if self.server.refusal:
            self.send_response(self.server.refusal)
        elif revision not in ("main", "refs%2Fpr%2F1", COMMIT):
            self.send_response(404)
            self.send_header("X-Error-Code", "RevisionNotFound")
        else:
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.refusal = None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        # The library reads HF_ENDPOINT and the rest once, when it is imported.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


@pytest.mark.parametrize("model", ["hf://owner/model", "hf://owner/model@refs%2Fpr%2F1"])
def test_a_cached_sharded_model_works_offline(server, tmp_path, monkeypatch, model):
    abtt.run(model, tmp_path / "online.npy")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(abtt.open(model).vectors.compute(), VECTORS)
    assert abtt.run(model, tmp_path / "online.npy")["status"] == "already-done"


def test_a_cache_with_no_notes_of_absent_files(server, tmp_path, monkeypatch):
    """Shards are the same weights either way, but a tokenizer.json could hold other tokens."""
    abtt.run("hf://owner/model", tmp_path / "online.npy")
    shutil.rmtree(tmp_path / "cache/models--owner--model/.no_exist")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TemporaryError, match="not in the local cache"):
        abtt.run("hf://owner/model", tmp_path / "offline.npy")
    (vocab := tmp_path / "vocab.txt").write_bytes(FILES["vocab.txt"])
    assert abtt.open("hf://owner/model", vocab=vocab).shape == VECTORS.shape


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_not_blamed_on_the_network(server, tmp_path, status):
    server.refusal = status
    with pytest.raises(InputError, match=rf"private or gated \(HTTP {status}\).*HF_TOKEN"):
        abtt.run("hf://owner/model", tmp_path / "out.npy")

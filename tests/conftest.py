import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from support import economy, forked, servers  # noqa: F401
from support.cli import cli
from support.clock import Clock
from support.needs import need
from support.planted import planted_table
from support.proxy import Proxy
from support.systems import WINDOWS
from support.tables import make_table, word2vec_binary

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure can take minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

collect_ignore = ["systems/test_macos.py" if WINDOWS else "systems/test_windows.py"]


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would walk through all the libraries again


@pytest.fixture
def clock(monkeypatch):
    (turned := Clock()).install(monkeypatch.setattr)
    return turned


@pytest.fixture
def table():
    return make_table(500, 12)


@pytest.fixture
def source(tmp_path, table):
    path = tmp_path / "source.bin"
    path.write_bytes(word2vec_binary(*table))
    return path


@pytest.fixture(scope="session")
def glove():
    folder = Path(os.environ.get("ABTT_GLOVE", "/nonexistent"))
    need(
        (folder / "glove.bin").exists(), "set ABTT_GLOVE to the folder that tests/glove-slice fills"
    )
    return folder


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("ABTT_DATA", "/nonexistent"))
    need((folder / "similarity").is_dir(), "set ABTT_DATA to a folder with the evaluation sets")
    return folder


@pytest.fixture(scope="session")
def hub():
    """Fetches a model's weights, and gives its hf:// name."""

    def fetch(model):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(model, "model.safetensors")
        except Exception as error:
            need(False, f"the hub model {model} cannot be downloaded ({type(error).__name__})")
        return f"hf://{model}"

    return fetch


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.moto(tmp_path_factory.mktemp("moto")) as environment:
        yield environment


@pytest.fixture
def bucket(s3_server):
    return servers.Bucket(s3_server)


@pytest.fixture
def proxy(s3_server):
    with Proxy(s3_server) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, s3_server):
    """Two workers that can reach the S3 server. A test that harms one starts its own `Cluster`."""
    with servers.Cluster(tmp_path_factory.mktemp("cluster"), env=s3_server) as running:
        running.add_worker()
        running.add_worker()
        with running.client(workers=2):
            pass
        yield running


@pytest.fixture
def warm_workers():
    """The workers of a local cluster that this process starts are forks, where there are any."""
    import dask
    import distributed  # noqa: F401 - imported later, its defaults would go with this setting

    method = forked.context().get_start_method()
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        yield


@pytest.fixture
def web():
    with servers.Web() as server:
        yield server


@pytest.fixture
def planted(tmp_path):
    return planted_table(tmp_path)


@pytest.fixture(scope="session")
def glove_store(glove, tmp_path_factory):
    store = tmp_path_factory.mktemp("glove") / "glove.zarr"
    cli("convert", glove / "glove.bin", store)
    yield store
    shutil.rmtree(store)

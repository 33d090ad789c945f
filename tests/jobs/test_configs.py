"""Job files, and everything in configs/."""

import configparser
import gzip
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

import abtt
from abtt.jobs.config import job_text, read_job
from support.cli import cli, result_of
from support.lakes import documents
from support.needs import need
from support.servers import wait_until
from support.tables import glove_text

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"


def test_paths_variables_and_overrides(source, tmp_path, monkeypatch):
    monkeypatch.setenv("NAME", "new")
    job = tmp_path / "job.toml"
    job.write_text(
        'source = "source.bin"\ndest = "${NAME}/$$a.zarr"\ncomponents = 2\nnormalize = true'
    )
    record = result_of("run", "--config", job, "-D", 3, "--no-normalize", cwd="/")
    assert record["dest"] == str(tmp_path / "new/$a.zarr")
    assert record["settings"] == {"components": 3, "normalize": False}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("componets = 2", "Did you mean 'components'"),
        ("D = 2", "Did you mean 'components'"),
        ('memory-limit = "1GB"', "Did you mean 'memory_limit'"),
        ('components = "2"', "whole number"),
        ("components = true", "whole number"),
        ('overwrite = "no"', "true or false"),
        ("source = 3", "in quotes"),
        ('source = "$ABTT_UNSET/a"', "ABTT_UNSET, which is not set"),
        ("[job]\ncomponents = 2", "top level"),
        ("source = ", "not valid TOML"),
    ],
)
def test_a_wrong_job_file(tmp_path, text, said):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(abtt.UsageError, match=said):
        read_job(tmp_path / "job.toml", {})


def test_a_written_job_file_reads_back(tmp_path):
    settings = {"source": '/a "b" $HOME\\\n🦜\x7f', "normalize": True, "components": 0}
    (tmp_path / "job.toml").write_text(job_text(settings), encoding="utf-8")
    assert read_job(tmp_path / "job.toml", {}) == settings


def test_the_laptop_jobs_run(source, table, tmp_path, monkeypatch):
    monkeypatch.setenv("VECTORS", str(tmp_path))
    (tmp_path / "word2vec-google-news-300.gz").write_bytes(gzip.compress(source.read_bytes()))
    with zipfile.ZipFile(tmp_path / "glove.840B.300d.zip", "w") as archive:
        archive.writestr("glove.840B.300d.txt", glove_text(*table))
    for name in ("googlenews-laptop.toml", "glove.toml"):
        record = result_of("run", "--config", CONFIGS / name)
        assert abtt.open(record["dest"]).shape == (500, 12)


@pytest.fixture
def nightly(table, tmp_path):
    """The environment of scheduled.toml, once the step that it asks for has been taken."""
    (lake := tmp_path / "lake").mkdir()
    pq.write_table(documents(table[1][:300]), lake / "0.parquet")
    abtt.fit(lake, dim=8).save(tmp_path / "t.npz")
    places = {"SOURCE": lake, "DEST": tmp_path / "clean", "TRANSFORM": tmp_path / "t.npz"}
    return {f"ABTT_{name}": str(place) for name, place in places.items()}


@pytest.fixture
def scheduled(nightly, table, tmp_path):
    """Runs a scheduler's arguments for three nights, with the job file where it is here."""

    def run(arguments):
        here = [word.replace("/etc/abtt", str(CONFIGS)) for word in arguments]
        cli(*here, env=nightly)
        pq.write_table(documents(table[1][300:], 300), tmp_path / "lake/1.parquet")
        cli(*here, env=nightly)
        for part in range(2):
            pq.write_table(documents(table[1][:10]), tmp_path / f"lake/{part}.parquet")
        assert "--min-rows is 100" in cli(*here, env=nightly, code=65).stderr
        assert abtt.open(tmp_path / "clean").shape == (500, 8)

    return run


def test_the_systemd_units(scheduled, tmp_path):
    service = configparser.ConfigParser()
    service.read(CONFIGS / "systemd/abtt.service")
    executable, *arguments = shlex.split(service["Service"]["ExecStart"])
    scheduled(arguments)

    need(shutil.which("systemd-analyze"), "systemd-analyze is not installed")
    units = [tmp_path / unit.name for unit in (CONFIGS / "systemd").iterdir()]
    for unit in units:
        unit.write_text(
            (CONFIGS / "systemd" / unit.name).read_text().replace(executable, sys.executable)
        )
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, "abtt" in checked.stderr) == (0, False), checked.stderr


def test_the_cronjob_and_its_dockerfile(scheduled):
    import kubernetes_validate

    cronjob = yaml.safe_load((CONFIGS / "kubernetes/cronjob.yaml").read_text())
    kubernetes_validate.validate(cronjob, kubernetes_validate.latest_version(), strict=True)
    [container] = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    scheduled(container["args"])

    lines = (CONFIGS / "kubernetes/Dockerfile").read_text().splitlines()
    copies = [line.split()[1:] for line in lines if re.match("COPY (?!--from)", line)]
    assert all((ROOT / path).exists() for copy in copies for path in copy[:-1])
    assert container["args"][2] in [copy[-1] for copy in copies]
    assert container["image"].endswith(tag := f"abtt:{abtt.__version__}") and tag in lines[0]


@pytest.mark.exhaustive
def test_airflow_runs_the_dag_then_has_nothing_to_do_and_can_stop_it(nightly, tmp_path):
    airflow = os.environ.get("ABTT_AIRFLOW")
    need(airflow, "set ABTT_AIRFLOW to an Airflow 3 executable")
    env = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(CONFIGS / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "ABTT_COMMAND": str(Path(sys.executable).with_name("abtt")),
        "ABTT_JOB": str(CONFIGS / "scheduled.toml"),
        **nightly,
    }

    def call(*arguments):
        done = subprocess.run([airflow, *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    call("db", "migrate")
    assert "state=success" in call("dags", "test", "abtt")
    pointer = (tmp_path / "clean/current.json").read_bytes()
    assert "nothing to do" in call("dags", "test", "abtt")
    assert (tmp_path / "clean/current.json").read_bytes() == pointer

    # Airflow's supervisor stops a task with SIGTERM, to its process alone or to its whole group.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(100)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/in.txt"
        (job := tmp_path / "waits.toml").write_text(f'source = "{url}"\ndest = "out.npy"')
        env |= {"ABTT_JOB": str(job)}
        for send in (os.kill, os.killpg):
            with (log := tmp_path / "log").open("w") as file:
                task = subprocess.Popen(
                    [airflow, "dags", "test", "abtt"], env=env, stdout=file, start_new_session=True
                )
            try:
                with silent.accept()[0]:
                    send(task.pid, signal.SIGTERM)
                    wait_until(lambda log=log: "stopped by SIGTERM" in log.read_text(), 20)
            finally:
                os.killpg(task.pid, signal.SIGKILL)
                task.wait()


def test_no_config_is_left_untested():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    files = [path for path in CONFIGS.rglob("*.*") if "__pycache__" not in path.parts]
    by_folder = ("abtt.timer", "abtt_dag.py")
    assert all(path.name in tests or path.name in by_folder for path in files)

"""A PostgreSQL server with pgvector, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.needs import need
from support.servers import free_port


@contextmanager
def postgres(settings=""):
    """Gives a function that runs a script in psql, in the current folder, and returns its lines.

    Its `run` runs any of PostgreSQL's programs likewise, and its `url` is the server's.
    """
    programs = Path(os.environ.get("ABTT_POSTGRES", "unset"))
    need((programs / "initdb").exists(), "set ABTT_POSTGRES to the bin/ of PostgreSQL and pgvector")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    is_open = all(folder.stat().st_mode & 0o001 for folder in programs.parents)
    need(is_open or not user, "as root, ABTT_POSTGRES must lie where the user nobody can read it")
    port = free_port()
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    env |= {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "postgres"}

    def run(program, *arguments, script="", **options):
        command = [programs / program, *arguments]
        done = subprocess.run(
            command, input=script.encode(), capture_output=True, env=env, **options
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().splitlines()

    def psql(script):
        return run("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", script=script)

    psql.run, psql.url = run, f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        if user:
            shutil.chown(folder, user)
        server = {"user": user, "cwd": folder}
        run("initdb", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", **server)
        settings += " -h 127.0.0.1 -k '' -F"
        run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", settings, **server)
        try:
            psql("CREATE EXTENSION vector")
            yield psql
        finally:
            run("pg_ctl", "stop", "-D", "data", "-m", "immediate", **server)

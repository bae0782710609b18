"""A real PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.harness import free_port

PASSWORD = "sesame-4a7f"


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="shoal-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb",
            *("--username=shoal", "--pwfile=password", "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--no-locale", "--no-sync"),
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c autovacuum=off"  # plans stay put
        self._run("pg_ctl", "start", "--wait", "--timeout=180", "--log=log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def remove(self):
        self.crash()
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://shoal:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"team_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _run(self, program, *arguments):
        debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        path = debian[-1] if debian else shutil.which(program)
        assert path, f"These tests need PostgreSQL's {program}. Install the postgresql package."
        command = [path, *arguments, "--pgdata=data"]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)

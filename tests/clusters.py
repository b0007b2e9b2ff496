"""Runs a function of tests/jobs/ in real worker processes on 127.0.0.1."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from forking import Forked

TIMEOUT = 400


class Workers:
    """`job` is "module:function". With a count of 0, one process has no strategy."""

    def __init__(self, job, count, environment=(), **arguments):
        self._folder = tempfile.TemporaryDirectory()
        self._paths = [Path(self._folder.name, str(n)) for n in range(max(1, count))]
        cluster = {"worker": [f"127.0.0.1:{port}" for port in _free_ports(count)]}
        self.processes = []
        for index, path in enumerate(self._paths):
            settings = os.environ | dict(environment)
            if count:
                task = {"type": "worker", "index": index}
                settings["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
            command = ["-m", "jobs", job, json.dumps(arguments), path]
            log, here = path.with_suffix(".log"), Path(__file__).parent
            log.touch()
            if not environment:
                self.processes.append(Forked(command, log, here, settings))
                continue
            with log.open("w") as output:  # Its variables have to be set before any import.
                options = {"cwd": here, "env": settings, "stdout": output, "stderr": output}
                self.processes.append(subprocess.Popen([sys.executable, *command], **options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait(TIMEOUT)
        self._folder.cleanup()

    def wait(self):
        return [process.wait(TIMEOUT) for process in self.processes]

    def logs(self):
        return "\n".join(path.with_suffix(".log").read_text()[-3000:] for path in self._paths)

    def results(self):
        assert not any(self.wait()), self.logs()
        return [json.loads(path.read_text()) for path in self._paths]


def run(job, count, environment=(), **arguments):
    with Workers(job, count, environment, **arguments) as workers:
        return workers.results()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]

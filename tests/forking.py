"""Real processes that start at once, since they are forked from one that has imported TensorFlow.

They skip the interpreter's exit, so tests of that use `support.run_python`.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["preloaded", "tfra.api.constructors", "tfra.api.file_datasets", "tfra.backup.callback"]
)
# Graphs then start sooner. This process has read the setting already, so both are tested.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)


class Forked:
    """`python ARGUMENTS > log 2>&1`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, log, cwd, env, logs_errors=True):
        self._process = _CONTEXT.Process(
            target=_run, args=(list(map(str, arguments)), log, cwd, dict(env), logs_errors)
        )
        self._process.start()
        self.kill = self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            self.kill()
            raise subprocess.TimeoutExpired(self._process.name, timeout)
        return self.poll()


def output_of(*arguments, cwd, timeout=500):
    log = Path(cwd).with_name(f"{Path(cwd).name}.log")
    assert Forked(arguments, log, cwd, os.environ).wait(timeout) == 0, log.read_text()[-4000:]
    return log.read_text()


def run_forked(code, *arguments, copies=1, timeout=300):
    """The exit code and the output of each of some processes that run `code` side by side."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(textwrap.dedent(code))
        logs = [Path(folder, f"{n}.log") for n in range(copies)]
        started = [
            Forked([script, *arguments], log, os.getcwd(), os.environ, False) for log in logs
        ]
        try:
            return [
                (p.wait(timeout), log.read_text()) for p, log in zip(started, logs, strict=True)
            ]
        finally:
            for each in started:
                each.kill()


def printed_by(code):
    ((status, output),) = run_forked(code)
    assert status == 0
    return output


def _run(arguments, log, cwd, env, logs_errors):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    if logs_errors:
        os.dup2(descriptor, 2)
    # As in any new process.
    np.random.seed()
    multiprocessing.set_start_method(None, force=True)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")

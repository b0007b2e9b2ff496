"""The Python environments that the readers run in, and calls into them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

from benchmarks.workloads import Store

_HARNESS = ["h5py", "psutil"]
_REQUIREMENTS = {
    # tensorflow-io's last release needs TensorFlow 2.16, and YogaDL is older still.
    "tfio": ["tensorflow-cpu==2.16.2", "tensorflow-io==0.37.1", "yogadl==0.1.4", *_HARNESS],
    "grain": ["grain==0.2.19", "array-record==0.10.0", *_HARNESS],
}
_IMPORTED_ONCE = {
    "main": ["tensorflow", "keras", "h5py"],
    "tfio": ["tensorflow", "yogadl"],
    "grain": ["grain"],
}


class CallError(Exception):
    """A call raised, died or ran out of time."""


class Environments:
    """Installs and starts each environment on first use. "main" is the one running this."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._servers: dict[str, subprocess.Popen[str]] = {}

    def call(
        self, name: str, function: str, store: Store, timeout: float = 120, /, **arguments: Any
    ) -> Any:
        """`function(store, **arguments)` in a fresh process, for a name like "module:function"."""
        if name not in self._servers:
            self._servers[name] = self._start(name)
        server = self._servers[name]
        request = {
            "function": f"benchmarks.{function}",
            "store": [store.workload.name, str(store.root), store.scale],
            "arguments": arguments,
            "timeout": timeout,
        }
        print(json.dumps(request), file=server.stdin, flush=True)
        line = server.stdout.readline()
        if not line:
            raise SystemExit(f"The {name} environment stopped: see {self._log(name)}")
        reply = json.loads(line)
        if "error" in reply:
            raise CallError(reply["error"])
        return reply["result"]

    def close(self) -> None:
        for server in self._servers.values():
            server.communicate()

    def _log(self, name: str) -> Path:
        return self._root / f"{name}.log"

    def _start(self, name: str) -> subprocess.Popen[str]:
        python = sys.executable if name == "main" else self._install(name)
        settings = {"TFRA_CACHE_DIR": str(self._root / "index-cache"), "CUDA_VISIBLE_DEVICES": ""}
        with self._log(name).open("w") as log:
            return subprocess.Popen(
                [python, "-m", "benchmarks.server", *_IMPORTED_ONCE[name]],
                cwd=Path(__file__).parent.parent,
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _install(self, name: str) -> Path:
        folder = self._root / "envs" / name
        python, stamp = folder / "bin" / "python", folder / "installed.txt"
        wanted = _REQUIREMENTS[name]
        if not stamp.exists() or stamp.read_text().split() != wanted:
            print(f"Installing {' '.join(wanted)}", flush=True)
            venv.create(folder, with_pip=True, symlinks=True)
            if subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted]).returncode:
                raise CallError(f"pip could not install the {name} environment")
            stamp.write_text("\n".join(wanted))
        return python

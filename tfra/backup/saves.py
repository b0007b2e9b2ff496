"""A backup folder, which workers may or may not share. docs/formats.md describes it."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from tfra.common.messages import warn
from tfra.common.types import Json
from tfra.distribution.cluster import Cluster
from tfra.plan.permutation import ORDER_VERSION
from tfra.storage.durable import reporting_no_room, sync

FORMAT_VERSION = 1

_STATE = "state.json"
_ARRAYS = "arrays.npz"
_SCRATCH = ".tfra-"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)

Result = TypeVar("Result")


class Save(NamedTuple):
    state: dict[str, Json]
    arrays: dict[str, np.ndarray]


class _DamagedError(Exception):
    """A save cannot be read, so an older one may stand in."""


class Saves:
    """Every worker must make the same calls. Of those that share a folder, one writes."""

    def __init__(self, folder: str, keep: int, cluster: Cluster) -> None:
        self._folder = Path(folder).expanduser()
        self._keep = keep
        self._cluster = cluster
        self._run = cluster.exchange(secrets.token_hex(8))[0]
        self._number = 0
        self._writes = self._elect()

    def newest(self) -> Save | None:
        """The one that all workers go on from. Those who lack it are sent it."""
        own = self._on_all(self._read_newest)
        names = self._cluster.exchange(own and [own.state[key] for key in ("run", "number", "id")])
        held = {worker: name for worker, name in enumerate(names) if name}
        if not held:
            return None
        if len({run for run, _, _ in held.values()}) > 1:
            listed = ", ".join(f"worker {n} has run {name[0]}" for n, name in held.items())
            raise ValueError(
                f"{self._folder}: the workers' backups are of different runs: {listed}. Delete "
                "those of the run that you do not want."
            )
        holder = max(held, key=lambda worker: held[worker][1])
        if any(name != names[holder] for name in names):
            own = self._sent_by(holder, own)
        self._run, self._number, _ = names[holder]
        return own

    def add(self, save: Save) -> None:
        self._number += 1
        identity = {"run": self._run, "number": self._number}
        identity["id"] = self._cluster.exchange(secrets.token_hex(8))[0]
        state = {"format": FORMAT_VERSION, "order": ORDER_VERSION, **identity, **save.state}
        self._on_all(lambda: self._write(Save(state, save.arrays)) if self._writes else None)

    def delete(self) -> None:
        """Only tfra's own files, and then the folder if that leaves it empty."""
        self._cluster.wait_for_all()
        self._on_all(lambda: self._prune(keep=0) if self._writes else None)
        with contextlib.suppress(OSError):
            self._folder.rmdir()

    def _elect(self) -> bool:
        marks = [self._folder / f"{_SCRATCH}{self._run}-{n}" for n in range(self._cluster.size)]
        self._on_all(lambda: self._folder.mkdir(parents=True, exist_ok=True))
        self._on_all(marks[self._cluster.index].touch)
        first = not any(mark.exists() for mark in marks[: self._cluster.index])
        self._cluster.wait_for_all()
        marks[self._cluster.index].unlink()
        return first

    def _on_all(self, action: Callable[[], Result]) -> Result:
        """If it fails on one worker it fails on all, or the others would wait for that one."""
        try:
            result = action()
        except (OSError, ValueError) as error:
            self._cluster.exchange(str(error))
            raise
        for worker, problem in enumerate(self._cluster.exchange(None)):
            if problem:
                raise OSError(f"The backup failed on worker {worker}: {problem}")
        return result

    def _newest_first(self) -> list[Path]:
        found = [
            path for path in self._folder.glob("save-*") if re.fullmatch(r"save-\d+", path.name)
        ]
        return sorted(found, key=_number, reverse=True)

    def _read_newest(self) -> Save | None:
        problems = []
        for path in self._newest_first():
            try:
                save = _read(path)
            except _DamagedError as error:
                problems.append(str(error))
                continue
            if problems:
                warn(f"{' '.join(problems)} Going on from {path}.")
            return save
        if problems:
            raise ValueError(f"{' '.join(problems)} Delete it to start from the beginning.")
        if (self._folder / "training_metadata.json").exists():
            raise ValueError(
                f"{self._folder} holds a backup of Keras's own callback, which has no position in "
                "the data. Finish that run with it, or choose another `backup_dir`."
            )
        return None

    def _sent_by(self, holder: int, own: Save | None) -> Save:
        state = None
        packed = io.BytesIO()
        if own and holder == self._cluster.index:
            state = own.state
            np.savez(packed, **own.arrays)  # type: ignore[arg-type]
        arrays = _load_arrays(io.BytesIO(self._cluster.broadcast(packed.getvalue(), holder)))
        return Save(self._cluster.exchange(state)[holder], arrays)

    def _write(self, save: Save) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)  # in case it was removed in mid-`fit`
        for path in self._newest_first():
            if _number(path) >= self._number:  # It was damaged, and passed over.
                self._remove(path)
        scratch = self._scratch()
        scratch.mkdir()
        try:
            with _durable(scratch / _ARRAYS) as file:
                np.savez(file, **save.arrays)  # type: ignore[arg-type]
            with _durable(scratch / _STATE) as file:
                file.write(json.dumps(save.state, indent=1).encode())
            sync(scratch)
            scratch.rename(self._folder / f"save-{self._number:06}")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        sync(self._folder)
        sync(self._folder.resolve().parent)
        self._prune(self._keep)

    def _prune(self, keep: int) -> None:
        for path in reversed(self._newest_first()[keep:]):
            self._remove(path)
        for path in self._folder.glob(f"{_SCRATCH}*"):  # left by a crash
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def _remove(self, path: Path) -> None:
        shutil.rmtree(path.rename(self._scratch()))  # so that half a save never looks like one

    def _scratch(self) -> Path:
        return self._folder / f"{_SCRATCH}{secrets.token_hex(8)}"


def _number(save: Path) -> int:
    return int(save.name.removeprefix("save-"))


def _read(path: Path) -> Save:
    try:
        state = json.loads((path / _STATE).read_bytes())
        if (state["format"], state["order"]) == (FORMAT_VERSION, ORDER_VERSION):
            return Save(state, _load_arrays(path / _ARRAYS))
    except _DAMAGE as error:
        raise _DamagedError(f"{path} is damaged ({error!r}).") from None
    raise ValueError(
        f"{path} has format version {state['format']} and order version {state['order']}, "
        "which this tfra does not know. Upgrade tfra."
    )


def _load_arrays(file: Path | BinaryIO) -> dict[str, np.ndarray]:
    with np.load(file, allow_pickle=False) as archive:
        return dict(archive)


@contextlib.contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with reporting_no_room(path), path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())

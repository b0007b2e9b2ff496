"""From .npy and .npz. Several files go end to end, and nothing is ever unpickled."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tfra.common.messages import progress
from tfra.sources.hdf5.structure import LONE_COLUMN
from tfra.storing.atomic import scratch_beside
from tfra.storing.convert.job import BATCH_BYTES, Job
from tfra.storing.formats import KnownFile


class _Joined:
    """Arrays of one type and record shape, stored end to end."""

    def __init__(self, job: Job, column: str | None) -> None:
        self._table = job.new_table()
        self._column = column
        self._form: tuple[np.dtype, tuple[int, ...]] | None = None

    def add(self, array: np.ndarray, name: str) -> None:
        if array.ndim == 0:
            raise ValueError(f"{name}: the array is a single value, with no axis of records.")
        dtype = np.dtype(array.dtype.kind) if array.dtype.kind in "SU" else array.dtype
        form = dtype.newbyteorder("="), array.shape[1:]
        first = self._form or form
        if form != first:
            raise ValueError(
                f"{name}: its records are {form[1]} {form[0]}, but earlier ones are {first[1]} "
                f"{first[0]}. Files are joined end to end; for columns, put the arrays in one .npz."
            )
        self._form = form
        step = max(1, min(1 << 16, BATCH_BYTES // max(1, array[:1].nbytes)))
        with progress(name, len(array)) as bar:
            for start in range(0, max(1, len(array)), step):
                self._table.extend(_fields(array[start : start + step], self._column))
                bar.update(min(step, len(array) - start))

    def finish(self) -> None:
        self._table.finish()


def convert_npy(job: Job, sources: Sequence[KnownFile]) -> None:
    joined = _Joined(job, None)
    for source in sources:
        joined.add(mapped_array(source.path, source.name), source.name)
    joined.finish()


def convert_npz(job: Job, sources: Sequence[KnownFile]) -> None:
    """Each array is a column of its own length, since an .npz often holds several splits."""
    columns: dict[str, _Joined] = {}
    expected = member_names(sources[0])
    for source in sources:
        names = member_names(source)
        if set(names) != set(expected):
            raise ValueError(
                f"{source.name} holds {names}, but {sources[0].name} holds {expected}. Convert "
                "them one at a time."
            )
        for member in names:
            column = member.removesuffix(".npy")
            name = f"{source.name}: {member}"
            with _extracted(job, source, member) as path:
                array = mapped_array(path, name)
                if array.ndim == 0 and len(sources) == 1:
                    job.file[column] = array.item() if array.dtype.kind == "U" else array
                else:
                    columns.setdefault(column, _Joined(job, column)).add(array, name)
    for joined in columns.values():
        joined.finish()


def mapped_array(path: str, name: str) -> np.ndarray:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(
            f"{name}: not a whole .npy array of numbers or strings ({error}). Save it again."
        ) from None


def member_names(source: KnownFile) -> list[str]:
    with _archive(source) as archive:
        return archive.namelist()


@contextmanager
def _archive(source: KnownFile) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source.path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise OSError(f"{source.name}: the archive is damaged ({error}). Copy it again.") from None


@contextmanager
def _extracted(job: Job, source: KnownFile, member: str) -> Iterator[str]:
    """NumPy would load the whole member into memory, but it can map a file."""
    scratch = scratch_beside(job.path)
    try:
        with _archive(source) as archive, archive.open(member) as packed, scratch.open("wb") as out:
            shutil.copyfileobj(packed, out)
        yield str(scratch)
    finally:
        scratch.unlink(missing_ok=True)


def _fields(array: np.ndarray, column: str | None) -> dict[str, np.ndarray]:
    """A structured array gives a column for each field."""
    if array.dtype.names is None:
        return {column or LONE_COLUMN: array}
    columns: dict[str, np.ndarray] = {}
    for field in array.dtype.names:
        columns |= _fields(array[field], f"{column}/{field}" if column else field)
    return columns

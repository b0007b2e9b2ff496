"""What one Parquet file holds, as its footer and the folders above it tell."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tfra.common.messages import progress
from tfra.common.stamps import FileStamp
from tfra.sources.arrow import ArrowColumn, leaves_of
from tfra.sources.parquet.listing import MAGIC, partition_of
from tfra.storage.files import DataFile
from tfra.storage.remote.waiting import side_by_side

_SOUND: set[FileStamp] = set()  # files whose footers have been tried
_TRIAL_SECONDS = 3600
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_SIGNATURE_BYTES = 28  # after the readable footer of a file whose columns are encrypted
_ENCRYPTED = "the file is encrypted. Write a decrypted copy with pyarrow."


class DamageError(OSError):
    """Reading the same bytes again would not help."""


@dataclass(frozen=True, eq=False)
class Part:
    """One file of a table."""

    file: DataFile
    stamp: FileStamp
    footer: pq.FileMetaData
    leaves: dict[tuple[str, ...], ArrowColumn]  # by path
    group_rows: list[int]  # of each row group

    @functools.cached_property
    def partition(self) -> dict[str, str | None]:
        """The columns that only its folders give. None is a null."""
        stored = {path[0] for path in self.leaves}
        values = partition_of(self.file).items()
        return {
            key: None if text == _NO_VALUE else text for key, text in values if key not in stored
        }

    def leaf_for(self, path: tuple[str, ...]) -> ArrowColumn | None:
        """That of a whole struct, if it is null throughout this file and so has no fields."""
        for end in range(len(path), 0, -1):
            leaf = self.leaves.get(path[:end])
            if leaf and (end == len(path) or leaf.type == pa.null()):
                return leaf
        return None

    def chunks(self, leaf: ArrowColumn) -> Iterator[pq.ColumnChunkMetaData]:
        """Of the row groups that have rows."""
        for group, rows in enumerate(self.group_rows):
            if rows:
                yield self.footer.row_group(group).column(leaf.number)


def read_footers(files: Sequence[DataFile]) -> list[Part]:
    parts: list[Part] = []
    if any(file.remote for file in files):
        parts = side_by_side(_read_footer, files)
    else:
        with progress("Reading Parquet footers", len(files), "file") as bar:
            for file in files:
                parts.append(_read_footer(file))
                bar.update()
    _try_footers([part for part in parts if part.stamp not in _SOUND])
    return parts


def _try_footers(parts: list[Part]) -> None:
    """footer_trial.py says why this takes a process of its own."""
    if not parts:
        return
    script = Path(__file__).with_name("footer_trial.py")
    trial = subprocess.run(
        [sys.executable, "-c", script.read_text()],
        input=pickle.dumps([part.footer for part in parts]),
        env=os.environ | {"PYTHONPATH": str(Path(pa.__file__).parents[1])},
        cwd=script.anchor,  # where no module of the user's can shadow one
        capture_output=True,
        timeout=_TRIAL_SECONDS,
    )
    sound = trial.stdout.count(b"sound")
    _SOUND.update(part.stamp for part in parts[:sound])
    if sound < len(parts):
        cause = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _damage(parts[sound].file, cause.removeprefix("  what():  "))


def _read_footer(file: DataFile) -> Part:
    stamp = file.stamp()
    with stamp.unchanged(file.name), file.open() as stream:
        stream.seek(max(0, stamp.size - 8))
        end = stream.read(8)  # the footer's length, and the magic
        if end[4:] != b"PAR1":
            stream.seek(0)
            raise ValueError(f"{file.name}: {_why_unreadable(stream.read(4), end[4:])}")
        with naming_damage(file):
            opened = pq.ParquetFile(stream)
            footer = opened.metadata
            leaves = leaves_of(opened.schema_arrow)
    # pyarrow ends the process if it is asked about an encrypted column.
    if int.from_bytes(end[:4], "little") - footer.serialized_size == _SIGNATURE_BYTES:
        raise ValueError(f"{file.name}: {_ENCRYPTED}")
    group_rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    if min(group_rows, default=0) < 0 or sum(group_rows) != footer.num_rows:
        raise DamageError(f"{file.name} is damaged: its row counts disagree. Write it again.")
    by_path = {leaf.path: leaf for leaf in leaves}
    for leaf in leaves:
        if by_path[leaf.path] is not leaf:
            raise ValueError(f'{file.name} has two columns called "{leaf.name}". Rename one.')
    return Part(file, stamp, footer, by_path, group_rows)


def _why_unreadable(start: bytes, end: bytes) -> str:
    if end == b"PARE":
        return _ENCRYPTED
    if not start:
        return "the file is empty, as if its writer had failed. Write it again, or delete it."
    if start in MAGIC:
        return "the file is cut off, or still being written. Copy or write it again."
    return f"this is not a Parquet file. It starts {start!r}."


@contextlib.contextmanager
def naming_damage(file: DataFile) -> Iterator[None]:
    """pyarrow's errors name no file. Those of a disk or a server pass as they are."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        is_of_a_server = file.remote is not None and str(error) == file.remote.failure
        if is_of_a_server or isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, pa.ArrowNotImplementedError):
            raise DamageError(
                f"{file.name}: pyarrow cannot read it ({cause}). Write it with plainer types."
            ) from None
        raise _damage(file, cause) from None


def _damage(file: DataFile, cause: str) -> DamageError:
    return DamageError(f"{file.blamed} is damaged ({cause.rstrip('.')}). Copy or write it again.")

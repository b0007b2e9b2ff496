"""From a folder with one folder for each class, holding .npy files or images."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfra.common.messages import progress
from tfra.storing.convert.arrays import mapped_array
from tfra.storing.convert.job import Job, note
from tfra.storing.formats import KnownFile
from tfra.storing.table import Table

_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_COLUMNS = dict.fromkeys(_IMAGE_SUFFIXES, "image") | {".npy": "data"}


def convert_folders(job: Job, sources: Sequence[KnownFile]) -> None:
    """Images stay encoded. Classes are numbered in alphabetical order, as Keras numbers them."""
    items = [item for source in sources for item in _visible(Path(source.path))]
    folders = [item for item in items if item.is_dir()]
    class_names = sorted({folder.name for folder in folders})
    skipped = len(items) - len(folders)
    table = job.new_table()
    column = None
    with progress(sources[0].name, None) as bar:
        for folder in folders:
            label = class_names.index(folder.name)
            for path in _files_under(folder):
                own_column = _COLUMNS.get(path.suffix.lower())
                if own_column is None:
                    skipped += 1
                    continue
                if column not in (None, own_column):
                    raise ValueError(f"{path}: the folders mix images and .npy files. Keep one.")
                column = own_column
                _append(table, column, label, path, folder.parent)
                bar.update()
    if column is None:
        raise ValueError(
            f"{sources[0].name}: found no class folders that hold images or .npy files, as in "
            "pets/cat/1.jpg. To convert the files in a folder, give a glob."
        )
    table.finish()
    job.file.attrs["class_names"] = [_text(name) for name in class_names]
    if skipped:
        note(f"skipped {skipped} file(s) that are not images or .npy files in a class folder.")


def _append(table: Table, column: str, label: int, path: Path, root: Path) -> None:
    value: bytes | np.ndarray
    if column == "image":
        value = path.read_bytes()
    else:
        value = mapped_array(str(path), str(path))
    try:
        table.append({column: value, "label": label, "path": _text(str(path.relative_to(root)))})
    except ValueError as error:
        raise ValueError(f"{error} The record is {path}.") from None


def _visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


def _files_under(folder: Path) -> Iterator[Path]:
    for item in _visible(folder):
        if item.is_dir():
            yield from _files_under(item)
        else:
            yield item


def _text(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="backslashreplace")

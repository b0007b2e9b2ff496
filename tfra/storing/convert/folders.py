"""From a folder with one folder for each class, holding .npy files or images."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfra.common.messages import progress
from tfra.storing.convert.arrays import mapped
from tfra.storing.convert.job import Job, note
from tfra.storing.formats import KnownFile

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def convert_folders(job: Job, sources: Sequence[KnownFile]) -> None:
    """Images stay encoded. Classes are numbered in alphabetical order, as Keras numbers them."""
    roots = [Path(source.path) for source in sources]
    folders = [folder for root in roots for folder in _visible(root) if folder.is_dir()]
    class_names = sorted({folder.name for folder in folders})
    table, column = job.new_table(), None
    skipped = sum(not item.is_dir() for root in roots for item in _visible(root))
    with progress(sources[0].name, None) as bar:
        for folder in folders:
            label = class_names.index(folder.name)
            for path in _files_under(folder):
                is_array = path.suffix.lower() == ".npy"
                if not is_array and path.suffix.lower() not in IMAGE_SUFFIXES:
                    skipped += 1
                    continue
                kind = "data" if is_array else "image"
                if kind != (column := column or kind):
                    raise ValueError(f"{path}: the folders mix images and .npy files. Keep one.")
                value = mapped(str(path), str(path)) if is_array else path.read_bytes()
                origin = _text(str(path.relative_to(folder.parent)))
                try:
                    table.append({column: value, "label": label, "path": origin})
                except ValueError as error:
                    raise ValueError(f"{error} The record is {path}.") from None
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


def _visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


def _files_under(folder: Path) -> Iterator[Path]:
    for item in _visible(folder):
        yield from _files_under(item) if item.is_dir() else [item]


def _text(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="backslashreplace")

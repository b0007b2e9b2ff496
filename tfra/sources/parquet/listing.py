"""Which files make up a table, in a folder as Spark, pandas or Hugging Face leave it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from tfra.storage.files import DataFile, Files, listed_names, resolve
from tfra.storage.remote.urls import MatchedName, is_url

MAGIC = (b"PAR1", b"PARE")  # The second is of an encrypted file.

_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd?|lz4|br))?$", re.IGNORECASE)
_SHARD = re.compile(r"([^/]+)-\d{5}-of-\d{5}[^/]*$")
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


def parquet_files(files: Files) -> list[DataFile]:
    """Each file, glob, folder or URL in turn."""
    names = listed_names(files)
    if all(_names_one_file(name) for name in names):
        return resolve(names, by_range=True)  # which asks a server about all of them at once
    return [file for name in names for file in _files_of(name)]


def is_parquet_folder(name: str) -> bool:
    """Whether the command line is to take it for one table."""
    if is_url(name):
        return name.endswith("/")
    return any(_PARQUET_NAME.search(file) for _, _, files in os.walk(name) for file in files)


def partition_of(file: DataFile) -> dict[str, str]:
    """From the folders in its path that are named like year=2020."""
    is_remote = is_url(file.name) and not file.name.startswith("file:")
    *folders, _ = (file.name if is_remote else file.path).split("/")
    values: dict[str, str] = {}
    for folder in folders:
        spelled = folder if "=" in folder else unquote(folder)  # as a link on the web has it
        key, is_a_pair, value = spelled.partition("=")
        if key and is_a_pair:
            values[unquote(key)] = unquote(value)
    return values


def _names_one_file(name: str) -> bool:
    if isinstance(name, MatchedName) or os.path.isfile(name):
        return True
    address = name.partition("?")[0]
    return is_url(name) and "?" in name and not (glob.has_magic(address) or address.endswith("/"))


def _files_of(name: str) -> list[DataFile]:
    if _names_one_file(name):
        return resolve(name, by_range=True)
    if name.endswith("/") or os.path.isdir(os.path.expanduser(name)):
        return _files_in(name)
    if glob.has_magic(name):
        return _parts_among(_matches_of(name), name, _fixed_start(name))
    try:
        return resolve(name, by_range=True)
    except (FileNotFoundError, IsADirectoryError):
        if not is_url(name):
            raise
        return _files_in(name)  # In an object store, only a listing tells that it is a folder.


def _matches_of(pattern: str) -> list[DataFile]:
    """With the files in each folder that it matches, since Spark writes a.parquet as a folder."""
    found: dict[str, DataFile] = {}
    has_a_query = is_url(pattern) and "?" in pattern
    if not has_a_query and not pattern.endswith("**"):
        with contextlib.suppress(FileNotFoundError):
            found = {file.name: file for file in resolve(pattern + "/**", by_range=True)}
    try:
        found |= {file.name: file for file in resolve(pattern, by_range=True)}
    except FileNotFoundError:
        if not found:
            raise
    return [found[name] for name in sorted(found)]


def _files_in(folder: str) -> list[DataFile]:
    start = folder.rstrip("/") + "/"
    if not is_url(folder):
        start = os.path.expanduser(start)
    try:
        found = resolve(start + "**", by_range=True)
    except FileNotFoundError:
        raise FileNotFoundError(f"{folder}: there is no such folder, or it is empty.") from None
    parts = _parts_among(found, folder, start)
    _require_one_split(folder, [part.name.removeprefix(start) for part in parts])
    return parts


def _fixed_start(pattern: str) -> str:
    """The folder above its first wildcard."""
    folder, slash, _ = re.split(r"[*?\[]", os.path.expanduser(pattern))[0].rpartition("/")
    return folder + slash


def _parts_among(found: list[DataFile], given: str, start: str) -> list[DataFile]:
    paths = (file.name.removeprefix(start) for file in found)
    if os.path.isdir(start + ".hoodie") or any(map(_TABLE_LOG.search, paths)):
        raise ValueError(
            f"{given} is a Delta, Iceberg or Hudi table, whose folder also holds deleted rows. "
            "Export its current rows as plain Parquet."
        )
    parts = [file for file in found if _is_a_part(file, file.name.removeprefix(start))]
    if not parts:
        raise FileNotFoundError(f"{given} has no Parquet files, only such as {found[0].name}.")
    return parts


def _is_a_part(file: DataFile, path: str) -> bool:
    """Writers start their markers and their unfinished work with an underscore, as in _SUCCESS."""
    if any(step.startswith("_") and "=" not in step for step in path.split("/")):
        return False
    if _PARQUET_NAME.search(os.path.basename(path)):
        return True
    if ".parquet." in os.path.basename(path):  # such as a.parquet.bak
        return False
    with file.open() as stream:  # Hive's parts have no suffix.
        return stream.read(4) in MAGIC


def _require_one_split(folder: str, paths: Iterable[str]) -> None:
    """A dataset from Hugging Face has its training and its test rows in one folder."""
    examples: dict[str, str] = {}
    for path in paths:
        steps = [step for step in path.split("/") if "=" not in step]
        if split := _SHARD.search(path) or _SPLIT.search("/".join(steps)):
            examples.setdefault(split[1], path)
    if len(examples) > 1:
        first, second, *_ = sorted(examples.values(), key=lambda path: "train" not in path)
        pattern = os.path.join(folder, re.sub(r"\d+", "*", first))
        raise ValueError(
            f"{folder} holds several splits, such as {first} and {second}. Choose one with a "
            f"glob, as in {pattern!r}. To join them all, pass {os.path.join(folder, '**')!r}."
        )

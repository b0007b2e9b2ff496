"""tf.data's readers of files, as sources."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import natsort
import numpy as np

from tfra.native import library
from tfra.plan.node import Node
from tfra.plan.source import Source
from tfra.sources.csv import CsvReader
from tfra.sources.file_reader import FileReader
from tfra.sources.staging import setting
from tfra.sources.text import FixedLengthReader, TextLineReader
from tfra.sources.tfrecord import TFRecordReader
from tfra.storage.files import DataFile, Files, resolve
from tfra.storage.remote.listing import has_a_client
from tfra.storage.remote.urls import MatchedName, is_url, name_of

Open = Callable[[list[DataFile]], FileReader]
Find = Callable[[Files], list[DataFile]]

_NAMES_OR_COLLECTIONS = (str, bytes, os.PathLike, list, tuple, set, frozenset)

_KNOWN_SETTINGS = {
    "buffer_size",
    "compression_type",
    "footer_bytes",
    "header_bytes",
    "record_bytes",
}


class UnreadableError(Exception):
    """The function does something that has to stay with tf.data."""


class NoReaderError(UnreadableError):
    """Only TensorFlow can open the files."""


def files_named(names: Files) -> list[DataFile]:
    return resolve(names, by_range=True)


def file_source(
    open_files: Open, names: Any, from_a_glob: bool = False, find_files: Find = files_named
) -> Source:
    """`names` are what a user passes, or an array of names that are no patterns."""
    if isinstance(names, np.ndarray):
        names = [MatchedName(os.fsdecode(name)) for name in names.ravel()]
    elif hasattr(names, "__iter__") and not isinstance(names, _NAMES_OR_COLLECTIONS):
        names = list(names)
    found = find_files(names)
    count = len(names) if isinstance(names, (list, tuple)) else 1
    natural_order: tuple[int, ...] = ()
    if from_a_glob or len(found) > count:
        natural_order = _order_by_numbers([file.name for file in found])
    return Source(open_files(found), natural_order=natural_order)


def _order_by_numbers(matched: list[str]) -> tuple[int, ...]:
    """Empty unless sorting them as text has put "part10" before "part2"."""
    for first, second in itertools.pairwise(matched):
        differ_only_in_numbers = re.sub(r"\d+", "", first) == re.sub(r"\d+", "", second)
        if differ_only_in_numbers and first < second == natsort.natsorted([first, second])[0]:
            return tuple(natsort.index_natsorted(matched))
    return ()


def csv_records(arguments: Mapping[str, Any]) -> Node:
    _require_the_op()
    return stock_source(_csv_opener(arguments), np.array(arguments["filenames"], object))


def stock_source(open_files: Open, names: np.ndarray) -> Source:
    """For a reader of tf.data's, which has file systems of its own, such as `ram://`."""
    urls = [name for name in map(os.fsdecode, names.ravel()) if is_url(name)]
    for url in {url.partition("://")[0]: url for url in urls}.values():
        if not (url.startswith("file://") or has_a_client(url)):
            raise NoReaderError(f"fsspec has no package here that opens {name_of(url)}")
    return file_source(open_files, names)


def opener(op: str, settings: Mapping[str, Any]) -> Open:
    if op != "TFRecordDataset":
        _require_the_op()
    if op == "CSVDataset":
        return _csv_opener(settings)
    if any(np.size(value) for name, value in settings.items() if name not in _KNOWN_SETTINGS):
        raise UnreadableError
    how = _compression(settings), setting("auto")
    if op == "FixedLengthRecordDataset":
        sizes = {name: settings[name] for name in ("record_bytes", "header_bytes", "footer_bytes")}
        return lambda files: FixedLengthReader(files, *how, **sizes)
    reader = TFRecordReader if op == "TFRecordDataset" else TextLineReader
    return lambda files: reader(files, *how)


def _require_the_op() -> None:
    if library.load() is None:
        raise NoReaderError("tfra's compiled op is missing (`tfra info` says why)")


def _csv_opener(settings: Mapping[str, Any]) -> Open:
    names = "record_defaults header field_delim use_quote_delim na_value select_cols exclude_cols"
    options = {name: settings.get(name, []) for name in names.split()}
    return lambda files: CsvReader(files, _compression(settings), setting("auto"), **options)


def _compression(settings: Mapping[str, Any]) -> Any:
    compression = os.fsdecode(settings.get("compression_type", ""))
    if compression not in ("", "GZIP", "ZLIB"):
        raise UnreadableError
    return compression

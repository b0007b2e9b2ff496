"""Hugging Face's datasets, read from their Arrow table a batch of rows at a time.

The elements are what `dataset[i]` gives. Whatever is not known to be the same in the table, such as
a transform or a decoded image, is left to Hugging Face, which is slower.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tfra.common.types import Element, Json, Nest, Spec
from tfra.compat.hugging_face import fingerprint_of, row_order
from tfra.sources.access import Access
from tfra.sources.arrow import (
    ArrowColumn,
    Level,
    as_numpy,
    is_number,
    is_text_or_bytes,
    leaves_of,
    taken_apart,
)
from tfra.sources.backends import Read, packed_backend
from tfra.sources.columns import ColumnType
from tfra.sources.item_types import read_item
from tfra.sources.items import ItemReader
from tfra.sources.reader import ReadPlan

if TYPE_CHECKING:
    import datasets

_PLAIN_FORMATS = (None, "numpy", "tensorflow", "torch", "jax")  # which only convert the values
_ERRORS_OF_ITEMS = (ImportError, RuntimeError, TypeError, ValueError)
_MEDIA = ("Audio", "Image", "Video", "Pdf")


def open_hugging_face(dataset: datasets.Dataset, spec: Spec, workers: int) -> HuggingFaceReader:
    try:
        return HuggingFaceReader(dataset, spec, workers)
    except _ERRORS_OF_ITEMS:
        if spec is None and len(dataset) and dataset.format["type"] in _PLAIN_FORMATS:
            for name in _shown_features(dataset):
                _require_a_tensor(dataset, name)
        raise


def _require_a_tensor(dataset: datasets.Dataset, name: str) -> None:
    try:
        HuggingFaceReader(dataset.select_columns([name]), None, 1)
    except _ERRORS_OF_ITEMS as error:
        feature = dataset.features[name]
        cure = f"To leave it out, call `remove_columns({name!r})`"
        if type(feature).__name__ in _MEDIA and feature.decode:
            cure = _undecoded(name, feature)
        cause = str(error).splitlines()[0].partition(". ")[0].rstrip(".")
        raise TypeError(f'The column "{name}" gives no tensor ({cause}). {cure}.') from error


class HuggingFaceReader(ItemReader):
    def __init__(self, dataset: datasets.Dataset, spec: Spec, workers: int) -> None:
        dataset = copy.copy(dataset)  # A later `set_format` changes the original.
        self._dataset = dataset
        self._table = _Table(dataset)
        self._obstacle = _obstacle(dataset)
        if dataset.format["type"] in _PLAIN_FORMATS:
            items = _OneByOne(dataset)
        else:
            items = dataset
        super().__init__(items, len(dataset), spec, workers)
        self._obstacle = self._obstacle or self._use_the_table()

    @property
    def title(self) -> str:
        return type(self._dataset).__name__

    def _examples(self, length: int) -> list[Element]:
        """Also the shortest and the longest of each list, since the first and last may be alike."""
        examples = super()._examples(length)
        if self._obstacle:
            return examples
        return examples + [read_item(self.items, row) for row in self._table.extreme_rows()]

    def _use_the_table(self) -> str:
        """Returns why it cannot, if so."""
        paths = _paths_in(self._structure)
        leaves = {leaf.path: leaf for leaf in self._table.leaves}
        if self._composites or not all(path in leaves for path in paths):
            return "some of its items are lists of dicts, or of lists that differ in length"
        if not all(_is_plain(leaves[path].type) for path in paths):
            return "a column holds neither numbers nor strings"
        by_hugging_face = self._backends[0].read
        read = _reading(self._table, paths, list(self.columns), by_hugging_face)
        if self.length:
            sample = np.unique([0, self.length - 1])
        else:
            sample = np.empty(0, np.int64)
        if not all(map(_are_equal, read(sample), by_hugging_face(sample))):
            return "its items differ from the rows of its table"
        self._backends = [packed_backend("Arrow", range(len(paths)), self.columns, read)]
        if not self._table.media:  # whose files may be of any size
            self.record_bytes = max(1, self._table.row_bytes)
        return ""

    def read_plan(self, access: Access) -> ReadPlan:
        reading = super().read_plan(access)
        if self._obstacle:
            return reading
        return dataclasses.replace(reading, in_bulk=True)

    def state(self) -> Json:
        return [super().state(), fingerprint_of(self._dataset)]

    def layout_of(self, number: int) -> str:
        return f'"{"/".join(map(str, _paths_in(self._structure)[number]))}"'

    def advice(self, access: Access) -> list[str]:
        if not self._obstacle:
            return []
        return [f"Hugging Face makes the items in Python, because {self._obstacle}."]


class _Table:
    """The columns that its format shows, in the order that `select` and its kin have left."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        table = dataset.data.table.select(list(_shown_features(dataset)))
        self.leaves = leaves_of(table.schema)
        self.media = _media_columns(dataset)
        self.row_bytes = table.nbytes // max(1, table.num_rows)
        self._schema = table.schema
        self._order = row_order(dataset)
        self._batches = [batch for batch in table.to_batches() if batch.num_rows]
        self._starts = np.cumsum([0, *(batch.num_rows for batch in self._batches)])

    def rows(self, indices: np.ndarray) -> pa.RecordBatch:
        """`Table.take` would first join all the table's batches, in memory."""
        rows = indices if self._order is None else self._order[indices]
        numbers = self._starts.searchsorted(rows, "right") - 1
        if numbers.min() == numbers.max():
            return self._batches[numbers[0]].take(rows - self._starts[numbers[0]])
        starts_a_run = (np.diff(rows, prepend=-2) != 1) | (np.diff(numbers, prepend=-1) != 0)
        firsts = np.flatnonzero(starts_a_run)
        batches = map(self._batches.__getitem__, numbers[firsts].tolist())
        offsets = (rows - self._starts[numbers])[firsts].tolist()
        lengths = np.diff(firsts, append=len(rows)).tolist()
        runs = list(map(pa.RecordBatch.slice, batches, offsets, lengths))
        (joined,) = pa.Table.from_batches(runs, self._schema).combine_chunks().to_batches()
        return joined

    def extreme_rows(self) -> list[int]:
        """Where each level of lists is shortest and longest. It reads only their offsets."""
        found = set()
        for leaf in self.leaves:
            if None not in leaf.axes or not self._batches:
                continue
            by_batch = [_mean_lengths(batch, leaf) for batch in self._batches]
            for lengths in np.concatenate(by_batch, axis=1):
                if self._order is not None:
                    lengths = lengths[self._order]
                if np.isfinite(lengths).any() and np.nanmin(lengths) < np.nanmax(lengths):
                    found |= {int(np.nanargmin(lengths)), int(np.nanargmax(lengths))}
        return sorted(found)


def _mean_lengths(batch: pa.RecordBatch, leaf: ArrowColumn) -> np.ndarray:
    """For each level of lists and each row. It is NaN where a row has no list at that level."""
    levels, _ = taken_apart(batch.column(leaf.path[0]), leaf.path)
    means = []
    ends = np.arange(batch.num_rows + 1)
    for level in levels:
        counts = np.diff(ends)
        ends = np.append(0, level.lengths.cumsum())[ends]
        means.append(np.where(counts > 0, np.diff(ends) / np.maximum(counts, 1), np.nan))
    return np.array(means)


def _reading(
    table: _Table, paths: list[tuple[Any, ...]], columns: list[ColumnType], fallback: Read
) -> Read:
    def read(indices: np.ndarray) -> list[np.ndarray]:
        if not len(indices):
            return list(fallback(indices))
        rows = table.rows(indices)
        arrays = [_packed(rows, *pair, table.media) for pair in zip(paths, columns, strict=True)]
        if None in arrays:
            # Hugging Face knows what a null becomes, and the items say what is wrong.
            return list(fallback(indices))
        return list(itertools.chain.from_iterable(filter(None, arrays)))

    return read


def _packed(
    rows: pa.RecordBatch, path: tuple[str, ...], column: ColumnType, media: list[str]
) -> list[np.ndarray] | None:
    """None unless all values are there, and fit the column as they are."""
    levels, values = taken_apart(rows.column(path[0]), path)
    if path[0] in media and path[1:] == ("path",):
        values = values.fill_null("")  # as in `_OneByOne`
    sizes = _sizes_that_fit(levels, column, rows.num_rows)
    if sizes is None:
        return None
    flat = _values_that_fit(values, column)
    if flat is None:
        return None
    if column.varies:
        return [flat, np.stack(sizes, axis=1)]
    return [flat.reshape(rows.num_rows, *(size or 0 for size in column.shape))]


def _sizes_that_fit(levels: list[Level], column: ColumnType, rows: int) -> list[np.ndarray] | None:
    """Of each row, along each axis."""
    if len(levels) != len(column.shape) or any(level.is_null is not None for level in levels):
        return None
    sizes = [level.lengths for level in levels[:1]]
    for level in levels[1:]:  # Only the first axis may vary within a batch.
        if not len(level.lengths) or np.ptp(level.lengths):
            return None
        sizes.append(np.full(rows, level.lengths[0]))
    for wanted, own in zip(column.shape, sizes, strict=True):
        if wanted is not None and (own != wanted).any():
            return None
    return sizes


def _values_that_fit(values: pa.Array, column: ColumnType) -> np.ndarray | None:
    if values.null_count or is_text_or_bytes(values.type) != (column.kind == "strings"):
        return None
    flat = as_numpy(values)
    if column.kind != "numbers":
        return flat
    cast = flat.astype(column.dtype, copy=False)
    only_rounds = flat.dtype.kind == cast.dtype.kind == "f"
    if only_rounds or np.can_cast(flat.dtype, cast.dtype) or np.array_equal(cast, flat):
        return cast
    return None


def _is_plain(kind: pa.DataType) -> bool:
    return is_number(kind) or is_text_or_bytes(kind)


def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")


def _paths_in(structure: Nest) -> list[tuple[Any, ...]]:
    """To each of its leaves, in the order of `tf.nest.flatten`."""
    if isinstance(structure, Mapping):
        parts = [(key, structure[key]) for key in sorted(structure)]
    elif isinstance(structure, tuple):
        parts = list(enumerate(structure))
    else:
        return [()]
    return [(key, *rest) for key, part in parts for rest in _paths_in(part)]


# Features


def _obstacle(dataset: datasets.Dataset) -> str:
    """Why its items may be other than the rows of its table."""
    if dataset.format["type"] not in _PLAIN_FORMATS:
        return "it has a transform"
    for name, feature in _shown_features(dataset).items():
        if any(getattr(inner, "decode", False) for inner in _features_in(feature)):
            return f'it decodes "{name}". {_undecoded(name, feature)}'
    return ""


def _undecoded(name: str, feature: Any) -> str:
    if type(feature).__name__ not in _MEDIA:
        return "Leave that column out if you can"
    cure = f"cast_column({name!r}, datasets.{type(feature).__name__}(decode=False))"
    return f"Call `{cure}`, and decode the bytes in a `map`"


def _shown_features(dataset: datasets.Dataset) -> dict[str, Any]:
    form = dataset.format
    names = dataset.column_names if form["output_all_columns"] else form["columns"]
    return {name: dataset.features[name] for name in names}


def _features_in(feature: Any) -> Iterator[Any]:
    yield feature
    if isinstance(feature, Mapping):
        inner = list(feature.values())
    elif isinstance(feature, (list, tuple)):
        inner = list(feature)
    else:
        inner = [feature.feature] if hasattr(feature, "feature") else []
    for part in inner:
        yield from _features_in(part)


def _media_columns(dataset: datasets.Dataset) -> list[str]:
    """Those that give a file's `bytes` and `path`, of which either may be None."""
    if dataset.format["type"] not in _PLAIN_FORMATS:
        return []
    features = _shown_features(dataset).items()
    return [name for name, kind in features if type(kind).__name__ in _MEDIA and not kind.decode]


class _OneByOne:
    """`dataset[i]` alone, since its batches may have other types, and so other values.

    Each file has its bytes, read from its path if need be. A path that is None becomes "".
    """

    def __init__(self, dataset: datasets.Dataset) -> None:
        self._dataset = dataset
        self._media = _media_columns(dataset)

    def __getitem__(self, index: int) -> Any:
        item = self._dataset[index]
        for name in self._media:
            if item[name] is not None:
                content = item[name]["bytes"]
                path = str(item[name]["path"] or "")
                content = Path(path).read_bytes() if content is None else bytes(content)
                item[name] = {"bytes": content, "path": path}
        return item

"""Asks h5py, once, which records some files hold. `query` describes the index that results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import h5py
from natsort import natsorted

from tfra.common.messages import progress
from tfra.sources.columns import UnsupportedError
from tfra.sources.hdf5 import conventions, missing, names, netcdf
from tfra.sources.hdf5.builder import IndexBuilder
from tfra.sources.hdf5.names import Captures, Found, NoSuchColumnError, Place
from tfra.sources.hdf5.opening import HDF5_ERRORS, open_data
from tfra.sources.hdf5.query import HDF5Index, Query
from tfra.sources.hdf5.storage import StoredDataset
from tfra.storage.diskcache.indexes import Index, cached_index
from tfra.storage.files import DataFile, fetch_heads

_VERSION = 7
_WORTH_STORING_WORDS = 10_000
_WORTH_STORING_DATASETS = 32


def index_hdf5(files: Sequence[DataFile], query: Query) -> HDF5Index:
    def build() -> Index:
        fetch_heads(files)
        builder = IndexBuilder(files, query)
        bare = []
        with progress("Indexing HDF5 files", len(files), "file") as bar:
            for number in range(len(files)):
                with _opened(builder, number) as file:
                    with _blaming(files[number], query.names[0]):
                        bare.append(not len(file))
                    if not bare[-1]:  # A part with nothing in it holds no records.
                        _add_file(builder, number, file)
                bar.update()
        if not builder.has_columns:
            number = bare.index(min(bare))
            with _opened(builder, number) as file:
                _add_file(builder, number, file, even_if_empty=True)
        index = builder.finish()
        _require_some_value(index)
        return index.to_cached()

    def worth_storing(index: Index) -> bool:
        found = HDF5Index.from_cached(index)
        datasets = max(len(files), len(found.names))
        if any(file.remote for file in files):
            return True
        return datasets >= _WORTH_STORING_DATASETS or len(found.tables) >= _WORTH_STORING_WORDS

    # Which filters there are, and so what can be read, depends on the versions.
    request = ["hdf5", _VERSION, h5py.version.hdf5_version, query, [file.name for file in files]]
    paths = [file.path for file in files]
    return HDF5Index.from_cached(cached_index(request, paths, build, worth_storing, "tables"))


def index_one_dataset(data: DataFile, file: h5py.File, name: str, axis: int | None) -> HDF5Index:
    """The same for a file that is open already, with no cache. With no `axis`, it is one record."""
    builder = IndexBuilder([data], Query([name], axis or 0))
    builder.is_whole = axis is None
    _add_group(builder, 0, file, _plain_columns(builder, 0, file), even_if_empty=True)
    return builder.finish()


def _require_some_value(index: HDF5Index) -> None:
    for column in index.columns:
        if column.is_attribute and not column.given and any(index.lengths):
            raise ValueError(
                f'No file has a value for "{column.label}" that fits its default, so every record '
                "would get the default. Correct the name or the default, or leave the column out "
                "and add the constant in a `map`."
            )


def _add_file(
    builder: IndexBuilder, number: int, file: h5py.File, even_if_empty: bool = False
) -> None:
    """The shapes and types of an empty part are often placeholders, so it is left out."""
    data = builder.files[number]
    query = builder.query
    with _blaming(data, query.names[0]):
        patterns = [name for name in query.names if names.is_pattern(file, name)]
    builder.is_whole = query.records == "files" or bool(patterns and query.records is None)
    if builder.is_whole and query.axis != 0:
        raise NoSuchColumnError("`axis` does not apply where each dataset is one record.")
    if patterns and query.records == "files":
        raise NoSuchColumnError('with `records="files"`, a column cannot have a `*`.')
    plain = _plain_columns(builder, number, file, but=patterns)
    if not patterns:
        _add_group(builder, number, file, plain, even_if_empty=even_if_empty)
        return
    if not all(map(_is_attribute, plain.values())):
        raise NoSuchColumnError(
            "a column with `*` cannot be paired with one without. Make two datasets and join "
            "them with `tfra.zip`, after checking the order in `keys()`."
        )
    places, matches = _matches(builder, number, file, patterns)
    if even_if_empty and not matches:
        raise NoSuchColumnError(f'nothing matches "{patterns[0]}". {names.contents(file)}')
    with progress(f"Indexing {data.name}", len(matches), "record") as bar:
        for captures, name in matches.items():
            own = dict(plain)
            for pattern, place in places.items():
                path = place.filled(captures).path
                with _blaming(data, path):
                    own[pattern] = Found(place, file[names.encoded(path)])
            _add_group(builder, number, file, own, name, captures, even_if_empty)
            bar.update()


def _plain_columns(
    builder: IndexBuilder, number: int, file: h5py.File, but: Sequence[str] = ()
) -> dict[str, Found]:
    found = {}
    for name in (name for name in builder.query.names if name not in but):
        with _blaming(builder.files[number], name):
            try:
                found[name] = names.find(file, name)
            except NoSuchColumnError:
                if name not in builder.defaults:
                    raise
                found[name] = Found(Place(name), None)
    return found


def _matches(
    builder: IndexBuilder, number: int, file: h5py.File, patterns: list[str]
) -> tuple[dict[str, Place], dict[Captures, str]]:
    """Each pattern's place; and, in order, the captures and the name of each match."""
    found = {}
    for name in patterns:
        with _blaming(builder.files[number], name):
            found[name] = names.matches(file, name, name in builder.defaults)
    records = {
        captures: name for _, entry in reversed(found.values()) for captures, name in entry.items()
    }
    for name, (_, matches) in found.items():
        if lacking := [records[captures] for captures in records if captures not in matches]:
            cure = ", or a value in `defaults`" if "@" in name else ""
            raise NoSuchColumnError(
                f'"{name}" has no match for {len(lacking)} of {len(records)} records, such as '
                f'"{lacking[0]}". Every record needs every column{cure}. {names.contents(file)}'
            )
    ordered: list[Captures] = natsorted(sorted(records), key=records.__getitem__)
    places = {name: place for name, (place, _) in found.items()}
    return places, {captures: records[captures] for captures in ordered}


def _is_attribute(found: Found) -> bool:
    return (
        found.place.attribute is not None
        or found.node is None
        or getattr(found.node, "shape", None) == ()
    )


def _add_group(
    builder: IndexBuilder,
    number: int,
    file: h5py.File,
    columns: dict[str, Found],
    name: str | None = None,
    captures: Captures = (),
    even_if_empty: bool = False,
) -> None:
    data = builder.files[number]
    labels = {pattern: _label(pattern, found, captures) for pattern, found in columns.items()}
    stored: dict[str, StoredDataset] = {}  # by path
    sizes: dict[str, _Size] = {}
    for column, found in columns.items():
        with _blaming(data, labels[column]):
            if size := _size_of(builder, column, found, stored):
                sizes[found.place.path] = size
    if not builder.is_whole:
        _require_cells_with_cells(stored)
        with _blaming(data, builder.query.names[0]):
            _require_some_rows(sizes)

    length = _common_length(sizes, builder.query.axis, name)
    if length or even_if_empty:
        for asked, column in enumerate(builder.query.names):
            with _blaming(data, labels[column]):
                _add_column(builder, number, file, asked, columns[column], stored)
        builder.end_group(number, length, name, captures)


class _Size(NamedTuple):
    records: int
    shape: tuple[int, ...]


def _size_of(
    builder: IndexBuilder, column: str, found: Found, stored: dict[str, StoredDataset]
) -> _Size | None:
    """None if its one value repeats over the records. A dataset is added to `stored`."""
    axis = builder.query.axis
    path = found.place.path
    if builder.query.decode and found.place.attribute is None:
        _require_values(found.node)
    is_own_record = builder.is_whole and found.place.attribute is None and "*" in column
    if _is_attribute(found) and not is_own_record:
        return None
    if isinstance(found.node, h5py.Group):
        if axis or builder.is_whole:
            raise UnsupportedError("a sparse or nullable column is read only row by row")
        shape = conventions.sparse_shape(found.node) or found.node["values"].shape
        return _Size(shape[0], shape)
    if path not in stored:
        stored[path] = _stored(found.node, None if builder.is_whole else axis)
    return _Size(stored[path].length, stored[path].shape)


def _require_some_rows(sizes: dict[str, _Size]) -> None:
    if not sizes:
        raise UnsupportedError(
            "it is a scalar or an attribute, so it has no records. Name a column that has, or "
            'pass records="files"'
        )


def _common_length(sizes: dict[str, _Size], axis: int, match: str | None) -> int:
    lengths = {size.records for size in sizes.values()} or {1}
    if len(lengths) == 1:
        return lengths.pop()
    listed = ", ".join(f'"{path}" has {size.records} {size.shape}' for path, size in sizes.items())
    where = f" in {match}" if match else ""
    raise NoSuchColumnError(
        f"the columns differ in length along axis {axis}{where}: {listed}. Read them as separate "
        "datasets, or pass another `axis`."
    )


def _require_cells_with_cells(stored: dict[str, StoredDataset]) -> None:
    """Their lengths do not tell, if a loom file has as many genes as cells."""
    by_gene = [
        path
        for path, dataset in stored.items()
        if path.partition("/")[0] in ("matrix", "layers") and dataset.axis == 0
    ]
    if by_gene and any(conventions.is_about_cells(dataset.dataset) for dataset in stored.values()):
        raise NoSuchColumnError(
            f'the rows of "{by_gene[0]}" are genes, and `col_attrs` are about cells. Pass axis=-1.'
        )


def _add_column(
    builder: IndexBuilder,
    number: int,
    file: h5py.File,
    asked: int,
    found: Found,
    stored: dict[str, StoredDataset],
) -> None:
    place, node, pick = found
    default = builder.defaults.get(builder.query.names[asked])
    if place.attribute is not None:
        if place.attribute not in node.attrs and default is None:
            raise UnsupportedError(
                f"there is no such attribute, but: {', '.join(list(node.attrs)[:20]) or 'none'}. "
                "If only some files lack it, give a value in `defaults`"
            )
        builder.add_attribute(number, asked, place, node, node.attrs.get(place.attribute))
    elif node is None:
        builder.add_attribute(number, asked, place, file, None)
    elif isinstance(node, h5py.Dataset) and place.path not in stored:
        value = functools.reduce(operator.getitem, place.field, node[...])
        builder.add_attribute(number, asked, place, node, value)
    elif conventions.is_nullable(node):
        builder.add_nullable(number, asked, place, node)
    elif default is not None and not missing.is_zero(default):
        raise UnsupportedError(
            f"its default is {default.tolist()!r}. A dataset takes only 0, for unwritten rows"
        )
    elif isinstance(node, h5py.Group):
        builder.add_sparse(number, asked, place, node)
    elif pick:
        builder.add_picked(number, asked, found, stored[place.path])
    else:
        builder.add_dataset(number, asked, place, stored[place.path])


def _require_values(node: object) -> None:
    if not (isinstance(node, h5py.Dataset) and len(node.attrs)):
        return
    if netcdf.is_bare_dimension(node):
        raise UnsupportedError("it is a netCDF dimension, and has no values")
    if placeholder := conventions.matlab_placeholder(node):
        raise UnsupportedError(f"it is {placeholder}, and holds bookkeeping in place of values")


def _label(column: str, found: Found, captures: Captures) -> str:
    if not (captures and "*" in column):
        return column
    attribute = found.place.attribute
    return found.place.filled(captures).path + (f"@{attribute}" if attribute else "")


def _stored(dataset: h5py.Dataset, axis: int | None) -> StoredDataset:
    if dataset.shape is None:
        raise UnsupportedError("it has no shape, and so no records")
    if axis is None:
        return StoredDataset(dataset, None)
    if (own_axis := conventions.record_axis(dataset, axis)) is None:
        raise UnsupportedError(
            f"its shape {dataset.shape} has no axis {axis}. axis=-1 means the last axis of each "
            "column"
        )
    return StoredDataset(dataset, own_axis)


@contextmanager
def _opened(builder: IndexBuilder, number: int) -> Iterator[h5py.File]:
    data = builder.files[number]
    with builder.stamps[number].unchanged(), open_data(data) as file:
        try:
            yield file
        except NoSuchColumnError as error:
            raise ValueError(f"{data.name}: {error}") from None


@contextmanager
def _blaming(data: DataFile, column: str) -> Iterator[None]:
    start = f'{data.name}: column "{column}"'
    try:
        yield
    except NoSuchColumnError:
        raise
    except UnsupportedError as error:
        raise ValueError(f"{start}: {error}.") from None
    except HDF5_ERRORS as error:
        raise OSError(f"{start} is damaged, or h5py cannot read it ({error}).") from None

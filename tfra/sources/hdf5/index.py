"""Asks h5py, once, which records some files hold. `query` describes the index that results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import h5py
from natsort import natsorted

from tfra.diskcache.indexes import Index, cached_index
from tfra.messages import progress
from tfra.sources.columns import UnsupportedError
from tfra.sources.files import DataFile, fetch_heads
from tfra.sources.hdf5 import names
from tfra.sources.hdf5.builder import IndexBuilder
from tfra.sources.hdf5.names import NoSuchColumnError, Place, Stars
from tfra.sources.hdf5.opening import HDF5_ERRORS, open_data
from tfra.sources.hdf5.query import HDF5Index, Query
from tfra.sources.hdf5.storage import StoredDataset

_VERSION = 3
_WORTH_STORING_WORDS = 10_000
_WORTH_STORING_DATASETS = 32


def index_hdf5(files: Sequence[DataFile], query: Query) -> HDF5Index:
    def build() -> Index:
        fetch_heads(files)
        builder, bare = IndexBuilder(files, query), []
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
                _add_types_alone(builder, number, file)
        return builder.finish().to_cached()

    def worth_storing(index: Index) -> bool:
        found = HDF5Index.from_cached(index)
        datasets = max(len(files), len(found.names))
        if any(file.remote for file in files):
            return True
        return datasets >= _WORTH_STORING_DATASETS or len(found.tables) >= _WORTH_STORING_WORDS

    # Which filters there are, and so what can be read, depends on the versions.
    request = ["hdf5", _VERSION, h5py.version.hdf5_version, query, [file.name for file in files]]
    paths = [file.path for file in files]
    return HDF5Index.from_cached(cached_index(request, paths, build, worth_storing))


def index_one_dataset(data: DataFile, file: h5py.File, name: str, axis: int) -> HDF5Index:
    """The same for a file that is open already, with no cache."""
    builder = IndexBuilder([data], Query([name], axis))
    _add_rows(builder, 0, _find_rows(builder, 0, file))
    return builder.finish()


def _add_file(builder: IndexBuilder, number: int, file: h5py.File) -> None:
    with _blaming(builder.files[number], builder.query.names[0]):
        by_pattern = _asks_for_matches(builder.query, file)
    if by_pattern:
        _add_matches(builder, number, file)
        return
    rows = _find_rows(builder, number, file)
    if rows[0][1].length:  # The shapes and types of an empty part are often placeholders.
        _add_rows(builder, number, rows)


def _add_types_alone(builder: IndexBuilder, number: int, file: h5py.File) -> None:
    """No file has a record, so this one says what a record would be."""
    if _asks_for_matches(builder.query, file):
        name = builder.query.names[0]
        raise NoSuchColumnError(f'nothing matches "{name}". {names.contents(file)}')
    _add_rows(builder, number, _find_rows(builder, number, file))


def _asks_for_matches(query: Query, file: h5py.File) -> bool:
    patterns = [names.is_pattern(file, name) for name in query.names]
    if any(patterns) and not all(patterns):
        raise NoSuchColumnError(
            "a column with `*` cannot be paired with one without. Make two datasets and join "
            "them with `tfra.zip`, after checking the order in `keys()`."
        )
    return all(patterns)


def _find_rows(
    builder: IndexBuilder, number: int, file: h5py.File
) -> list[tuple[Place, StoredDataset]]:
    query, places = builder.query, []
    datasets: dict[str, StoredDataset] = {}
    for name in query.names:
        with _blaming(builder.files[number], name):
            places.append(place := names.find(file, name))
            dataset = file[names.encoded(place.path)]
            datasets.setdefault(
                place.path, StoredDataset(dataset, _record_axis(dataset, query.axis))
            )
    if len({stored.length for stored in datasets.values()}) > 1:
        sizes = ", ".join(f'"{path}" has {s.length} {s.shape}' for path, s in datasets.items())
        raise NoSuchColumnError(
            f"the columns differ in length along axis {query.axis}: {sizes}. Read them as "
            "separate datasets, or pass another `axis`."
        )
    return [(place, datasets[place.path]) for place in places]


def _record_axis(dataset: h5py.Dataset, axis: int) -> int:
    if not dataset.shape:
        raise UnsupportedError("it is a scalar or empty dataset, so it has no records")
    if not -dataset.ndim <= axis < dataset.ndim:
        raise UnsupportedError(
            f"its shape {dataset.shape} has no axis {axis}. axis=-1 means the last axis of each "
            "column"
        )
    return axis % dataset.ndim


def _add_rows(builder: IndexBuilder, number: int, rows: list[tuple[Place, StoredDataset]]) -> None:
    for asked, (place, stored) in enumerate(rows):
        with _blaming(builder.files[number], builder.query.names[asked]):
            builder.add_dataset(number, asked, place, stored)
        builder.lengths[number] = stored.length


def _add_matches(builder: IndexBuilder, number: int, file: h5py.File) -> None:
    data, query = builder.files[number], builder.query
    if query.axis != 0:
        raise NoSuchColumnError("`axis` does not apply where each dataset is one record.")
    found = []
    for name in query.names:
        with _blaming(data, name):
            found.append(names.matches(file, name))
    records = {stars: name for _, matches in reversed(found) for stars, name in matches.items()}
    for name, (_, matches) in zip(query.names, found, strict=True):
        if lacking := [records[stars] for stars in records if stars not in matches]:
            raise NoSuchColumnError(
                f'"{name}" has no match for {len(lacking)} of {len(records)} records, such as '
                f'"{lacking[0]}". Every record needs every column. {names.contents(file)}'
            )
    ordered: list[Stars] = natsorted(sorted(records), key=records.__getitem__)
    with progress(f"Indexing {data.name}", len(ordered), "record") as bar:
        for stars in ordered:
            for asked, (pattern, _) in enumerate(found):
                _add_match(builder, number, file, asked, pattern, stars)
            builder.name_record(records[stars], stars)
            bar.update()
    builder.lengths[number] = len(ordered)


def _add_match(
    builder: IndexBuilder, number: int, file: h5py.File, asked: int, pattern: Place, stars: Stars
) -> None:
    path = pattern.filled(stars).path
    label = f"{path}@{pattern.attribute}" if pattern.attribute else path
    with _blaming(builder.files[number], label):
        node = file[names.encoded(path)]
        if pattern.attribute:
            builder.add_attribute(number, asked, pattern, node)
        elif node.shape is None:
            raise UnsupportedError("it is empty, without even a shape")
        else:
            builder.add_dataset(number, asked, pattern, StoredDataset(node, None))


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

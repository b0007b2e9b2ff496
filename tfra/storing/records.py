"""Store any stream of records, and get it back as a dataset with random access."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np
import tensorflow as tf

import tfra
from tfra.common.messages import progress
from tfra.common.types import Json, Nest
from tfra.sources.hdf5.opening import open_file
from tfra.sources.hdf5.structure import STRUCTURE_ATTRIBUTE, flatten, nested_names
from tfra.storage.locks import locked
from tfra.storing.atomic import FORMAT_VERSION, PathName, beside, output_path
from tfra.storing.codecs import codec_named
from tfra.storing.table import Table, new_table
from tfra.storing.values import objects

_CACHE_ATTRIBUTE = "tfra_cache_version"
_BATCH_BYTES = 4 << 20
_GUESSED_STRING_BYTES = 64 << 10


def write(
    path: PathName,
    records: Iterable[Nest],
    *,
    batched: bool = False,
    compression: str | None = None,
    overwrite: bool = False,
) -> tfra.Dataset:
    """Write `records` as `tfra.Writer` does, and return them as a dataset of the same structure.

    ```python
    data = tfra.write("pairs.h5", ((image, label) for image, label in simulate()))
    ```

    The result always has one record an element, even if `records` gave batches.

    Args:
        path: A local file.
        records: Any iterable or `tf.data.Dataset` of arrays, or of dicts and tuples of them.
        batched: Says that each item holds many records.
        compression: None, "gzip", "zstd" or "lz4".
        overwrite: Replaces a file that is there.
    """
    target = output_path(path)
    with new_table(target, codec_named(compression), overwrite) as table:
        _fill(table, records, batched)
    return tfra.HDF5Dataset(target)


def cache(
    path: PathName, make_records: Callable[[], Iterable[Nest]], *, version: Json = None
) -> tfra.Dataset:
    """Write `make_records()` to `path` once, however many processes ask, and open the file.

    ```python
    data = tfra.cache("resized.h5", lambda: images.map(resize), version=2)
    ```

    Nothing notices a change to `make_records`. To write the file again, change `version`.

    Args:
        path: A local file.
        make_records: Returns what `tfra.write` takes.
        version: A number, a string or any other JSON value.
    """
    target = output_path(path)
    if not callable(make_records):
        raise TypeError(
            f"{target}: make_records is a {type(make_records).__name__}. Give a function that "
            "returns the records, such as `lambda: records`."
        )
    try:
        wanted = json.dumps(version, sort_keys=True)
    except TypeError:
        raise TypeError(f"{target}: version is {version!r}. Use a number or a string.") from None
    if _cached_version(target) != wanted:
        cure = "Choose a path on a local disk, or call `tfra.write` once, before the job."
        with locked(beside(target, "cache-lock"), wait=True, cure=cure):
            if _cached_version(target) != wanted:
                with new_table(target, None, overwrite=True) as table:
                    _fill(table, make_records(), batched=False)
                    table.file.attrs[_CACHE_ATTRIBUTE] = wanted
    return tfra.HDF5Dataset(target)


def _cached_version(path: Path) -> str | None:
    if not path.exists():
        return None
    if h5py.is_hdf5(path):
        with open_file(str(path), str(path)) as file:
            if _CACHE_ATTRIBUTE in file.attrs:
                is_readable = file.attrs["tfra_format_version"] == FORMAT_VERSION
                return file.attrs[_CACHE_ATTRIBUTE] if is_readable else None
    raise FileExistsError(
        f"{path} exists, but tfra.cache did not write it. Remove it, or choose another path."
    )


def _fill(table: Table, records: Iterable[Nest], batched: bool) -> None:
    if isinstance(records, Mapping | str | bytes):
        raise TypeError(
            f"{table.path}: records is a {type(records).__name__}, not a stream of records. For a "
            "dict of whole arrays, pass [records] and batched=True."
        )
    varying: set[str] = set()
    if isinstance(records, tf.data.Dataset):
        records, batched, varying = _prepare(table.path, records, batched)
    first = None
    with progress(table.path.name, None) as bar:
        for item in records:
            try:
                structure, columns = flatten(item)
            except ValueError as error:
                raise ValueError(f"{table.path}: record {table.length}: {error}") from None
            first = first or structure
            if structure != first:
                raise ValueError(
                    f"{table.path}: record {table.length} has the structure "
                    f"{nested_names(structure)}, but earlier records have {nested_names(first)}. "
                    "Give every record the same structure."
                )
            if batched:
                table.extend(columns | {name: objects(columns[name].numpy()) for name in varying})
            elif varying:
                table.extend(
                    {name: _batch_of_one(value, name in varying) for name, value in columns.items()}
                )
            else:
                table.append(columns)
            bar.update(table.length - bar.n)
    table.file.attrs[STRUCTURE_ATTRIBUTE] = json.dumps(first)


def _batch_of_one(tensor: tf.Tensor, varies: bool) -> np.ndarray | list[tf.Tensor]:
    if not varies:
        return [tensor]
    return objects([np.asarray(tensor.numpy())])


def _prepare(
    path: Path, dataset: tf.data.Dataset, batched: bool
) -> tuple[tf.data.Dataset, bool, set[str]]:
    """The dataset, batched for speed if it can be, whether it is, and its variable-length columns.

    Those come from the element spec, so that parts agree even where one has a single length.
    """
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError(f"{path}: the dataset is endless. Drop its repeat(), or add take(n).")
    specs = flatten(dataset.element_spec)[1]
    varying = set()
    for name, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec):
            raise TypeError(f"{path}: column {name!r} is a {spec}. Map it to a dense tensor.")
        is_vector = spec.shape.rank == 1 + batched
        if is_vector and spec.shape[-1] is None and spec.dtype != tf.string:
            varying.add(name)
    if batched or not all(spec.shape.is_fully_defined() for spec in specs.values()):
        return dataset, batched, varying
    record_bytes = sum(
        spec.shape.num_elements()
        * (_GUESSED_STRING_BYTES if spec.dtype == tf.string else spec.dtype.size)
        for spec in specs.values()
    )
    return dataset.batch(min(4096, max(1, _BATCH_BYTES // max(1, record_bytes)))), True, varying

"""The datasets that read files: HDF5, TFRecord, `.npy` and Parquet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfra.api.arguments import integer, is_symbolic, parallel_calls
from tfra.api.dataset import Dataset
from tfra.common.types import Nest
from tfra.compat.building import no_autograph
from tfra.compat.steps import automatic_cycle_length
from tfra.plan.interleave import interleave
from tfra.plan.node import Node
from tfra.sources.columnar import names_as_nest
from tfra.sources.file_reader import FileReader
from tfra.sources.hdf5.reader import HDF5Reader
from tfra.sources.hdf5.written import written_columns
from tfra.sources.npy import NpyReader
from tfra.sources.parquet import require_pyarrow
from tfra.sources.parquet.listing import parquet_files
from tfra.sources.reader import Reader
from tfra.sources.staging import Stage, setting
from tfra.sources.tfrecord import TFRecordReader
from tfra.storage.files import DataFile, Files
from tfra.translate import files as translating
from tfra.translate.datasets import plan_of
from tfra.translate.readers import Find, Open, file_source, files_named


class _FileDataset(Dataset):
    _reader: Reader

    @no_autograph
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Inside `interleave`, a graph gives the name, and the result is an ordinary dataset."""
        made = super().__new__(cls)
        if not is_symbolic(args[:1], kwargs.get("files"), kwargs.get("filenames")):
            return made
        cls.__init__(made, *args, **kwargs)
        return made._of_one_name

    def __init__(
        self, files: Any, open_files: Open, cycle: int = 1, find_files: Find = files_named
    ) -> None:
        if is_symbolic(files):
            self._of_one_name = translating.opened_in_a_function(open_files, tf.stack(files))
            if self._of_one_name is None:
                raise TypeError(
                    f"tfra.{type(self).__name__} opens its files when it is made, so inside "
                    "`interleave` or `flat_map` it needs names from a tfra dataset, such as "
                    "`tfra.list_files`. Or give it all the files at once."
                )
            return
        if isinstance(files, tf.data.Dataset):
            super().__init__(_records_of_names(plan_of(files), open_files, cycle))
            return
        source = file_source(open_files, _as_names(files), find_files=find_files)
        self._reader = source.reader
        starts = source.reader.names().starts
        super().__init__(interleave(source, starts, cycle, 1))


def _records_of_names(names: Node, open_files: Open, cycle: int) -> Node:
    if plan := translating.source_over(names, open_files, cycle):
        return plan

    def open_one(name: tf.Tensor) -> tf.data.Dataset:
        if (records := translating.opened_in_a_function(open_files, name)) is None:
            raise ValueError(
                "Only reading tells which names this dataset of names gives. Pass a list of the "
                "files, and shuffle, shard and repeat the records."
            )
        return records

    return Dataset(names).interleave(no_autograph(open_one), cycle)._plan


class HDF5Dataset(_FileDataset):
    """Row `i` of each column, from one HDF5 file or from several end to end.

        data = tfra.HDF5Dataset("cells-*.h5", ("x", "y"))

    Packed netCDF values are decoded, and categories have one numbering over all files. Chunks that
    hold many records are shuffled from a copy on disk.

    Args:
        files: A path, glob or URL, or a list of them. A glob's matches are sorted.
        columns: A name, or tuples and dicts of names, which the elements then mirror.
            `"table/field"` picks a field of a compound. With a `*`, as in `"*/image"`, each match
            is a record. `"@site"`, `"traces/*@magnitude"` and scalar datasets repeat over their
            rows. A file that tfra wrote needs no `columns`.
        axis: The axis that counts records. For MATLAB files it is usually -1.
        as_bytes: Columns of variable-length uint8 to give as `tf.string`.
        variable_shape: Lets shapes differ between files or `*` records.
        records: "files" makes each file's whole arrays one record. "rows" joins the rows of all
            that `*` matches.
        defaults: By column, the value for an attribute that is missing or of another type, or for
            the gaps of a nullable column. 0 reads a dataset's unwritten rows as zeros.
        decode: False gives the stored values and codes, and joins files whatever their units,
            grids or categories.
        backend: "native" insists on the compiled op and "python" avoids it. "auto" uses it for
            each column that it can read, and warns of the others.
        stage: Whether to read from a local copy that is laid out for random access. "auto" does
            where that is much faster, unless the variable TFRA_STAGE says otherwise.
    """

    def __init__(
        self,
        files: Files,
        columns: Nest = None,
        *,
        axis: int = 0,
        as_bytes: Sequence[str] = (),
        variable_shape: bool = False,
        records: Literal["files", "rows"] | None = None,
        defaults: Mapping[str, Any] | None = None,
        decode: bool | None = None,
        backend: Literal["auto", "native", "python"] = "auto",
        stage: Stage = "auto",
    ) -> None:
        options: dict[str, Any] = {
            "axis": integer(axis, "axis"),
            "variable_shape": bool(variable_shape),
            "records": _checked_records(records),
            "defaults": defaults or {},
            "decode": decode,
            "backend": backend,
            "stage": setting(stage),
        }

        def read(found: list[DataFile]) -> HDF5Reader:
            named, marked = written_columns(found[0]) if columns is None else (columns, [])
            chosen = [as_bytes] if isinstance(as_bytes, str) else as_bytes
            return HDF5Reader(found, named, as_bytes=[*marked, *chosen], **options)

        super().__init__(files, read)


class TFRecordDataset(_FileDataset):
    """`tf.data.TFRecordDataset` with random access, on the same files.

        data = tfra.TFRecordDataset("train-*.tfrecord").map(parse).shuffle()

    The first use scans the files, and unpacks compressed ones into tfra's cache, which needs room.

    Args:
        filenames: A path, glob or URL, or a list, tensor or dataset of them.
        compression_type: None, "GZIP" or "ZLIB".
        buffer_size: Ignored.
        num_parallel_reads: So many files take turns to give a record, as in tf.data.
        name: Ignored.
        stage: As for `HDF5Dataset`.
    """

    @no_autograph
    def __new__(
        cls,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        stage: Stage = "auto",
    ) -> Any:
        arguments = filenames, compression_type, buffer_size, num_parallel_reads, name
        if is_symbolic(filenames) and stage == "auto":  # which is then translated as tf.data's
            return tf.data.TFRecordDataset(*arguments)
        return super().__new__(cls, *arguments, stage=stage)

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        stage: Stage = "auto",
    ) -> None:
        compression: Any = tf.get_static_value(compression_type)
        compression = tf.compat.as_str(compression or "")
        if compression not in ("", "GZIP", "ZLIB"):
            raise ValueError(
                f'`compression_type` must be None, "GZIP" or "ZLIB", not {compression!r}.'
            )
        cycle = parallel_calls(num_parallel_reads) or 1
        if cycle == tf.data.AUTOTUNE:
            cycle = automatic_cycle_length(cycle)
        super().__init__(
            filenames, lambda found: TFRecordReader(found, compression, setting(stage)), cycle
        )


class NpyDataset(_FileDataset):
    """Row `i` of one `.npy` array, or of several end to end. A structured row is a dict.

        data = tfra.zip(tfra.NpyDataset("x-*.npy"), tfra.NpyDataset("y-*.npy"))

    Arrays of Python objects and `.npz` archives are refused: `tfra convert` repacks the latter.

    Args:
        files: A path, glob or URL, or a list of them. A glob's matches are sorted.
        records: "files" makes each file's whole array one record.
        stage: As for `HDF5Dataset`.
    """

    def __init__(
        self,
        files: Files,
        *,
        records: Literal["files", "rows"] | None = None,
        stage: Stage = "auto",
    ) -> None:
        is_whole = _checked_records(records) == "files"
        super().__init__(files, lambda found: NpyReader(found, is_whole, setting(stage)))


class ParquetDataset(_FileDataset):
    """Row `i` of each column, from one Parquet file or from several end to end.

        data = tfra.ParquetDataset("clicks/", (("age", "price"), "clicked"))

    It needs pyarrow: `pip install 'tfra[parquet]'`. A shuffle decodes each row group once, into a
    copy on the local disk.

    Args:
        files: A path, glob, folder or URL, or a list of them. Folders such as `year=2020/` are
            columns too.
        columns: A name, or tuples and dicts of names, which the elements then mirror. By default
            an element is a dict of all columns. `"user/age"` picks a field of a struct.
        defaults: By column, the value for a null. Without one, numbers that have nulls become
            floats with NaN.
        stage: As for `HDF5Dataset`.
    """

    def __init__(
        self,
        files: Files,
        columns: Nest = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        stage: Stage = "auto",
    ) -> None:
        require_pyarrow()
        from tfra.sources.parquet.reader import open_parquet

        names = None if columns is None else names_as_nest(columns)

        def read(found: list[DataFile]) -> FileReader:
            return open_parquet(found, names, defaults or {}, setting(stage))

        super().__init__(files, read, find_files=parquet_files)


def _checked_records(records: str | None) -> str | None:
    if records not in (None, "files", "rows"):
        raise ValueError(f'`records` must be None, "files" or "rows", but is {records!r}.')
    return records


def _as_names(files: Any) -> Any:
    """As Python objects, out of tensors if need be."""
    if tf.is_tensor(files) or isinstance(files, np.ndarray):
        return np.asarray(files).ravel().tolist()
    if isinstance(files, (list, tuple)):
        return [name.numpy() if tf.is_tensor(name) else name for name in files]
    return files

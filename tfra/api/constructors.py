"""The ways to make a `tfra.Dataset`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfra.api.arguments import integer, is_symbolic, parallel_calls, seed_or_none
from tfra.api.dataset import Dataset, copy_attributes
from tfra.api.keys import Keys
from tfra.common.messages import warn
from tfra.common.specs import require_shallow
from tfra.compat.building import no_autograph
from tfra.compat.hugging_face import is_hugging_face_dataset
from tfra.compat.steps import automatic_cycle_length
from tfra.plan.hints import Caching, WantsCaches
from tfra.plan.interleave import interleave
from tfra.plan.mix import mix as mix_plans
from tfra.plan.node import Node, require_index_level
from tfra.plan.source import Source, sequence
from tfra.plan.stream import foreign_steps
from tfra.plan.zip import zip_plans
from tfra.sources.arrays import ArrayReader, is_array_store
from tfra.sources.columnar import names_as_nest
from tfra.sources.file_reader import FileReader
from tfra.sources.hdf5.reader import HDF5Reader
from tfra.sources.hdf5.written import written_columns
from tfra.sources.items import ItemReader
from tfra.sources.memory import MemoryReader
from tfra.sources.npy import NpyReader
from tfra.sources.parquet import require_pyarrow
from tfra.sources.parquet.listing import parquet_files
from tfra.sources.sequence import batches_in
from tfra.sources.staging import Stage, setting
from tfra.sources.tfrecord import TFRecordReader
from tfra.storage.files import DataFile, Files
from tfra.storage.remote.urls import is_url
from tfra.translate import files as translating
from tfra.translate.cures import cure_for_foreign
from tfra.translate.datasets import plan_of
from tfra.translate.guards import require_pairing
from tfra.translate.readers import Find, Open, file_source, files_named
from tfra.translate.steps import with_own_draws


@no_autograph
def from_dataset(
    dataset: tf.data.Dataset, *, cache: bool | str | os.PathLike[str] = False
) -> Dataset:
    """The same pipeline, with complete shuffles, `len`, `ds[i]`, sharded reads and exact resume.

        train = tfra.from_dataset(keras.utils.image_dataset_from_directory("photos"))

    It reads the steps that tf.data made, and keeps their records. A shuffle becomes complete if
    every later step ignores order, and else keeps tf.data's order. What tfra does not know, such
    as a generator, tf.data goes on running.

    Args:
        dataset: It is not changed. Its public attributes, such as `class_names`, are copied.
        cache: True, or a folder, to compute once what is the same in every epoch, such as decoding
            and resizing. It keeps what fits in half of the memory, or 80% of the free disk.
    """
    caching = _caching(cache)
    if isinstance(dataset, Dataset) and not caching:
        return dataset
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(
            f"`from_dataset` needs a tf.data.Dataset, but got {type(dataset).__name__}. Give it "
            "each dataset of a tuple or dict by itself. For arrays, use `tfra.from_tensor_slices`."
        )
    plan = plan_of(dataset, counts_global_seed=True, caching=caching)
    translated = Dataset(WantsCaches(plan, caching) if caching else plan, dataset.element_spec)
    for step in foreign_steps(translated._plan):
        warn(
            f"tfra cannot see into `{step}`, so tf.data runs it and all before it: with no full "
            f"shuffle, no `ds[i]`, no sharded reads and no resuming. {cure_for_foreign(step)}"
        )
    copy_attributes(dataset, translated)
    return translated


def _caching(cache: object) -> Caching | None:
    if isinstance(cache, bool):
        return Caching("") if cache else None
    folder = os.fsdecode(cache) if isinstance(cache, (str, bytes, os.PathLike)) else ""
    if not folder or is_url(folder):
        raise ValueError(f"`cache` must be True, False or a folder on this machine, not {cache!r}.")
    return Caching(os.path.abspath(os.path.expanduser(folder)))


class _FileDataset(Dataset):
    _reader: Any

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
        self._reader, starts = source.reader, source.reader.names().starts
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
        columns: Any = None,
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
        cycle = 1 if num_parallel_reads is None else parallel_calls(num_parallel_reads) or 1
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
        columns: Any = None,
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


from_tensor_slices = Dataset.from_tensor_slices
list_files = Dataset.list_files


def from_indexable(
    obj: Any, *, element_spec: Any = None, workers: int = 1, stage: Stage = "auto"
) -> Dataset:
    """`obj[i]`, for any object with `__len__` and `__getitem__`, such as a PyTorch dataset.

        data = tfra.from_indexable(Samples(), workers=4).shuffle()

    A batch takes one call if it has `__getitems__`, or is an array with `shape`, `dtype` and
    `__array__`, as in Zarr and xarray. A pass calls it on threads of its own, so it must not rely
    on yours. A dataset of Hugging Face's is read from its Arrow table.

    Args:
        obj: Its items are arrays, numbers or strings, in tuples and dicts.
        element_spec: Needed only if the first and the last item do not show all shapes and types.
        workers: How many threads call `__getitem__` at a time.
        stage: As for `HDF5Dataset`, if it is an array. Changes to it are then not seen.
    """
    workers = integer(workers, "workers", least=1)
    if is_hugging_face_dataset(obj):
        from tfra.sources.hugging_face import open_hugging_face  # which imports pyarrow

        return Dataset(Source(open_hugging_face(obj, element_spec, workers)))
    if element_spec is None and is_array_store(obj):
        return Dataset(Source(ArrayReader(obj, setting(stage))))
    has_only_a_shape = hasattr(obj, "shape") and not hasattr(obj, "__len__")  # as Zarr's do
    length = obj.shape[0] if has_only_a_shape else _length(obj, "from_indexable")
    return Dataset(Source(ItemReader(obj, length, element_spec, workers)))


def from_sequence(seq: Any, *, element_spec: Any = None, workers: int | None = None) -> Dataset:
    """Batch `i` of a `keras.utils.Sequence` or `PyDataset`, whose epoch hooks run between passes.

    Keras shuffles the batches of a bare sequence by itself, but not those of this dataset:

        model.fit(tfra.from_sequence(seq).shuffle(), epochs=10)

    Args:
        seq: Its length must stay the same from epoch to epoch.
        element_spec: Needed only if the first and the last batch do not show all shapes and types.
        workers: How many threads call `__getitem__` at a time. By default, `seq.workers`. They are
            processes if `seq.use_multiprocessing` is set.
    """
    counts_batches = hasattr(type(seq), "num_batches")
    length = batches_in(seq) if counts_batches else _length(seq, "from_sequence")
    workers = max(1, getattr(seq, "workers", 1)) if workers is None else workers
    return Dataset(sequence(seq, length, element_spec, integer(workers, "workers", least=1)))


@no_autograph
def zip(*datasets: Any) -> Dataset:
    """Datasets or arrays of one length, side by side, as in `tfra.zip(images, labels).shuffle()`.

    It pairs by position, so shuffle after it and not before.

    Args:
        *datasets: Several, or one tuple or dict of them, whose structure the elements then have.
    """

    def plans(nest: Any) -> Any:
        if isinstance(nest, Mapping):
            return {key: plans(value) for key, value in nest.items()}
        if isinstance(nest, tuple):
            return (
                type(nest)(*map(plans, nest))
                if hasattr(nest, "_fields")
                else tuple(map(plans, nest))
            )
        if isinstance(nest, Keys):
            raise TypeError("Keys are no tensors. Pair them with Python's `zip`, in your loop.")
        if isinstance(nest, list) and any(isinstance(part, tf.data.Dataset) for part in nest):
            return plans(tuple(nest))
        return (
            _plan(nest, "zip") if isinstance(nest, tf.data.Dataset) else Source(MemoryReader(nest))
        )

    require_shallow(datasets, "What `zip` got")
    nest = plans(datasets[0]) if len(datasets) == 1 else plans(datasets)
    require_pairing(inputs := with_own_draws(tf.nest.flatten(nest)))
    nest = tf.nest.pack_sequence_as(nest, inputs)
    return Dataset(zip_plans((nest,) if isinstance(nest, Node) else nest))


@no_autograph
def mix(
    datasets: Sequence[Dataset], weights: Sequence[float], *, seed: int | None = None
) -> Dataset:
    """A blend as long as its inputs together, in a new random order each epoch.

        blend = tfra.mix([real.shuffle(), synthetic.shuffle()], [3, 1])

    Each input goes on in the next epoch where it left off, in its own order: shuffle it first.

    Args:
        datasets: Finite, and of one structure.
        weights: Each one's share of an epoch.
        seed: Makes the orders the same in every run.
    """
    plans = [_plan(dataset, "mix") for dataset in datasets]
    return Dataset(mix_plans(with_own_draws(plans), weights, seed_or_none(seed)))


def _checked_records(records: Any) -> str | None:
    if records not in (None, "files", "rows"):
        raise ValueError(f'`records` must be None, "files" or "rows", but is {records!r}.')
    return records


def _plan(dataset: Any, function: str) -> Node:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"`tfra.{function}` needs datasets with random access, but got {dataset!r}. Give "
            "it to `tfra.from_dataset` first."
        )
    require_index_level(dataset._plan, f"`tfra.{function}`")
    return dataset._plan


def _length(items: Any, function: str) -> int:
    if isinstance(items, dict) and any(map(is_hugging_face_dataset, items.values())):
        raise TypeError(f"`{function}` got the splits {list(items)}. Give it one of them.")
    leaves = tf.nest.flatten(items) if isinstance(items, (tuple, dict)) else []
    if isinstance(items, dict) or (leaves and all(np.ndim(leaf) for leaf in leaves)):
        raise TypeError(
            f"`{function}` got a {type(items).__name__} of arrays, whose items are its columns. "
            "For their rows, use `tfra.from_tensor_slices`."
        )
    if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
        raise TypeError(
            f"`{function}` needs an object with `__len__` and `__getitem__`, but got "
            f"{type(items).__name__}. Store a generator's records first, with `tfra.cache`."
        )
    return len(items)


def _as_names(files: Any) -> Any:
    """As Python objects, out of tensors if need be."""
    if tf.is_tensor(files) or isinstance(files, np.ndarray):
        return np.asarray(files).ravel().tolist()
    if isinstance(files, (list, tuple)):
        return [name.numpy() if tf.is_tensor(name) else name for name in files]
    return files

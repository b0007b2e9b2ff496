"""The ways to make a `tfra.Dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfra.arguments import integer, is_symbolic, seed_or_none
from tfra.dataset import Dataset
from tfra.plan.mix import mix as mix_plans
from tfra.plan.node import Node, randomness_in
from tfra.plan.slice import Slice
from tfra.plan.zip import zip_plans
from tfra.sources.files import Files, resolve
from tfra.sources.hdf5.source import HDF5Source
from tfra.sources.items import ItemSource
from tfra.sources.memory import MemorySource
from tfra.sources.npy import NpySource
from tfra.sources.sequence import SequenceSource, batches_in
from tfra.sources.tfrecord import TFRecordSource
from tfra.tf_private.building import unconverted
from tfra.tf_private.inspecting import reorders_or_shards, upstream


class HDF5Dataset(Dataset):
    """Row `i` of each column, from one HDF5 file or from several end to end.

        data = tfra.HDF5Dataset("cells-*.h5", ("x", "y"))

    Args:
        files: A path, glob or URL, or a list of them. A glob's matches are sorted.
        columns: A name, or tuples and dicts of names, which the elements then mirror.
            `"table/field"` picks a field of a compound. With a `*`, as in `"*/image"`, each match
            is a record, and `"traces/*@magnitude"` reads an attribute of each.
        axis: The axis that counts records. For MATLAB files it is usually -1.
        as_bytes: Columns of variable-length uint8 to give as `tf.string`.
        variable_shape: Lets shapes differ between files or `*` records.
        backend: "native" insists on the compiled op and "python" avoids it. "auto" uses it for
            each column that it can read, and warns of the others.
    """

    def __init__(
        self,
        files: Files,
        columns: Any,
        *,
        axis: int = 0,
        as_bytes: Sequence[str] = (),
        variable_shape: bool = False,
        backend: Literal["auto", "native", "python"] = "auto",
    ) -> None:
        as_bytes = [as_bytes] if isinstance(as_bytes, str) else as_bytes
        options = (integer(axis, "axis"), as_bytes, bool(variable_shape), backend)
        self._source = HDF5Source(resolve(_concrete(files, "HDF5Dataset")), columns, *options)
        super().__init__(self._source)

    def keys(self) -> Sequence[tuple[str, int | str]]:
        """Each record's file, and its row there or, for `*` records, its name."""
        return self._source.keys()


class TFRecordDataset(Dataset):
    """`tf.data.TFRecordDataset` with random access, on the same files.

    GZIP and ZLIB files are unpacked into tfra's cache, once. `buffer_size` and
    `num_parallel_reads` are ignored: records come file by file until you `shuffle`.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        files = resolve(_concrete(filenames, "TFRecordDataset"))
        compression: Any = tf.get_static_value(compression_type)
        compression = tf.compat.as_str(compression or "")
        if compression not in ("", "GZIP", "ZLIB"):
            raise ValueError(
                f'`compression_type` must be None, "GZIP" or "ZLIB", not {compression!r}.'
            )
        super().__init__(TFRecordSource(files, compression))


class NpyDataset(Dataset):
    """Row `i` of one `.npy` array, or of several end to end. A structured row is a dict."""

    def __init__(self, files: Files) -> None:
        super().__init__(NpySource(resolve(_concrete(files, "NpyDataset"))))


from_tensor_slices = Dataset.from_tensor_slices


def from_indexable(obj: Any, *, element_spec: Any = None, workers: int = 1) -> Dataset:
    """`obj[i]`, for any object with `__len__` and `__getitem__`, such as a PyTorch dataset.

    The spec is inferred from the first and the last item; pass `element_spec` if others differ.
    `__getitem__` is called from `workers` threads at a time, none of them yours.
    """
    length = _length(obj, "from_indexable")
    return Dataset(ItemSource(obj, length, element_spec, integer(workers, "workers", least=1)))


def from_sequence(seq: Any, *, element_spec: Any = None, workers: int | None = None) -> Dataset:
    """Batch `i` of a `keras.utils.Sequence` or `PyDataset`, whose epoch hooks run between passes.

    Keras shuffles the batches of a bare sequence by itself, but not those of this dataset:

        model.fit(tfra.from_sequence(seq).shuffle(), epochs=10)
    """
    counts_batches = hasattr(type(seq), "num_batches")
    length = batches_in(seq) if counts_batches else _length(seq, "from_sequence")
    workers = max(1, getattr(seq, "workers", 1)) if workers is None else workers
    return Dataset(SequenceSource(seq, length, element_spec, integer(workers, "workers", least=1)))


@unconverted
def zip(*datasets: Any) -> Dataset:
    """Datasets or arrays of one length, side by side. One tuple or dict gives its structure."""

    def plans(nest: Any) -> Any:
        if isinstance(nest, Mapping):
            return {key: plans(value) for key, value in nest.items()}
        if isinstance(nest, tuple):
            return (
                type(nest)(*map(plans, nest))
                if hasattr(nest, "_fields")
                else tuple(map(plans, nest))
            )
        if isinstance(nest, list) and any(isinstance(part, tf.data.Dataset) for part in nest):
            return plans(tuple(nest))
        return _plan(nest, "zip") if isinstance(nest, tf.data.Dataset) else MemorySource(nest)

    nest = plans(datasets[0]) if len(datasets) == 1 else plans(datasets)
    return Dataset(zip_plans((nest,) if isinstance(nest, Node) else nest))


@unconverted
def mix(
    datasets: Sequence[Dataset], weights: Sequence[float], *, seed: int | None = None
) -> Dataset:
    """A blend as long as its inputs together, in a new random order each epoch.

    Each input has its weight's share of an epoch, and goes on in the next where it left off.
    """
    plans = [_plan(dataset, "mix") for dataset in datasets]
    return Dataset(mix_plans(plans, weights, seed_or_none(seed)))


def _plan(dataset: Any, function: str) -> Node:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"`tfra.{function}` needs datasets with random access, but got {dataset!r}."
        )
    return dataset._plan


def _length(items: Any, function: str) -> int:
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


def _concrete(files: Any, kind: str) -> Any:
    """File names as Python objects, out of a tensor or a dataset of them if need be."""
    advice = f"tfra.{kind}(pattern_or_list).shuffle(seed=0)"
    if not isinstance(files, tf.data.Dataset):
        if is_symbolic(files):
            raise TypeError(
                f"tfra.{kind} indexes its files when it is made, so it cannot be used inside "
                f"`interleave` or `flat_map`. Give it all the files, and shuffle records: {advice}"
            )
        if tf.is_tensor(files) or isinstance(files, np.ndarray):
            return np.asarray(files).ravel().tolist()
        if isinstance(files, (list, tuple)):
            return [name.numpy() if tf.is_tensor(name) else name for name in files]
        return files
    if any(map(_reorders_or_shards, upstream(files))):
        raise ValueError(
            "The dataset of file names is shuffled or sharded (`list_files` shuffles by default), "
            "and tfra would freeze that order. Pass the names themselves, and shuffle and shard "
            f"the records: {advice}, then `.shard(workers, index)` if you shard by hand."
        )
    if any(map(_never_ends, upstream(files))) and files.cardinality() < 0:
        raise ValueError(f"The dataset of names is endless. Repeat the records: {advice}.repeat()")
    return list(files.as_numpy_iterator())


def _reorders_or_shards(dataset: tf.data.Dataset) -> bool:
    if not isinstance(dataset, Dataset):
        return reorders_or_shards(dataset)
    sharded = any(isinstance(node, Slice) and node.step > 1 for node in dataset._plan.walk())
    return sharded or bool(randomness_in(dataset._plan))


def _never_ends(dataset: tf.data.Dataset) -> bool:
    return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)

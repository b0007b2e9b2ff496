"""A `tfra.Dataset` of what a program has already: a pipeline, arrays, or an object with items."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tfra.api.arguments import integer
from tfra.api.dataset import Dataset, copy_attributes
from tfra.common.messages import warn
from tfra.common.types import Spec
from tfra.compat.building import no_autograph
from tfra.compat.hugging_face import is_hugging_face_dataset
from tfra.plan.hints import Caching, WantsCaches
from tfra.plan.source import Source, sequence
from tfra.plan.stream import foreign_steps
from tfra.sources.arrays import ArrayReader, is_array_store
from tfra.sources.items import ItemReader
from tfra.sources.sequence import batches_in
from tfra.sources.staging import Stage, setting
from tfra.storage.remote.urls import is_url
from tfra.translate.cures import cure_for_foreign
from tfra.translate.datasets import plan_of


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
    if isinstance(cache, (str, bytes, os.PathLike)):
        folder = os.fsdecode(cache)
    else:
        folder = ""
    if not folder or is_url(folder):
        raise ValueError(f"`cache` must be True, False or a folder on this machine, not {cache!r}.")
    return Caching(os.path.abspath(os.path.expanduser(folder)))


from_tensor_slices = Dataset.from_tensor_slices
list_files = Dataset.list_files


def from_indexable(
    obj: Any, *, element_spec: Spec | None = None, workers: int = 1, stage: Stage = "auto"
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


def from_sequence(
    seq: Any, *, element_spec: Spec | None = None, workers: int | None = None
) -> Dataset:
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
    if workers is None:
        workers = max(1, getattr(seq, "workers", 1))
    return Dataset(sequence(seq, length, element_spec, integer(workers, "workers", least=1)))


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

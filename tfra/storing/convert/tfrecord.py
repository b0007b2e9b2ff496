"""From TFRecord: each feature of `tf.train.Example` becomes a column. Other protos stay bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike

from tfra.common.messages import progress
from tfra.storing.convert.columns import column_name, string_lists
from tfra.storing.convert.job import BATCH_BYTES, Job, note
from tfra.storing.formats import KnownFile
from tfra.storing.values import objects

RECORD_COLUMN = "record"
_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


@dataclass
class _Feature:
    kinds: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    records: int = 0


@dataclass
class _Schema:
    """What all records hold. A sample would miss a feature that is rare, or rarely longer."""

    features: dict[str, _Feature] = field(default_factory=dict)
    records: int = 0
    largest_record: int = 1
    not_examples: str | None = None  # Why the records stay bytes.

    def add(self, record: bytes) -> None:
        self.records += 1
        self.largest_record = max(self.largest_record, len(record))
        if self.not_examples:
            return
        example = _as_example(record)
        if example is None:
            self.not_examples = f"record {self.records - 1} is not a tf.train.Example"
            return
        for name, value in example.features.feature.items():
            feature = self.features.get(name) or self.features.setdefault(name, _Feature())
            if kind := value.WhichOneof("kind"):
                feature.kinds.add(kind)
                feature.lengths.add(len(getattr(value, kind).value))
                feature.records += 1
            if len(feature.kinds) > 1:
                self.not_examples = f"the feature {name!r} changes its type"

    def parser(self, name: str) -> tf.io.RaggedFeature | tf.io.FixedLenFeature:
        feature = self.features[name]
        dtype = _TYPES[min(feature.kinds, default="int64_list")]
        length = max(feature.lengths, default=0)
        if feature.records < self.records or len(feature.lengths) > 1 or not length:
            return tf.io.RaggedFeature(dtype)
        return tf.io.FixedLenFeature([] if length == 1 else [length], dtype)


def convert_tfrecords(job: Job, sources: Sequence[KnownFile]) -> None:
    schema = _Schema()
    for batch in _batches(sources, 64, "Finding the features", None):
        for record in batch.numpy():
            schema.add(record)
    if not schema.features:
        schema.not_examples = schema.not_examples or "the records have no features"
    if schema.not_examples and schema.records:
        note(f"{schema.not_examples}, so the records stay bytes, in the column {RECORD_COLUMN!r}.")
    parsers = {name: schema.parser(name) for name in sorted(schema.features)}
    names = {name: column_name(name, parsers) for name in parsers}
    table = job.new_table()
    batch_size = max(1, min(4096, BATCH_BYTES // schema.largest_record))
    for batch in _batches(sources, batch_size, "Converting", schema.records):
        if schema.not_examples:
            table.extend({RECORD_COLUMN: batch})
            continue
        columns: dict[str, ArrayLike] = {}
        for name, values in tf.io.parse_example(batch, parsers).items():
            columns |= _columns(names[name], values)
        table.extend(columns)
    table.finish()


def _as_example(record: bytes) -> tf.train.Example | None:
    """None unless an Example holds all of `record`. Most protos parse as one, as unknown fields."""
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        return None
    size = example.ByteSize()
    example.DiscardUnknownFields()
    return example if example.ByteSize() == size else None


def _columns(name: str, values: tf.Tensor | tf.RaggedTensor) -> Mapping[str, ArrayLike]:
    if isinstance(values, tf.Tensor):
        return {name: values}
    rows = np.split(values.values.numpy(), values.row_splits.numpy()[1:-1])
    if values.dtype == tf.string:
        return string_lists(name, rows)
    return {name: objects(rows)}


def _batches(
    sources: Sequence[KnownFile], size: int, activity: str, total: int | None
) -> Iterator[tf.Tensor]:
    """TensorFlow's own reader streams a compressed file, with no unpacked copy."""
    with progress(activity, total) as bar:
        for source in sources:
            done = 0
            try:
                for batch in tf.data.TFRecordDataset(source.path, source.compression).batch(size):
                    yield batch
                    done += len(batch)
                    bar.update(len(batch))
            except tf.errors.DataLossError:
                raise OSError(
                    f"{source.name}: the file is damaged or cut off, at or after record {done}. "
                    "`tfra verify` lists the bad records."
                ) from None

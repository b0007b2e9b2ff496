"""Where the complete shuffle goes that stands for one of tf.data's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfra.plan import slice as slices
from tfra.plan.batch import Batch, Group
from tfra.plan.buffer_shuffle import BufferShuffle, StockRandomness
from tfra.plan.hints import Hint
from tfra.plan.interleave import Interleave
from tfra.plan.map import Map
from tfra.plan.node import Choice, Node, derived, split_off_last_steps, walk
from tfra.plan.randomness import Randomness, TranslatedRandomness
from tfra.plan.select import Select
from tfra.plan.shuffle import Shuffle
from tfra.plan.slice import Slice
from tfra.plan.stream import Stream
from tfra.plan.zip import Zip
from tfra.translate import steps


def of_each_repetition(plan: Node, randomness: Randomness, buffer_size: int) -> Node:
    """tf.data's buffer gives one repetition after another, and so does this."""
    below, reapply = split_off_last_steps(plan, _ends_in_a_repeat)
    if isinstance(below, Interleave) and _ends_in_a_repeat(below.child):
        return reapply(of_each_repetition(below.child, randomness, buffer_size))
    if isinstance(below, Stream) and below.unordered:
        return reapply(of_each_repetition(below.unordered, randomness, buffer_size))
    return reapply(steps.shuffle(below, randomness, buffer_size))


@derived
def _ends_in_a_repeat(node: Node) -> bool:
    """Whether a shuffle after it can be moved before a `repeat`."""
    if node.is_repeat:
        return node.epochs_a_pass not in (0, 1) or _ends_in_a_repeat(node.children[0])
    if not (len(node.children) == 1 and steps.commutes_with_a_shuffle(node)):
        return False
    (child,) = node.children
    if isinstance(child, Interleave):
        return _ends_in_a_repeat(child.child)
    if isinstance(child, Stream) and child.unordered:
        return _ends_in_a_repeat(child.unordered)
    return _ends_in_a_repeat(child)


# After the last step that depends on order


def after_cut(plan: Node, cut: Node, way: int) -> Node:
    """The records that `take` or `skip` has picked from a buffer, in a complete shuffle."""
    if not (is_shuffled(plan) and cut.length):
        return cut
    records, reapply = _beneath_batches(plan, plan.length or 0)
    start = cut.start if isinstance(cut, Slice) and cut is not plan else 0
    stop = start + cut.length
    for size in _batch_sizes(plan, records):
        start *= size
        stop *= size
    if stop < (records.length or 0):
        records = slices.take(records, stop)
    if start:
        records = slices.skip(records, start)
    return reapply(Shuffle(records, _randomness_after(cut, way)))


def after_zip(pairs: Zip, inputs: Sequence[Node], way: int) -> Node:
    """The pairs that `zip` has made of several buffers, in a complete shuffle."""
    if not (pairs.length and all(map(is_shuffled, pairs.inputs))):
        return pairs
    randomness = _randomness_after(pairs, way)
    sides = [_beneath_batches(side, pairs.length) for side in inputs]
    shapes = {
        (records.length, *_batch_sizes(side, records))
        for side, (records, _) in zip(inputs, sides, strict=True)
    }
    are_batched_alike = len(shapes) == 1 and len(min(shapes)) > 1
    if not are_batched_alike:
        return Shuffle(pairs, randomness)
    return pairs.with_children(
        *(reapply(Shuffle(records, randomness)) for records, reapply in sides)
    )


@derived
def is_shuffled(node: Node) -> bool:
    """Whether tf.data gives its elements in a random order, and each in one epoch alone."""
    if isinstance(node, BufferShuffle):
        return not _ends_in_a_repeat(node.child)
    if isinstance(node, (Choice, Group, Hint, Map, Select, Slice, Zip)):
        return any(map(is_shuffled, node.children))
    return False


def _beneath_batches(plan: Node, count: int) -> tuple[Node, Callable[[Node], Node]]:
    """The records of its first `count` elements, and what batches them again."""

    def keeps_rows(node: Node) -> bool:
        if isinstance(node, Map):  # which may have made one element of a batch
            return all(
                getattr(leaf, "shape", None) is not None and leaf.shape.rank != 0
                for leaf in node.leaves
            )
        return isinstance(node, (Batch, Hint))

    records, reapply = split_off_last_steps(plan, keeps_rows)
    for size in _batch_sizes(plan, records):
        count *= size
    if count < (records.length or 0):
        records = slices.take(records, count)
    return records, reapply


def _batch_sizes(plan: Node, records: Node) -> list[int]:
    sizes = []
    while plan is not records and isinstance(plan, (Batch, Hint, Map)):
        if isinstance(plan, Batch):
            sizes.append(plan.size)
        plan = plan.child
    return sizes


def _randomness_after(plan: Node, way: int) -> Randomness:
    """It has the seed of the last buffer, so that equal seeds still give equal orders."""
    buffers = [node for node in walk(plan) if isinstance(node, BufferShuffle)]
    last: StockRandomness = buffers[-1].randomness
    return TranslatedRandomness("shuffle", last.seed, upstream=way)

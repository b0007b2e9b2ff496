"""`ignore_errors`, which hides bad records and nothing else.

tf.data's step drops every error. So the files are checked beside it, where it cannot see.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfra.common.limits import MAX_LENGTH
from tfra.common.python_calls import call_python
from tfra.compat.building import no_autograph
from tfra.execute.graph import flat_mapped, with_spec
from tfra.plan.node import Node
from tfra.plan.source import sources_in
from tfra.sources.file_reader import FileReader

_ELEMENTS_BETWEEN_CHECKS = 1024
_PAUSE_FACTOR = 100  # So checking takes a hundredth of the time at most.


def ignoring_errors(elements: tf.data.Dataset, plan: Node, log_warning: bool) -> tf.data.Dataset:
    """`elements` is a pass over `plan`. It ends with an error soon after a file is lost."""
    readers = [source.reader for source in sources_in(plan)]
    checker = _FileChecker([reader for reader in readers if isinstance(reader, FileReader)])
    if not checker.readers:
        return elements.ignore_errors(log_warning)

    def may_go_on(number: np.ndarray) -> np.ndarray:
        return np.array(checker.seems_well())

    def require_files(number: np.ndarray) -> np.ndarray:
        checker.require_files()
        return np.array(False)

    # Each attempt at an element takes a turn, whether it fails or not.
    rounds = tf.data.Dataset.range(MAX_LENGTH).take_while(_asking(may_go_on))
    turns = flat_mapped(rounds, lambda _: tf.data.Dataset.range(1).repeat(_ELEMENTS_BETWEEN_CHECKS))
    kept = tf.data.Dataset.choose_from_datasets([elements], turns).ignore_errors(log_warning)
    check = tf.data.Dataset.range(1).filter(_asking(require_files))
    nothing = flat_mapped(check, lambda _: elements.take(0))
    return with_spec(kept.concatenate(nothing), elements.element_spec, may_go_on, require_files)


def _asking(question: Callable[[np.ndarray], np.ndarray]) -> Callable[[tf.Tensor], tf.Tensor]:
    # The graph must hold the function, of which TensorFlow keeps only a weak reference.
    tf.compat.v1.add_to_collection("tfra_callbacks", question)

    def ask(number: tf.Tensor) -> tf.Tensor:
        (answer,) = call_python(question, [number], [tf.bool])
        return tf.reshape(answer, [])

    return no_autograph(ask)


class _FileChecker:
    def __init__(self, readers: list[FileReader]) -> None:
        self.readers = readers
        self._next_check = 0.0

    def require_files(self) -> None:
        for reader in self.readers:
            reader.require_files()

    def seems_well(self) -> bool:
        start = time.monotonic()
        if start < self._next_check:
            return True
        try:
            self.require_files()
        except OSError:
            return False
        self._next_check = start + _PAUSE_FACTOR * (time.monotonic() - start)
        return True

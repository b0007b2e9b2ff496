"""Names for the values that every folder passes around, and that mypy has no type for.

A *nest* is a value, or tuples and dicts of nests, as `tf.nest` takes them. Its values are *leaves*.
"""

from __future__ import annotations

from typing import Any, TypeAlias

Nest: TypeAlias = Any

Leaf: TypeAlias = Any
"""A dense, ragged or sparse tensor, a nested dataset, or None."""

Element: TypeAlias = Any
"""A nest of leaves: one record, one batch or one stack."""

Spec: TypeAlias = Any
"""A nest of `tf.TypeSpec`s, as `element_spec` is."""

Integers: TypeAlias = Any
"""One number, or a NumPy array or a tensor of them. Operators work on all three."""

Array: TypeAlias = Any
"""A NumPy array, or a tensor in a graph, for code that serves both."""

Json: TypeAlias = Any
"""What `json.dumps` takes."""

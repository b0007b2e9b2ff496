"""Immutable nodes, which say by arithmetic which records stand at given positions.

A plan is a graph of `Node`s with `Source`s for leaves. A `Request` for positions flows from the
root to the leaves, and each node's `locate` rewrites it on the way. Where only reading tells what
comes next, as after `filter`, the node is a `Stream`. Nothing here builds or runs a pipeline.

Start at `node.py`. `epochs.py`, `access.py`, `counting.py` and `replicas.py` are passes over a
whole plan.
"""

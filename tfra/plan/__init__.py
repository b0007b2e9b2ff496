"""Immutable nodes, which say by arithmetic which records stand at given positions.

A plan is a graph of `Node`s with `Source`s for leaves. A `Request` for positions flows from the
root to the leaves, and each node's `locate` rewrites it on the way. Nothing here knows tf.data.
Start at `node.py`.
"""

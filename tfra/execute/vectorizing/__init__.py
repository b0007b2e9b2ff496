"""Rewrites a function of one record into one of a stack of records, with the very same bits.

`rewrite.py` walks the traced graph, and `rules.py` has what each op becomes.
"""

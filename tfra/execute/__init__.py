"""The one place that carries out a plan: as a tf.data pipeline, or directly in NumPy.

`passes.py` starts a stream of `Requests`, `streams.py` leads it from the root to the sources and
the elements back, and `direct.py` does both with no graph.
"""

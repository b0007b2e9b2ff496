"""Imports the large libraries, and takes their objects out of the garbage collector's sight."""

import gc

gc.disable()
import keras  # noqa: E402, F401
import tensorflow  # noqa: E402, F401

gc.freeze()
gc.enable()
gc.set_threshold(200_000)

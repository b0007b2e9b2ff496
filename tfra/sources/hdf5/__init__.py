"""HDF5: h5py is asked once where the bytes lie, and the compiled op then reads without it.

Only `reader`, `decoding` and `filters` import TensorFlow.
"""

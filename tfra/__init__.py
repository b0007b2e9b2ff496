"""Random access for tf.data: shuffle and shard indices, then read just those records."""

import lazy_loader

__version__ = "0.4.0"

# The names in __init__.pyi load on first use, so that the command line starts without TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

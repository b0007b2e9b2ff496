"""Imports the large libraries, and spares the tests bookkeeping that none of them looks at."""

import gc

gc.disable()
import keras  # noqa: E402, F401
from tensorflow.python.util import tf_stack  # noqa: E402

gc.freeze()
gc.enable()
gc.set_threshold(200_000)

# Noting where each op was defined takes a tenth of the time. Remove this to see those places.
_HERE = tf_stack.extract_stack()
tf_stack.extract_stack = lambda *_, **__: _HERE

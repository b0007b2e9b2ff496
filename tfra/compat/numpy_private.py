"""The private names of NumPy that tfra uses."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np


def set_global_lock(lock: Any) -> None:
    """Makes each draw from NumPy's global generator take `lock`, under whatever name it is made."""
    generator = np.random.mtrand.get_bit_generator()
    state = np.random.get_state(legacy=False)
    np.random.mtrand.set_bit_generator(SimpleNamespace(capsule=generator.capsule, lock=lock))  # type: ignore[arg-type]
    np.random.mtrand._rand._bit_generator = generator
    np.random.set_state(state)

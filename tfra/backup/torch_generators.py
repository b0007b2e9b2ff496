"""PyTorch's global generators, from which Keras draws an unseeded Dropout on that back end."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import ModuleType

import keras
import numpy as np

PREFIX = "generators."


def read() -> dict[str, np.ndarray]:
    return {name: module.get_rng_state().numpy() for name, module in _in_use().items()}


def assign(arrays: Mapping[str, np.ndarray]) -> None:
    for name, module in _in_use().items():
        if name in arrays:  # The backup may be from another device.
            module.set_rng_state(sys.modules["torch"].tensor(arrays[name]))


def _in_use() -> dict[str, ModuleType]:
    if keras.backend.backend() != "torch":
        return {}
    torch = sys.modules["torch"]
    devices = {"cpu": torch} | ({"cuda": torch.cuda} if torch.cuda.is_available() else {})
    return {PREFIX + name: module for name, module in devices.items()}

"""The bytes of a stored index: a prefix, a JSON header, then raw arrays that are mapped in place.

docs/caches.md describes the layout. Any change to it, or to what a source keeps in an index,
needs a new VERSION.
"""

from __future__ import annotations

import json
import math
import struct
from pathlib import Path
from typing import Any

import deflate
import numpy as np

VERSION = 1
MAGIC = b"TFRAINDX"
ALIGNMENT = 64

_PREFIX = struct.Struct("<8sIIQ")  # Magic, version, CRC-32 of all that follows it, header length.
_CHECKED_FROM = 16


def write(path: Path, header: Any, arrays: dict[str, np.ndarray]) -> None:
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({"header": header, "arrays": layout}).encode()
    parts: list[Any] = [struct.pack("<Q", len(text)), text]
    end = _PREFIX.size + len(text)
    for name, array in arrays.items():
        if array.dtype.kind in "OV":
            raise TypeError(f"index array {name!r} has the type {array.dtype}; use a plain one.")
        parts += [bytes(_aligned(end) - end), np.ascontiguousarray(array).ravel().view(np.uint8)]
        end = _aligned(end) + array.nbytes
    checksum = 0
    for part in parts:
        checksum = deflate.crc32(part, checksum) if len(part) else checksum
    with path.open("wb") as file:
        file.write(_PREFIX.pack(MAGIC, VERSION, checksum, 0)[:_CHECKED_FROM])
        file.writelines(parts)


def read(path: Path) -> tuple[Any, dict[str, np.ndarray], dict[str, int]]:
    """The header, the arrays and their offsets in the file. Damage is a ValueError."""
    content = np.asarray(np.memmap(path, mode="r"))
    if len(content) < _PREFIX.size:
        raise ValueError(f"{path}: the index is cut off")
    magic, version, checksum, length = _PREFIX.unpack_from(content.data)
    if (magic, version, checksum) != (MAGIC, VERSION, deflate.crc32(content[_CHECKED_FROM:].data)):
        raise ValueError(f"{path}: the index is damaged, or of another version")
    end = _PREFIX.size + length
    described = json.loads(content[_PREFIX.size : end].tobytes())
    arrays, offsets = {}, {}
    for name, dtype, shape in described["arrays"]:
        offsets[name] = start = _aligned(end)
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        arrays[name] = content[start:end].view(dtype).reshape(shape)
    return described["header"], arrays, offsets


def _aligned(offset: int) -> int:
    return offset + -offset % ALIGNMENT

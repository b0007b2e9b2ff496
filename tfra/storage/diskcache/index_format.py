"""The bytes of a stored index: a prefix, a JSON header, then raw arrays that the op can map.

docs/formats.md describes the layout. Any change to it needs a new VERSION. A source whose index
changes asks for it by another request.
"""

from __future__ import annotations

import json
import math
import struct
from pathlib import Path
from typing import Any

import deflate
import numpy as np

from tfra.common.stamps import FileStamp
from tfra.common.types import Json
from tfra.storage.files import read_ranges

VERSION = 2
MAGIC = b"TFRAINDX"
ALIGNMENT = 64

_PREFIX = struct.Struct("<8sIIQ")  # Magic, version, CRC-32 of all that follows it, header length.
_CHECKED_FROM = 16
_BLOCK_BYTES = 1 << 20


class MappedArray:
    """A vector of int64 that stays in its file, for the op to map.

    Python reads it and maps nothing, since a map of a file that shrinks ends the process.
    """

    def __init__(self, stamp: FileStamp, offset: int, length: int) -> None:
        self._stamp = stamp
        self._offset = offset
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        with self._stamp.unchanged(f"{self._stamp.path} (an index in tfra's cache)"):
            return read_ranges(self._stamp.path, self._offset + 8 * places, 8).view("<i8").ravel()


def write(path: Path, header: Json, arrays: dict[str, np.ndarray]) -> None:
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
        if len(part):
            checksum = deflate.crc32(part, checksum)
    with path.open("wb") as file:
        file.write(_PREFIX.pack(MAGIC, VERSION, checksum, 0)[:_CHECKED_FROM])
        file.writelines(parts)


def read(path: Path, table: str = "") -> tuple[Json, dict[str, Any], dict[str, int]]:
    """The header, the arrays and their offsets in the file. Damage is a ValueError.

    The array called `table` comes as a `MappedArray`.
    """
    stamp = FileStamp.of(str(path))
    if stamp.size < _PREFIX.size:
        raise ValueError(f"{path}: the index is cut off")
    with stamp.unchanged(), path.open("rb") as file:
        magic, version, expected, length = _PREFIX.unpack(file.read(_PREFIX.size))
        file.seek(_CHECKED_FROM)
        checksum = 0
        while block := file.read(_BLOCK_BYTES):
            checksum = deflate.crc32(block, checksum)
        if magic != MAGIC or version != VERSION or checksum != expected:
            raise ValueError(f"{path}: the index is damaged, or of another version")
        file.seek(_PREFIX.size)
        described = json.loads(file.read(length))
        arrays: dict[str, Any] = {}
        offsets = {}
        end = _PREFIX.size + length
        for name, dtype, shape in described["arrays"]:
            start = _aligned(end)
            offsets[name] = start
            end = start + math.prod(shape) * np.dtype(dtype).itemsize
            if name == table:
                arrays[name] = MappedArray(stamp, start, math.prod(shape))
            else:
                file.seek(start)
                arrays[name] = np.frombuffer(file.read(end - start), dtype).reshape(shape)
    return described["header"], arrays, offsets


def _aligned(offset: int) -> int:
    return offset + -offset % ALIGNMENT

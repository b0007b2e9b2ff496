"""A store of records as an entry of a cache folder."""

from __future__ import annotations

from collections.abc import Sequence

from tfra.native.stores import VERSION, Field, Store
from tfra.storage.diskcache.entries import Entry, digest


class StoreEntry(Store):
    def __init__(
        self,
        entry: Entry,
        origin: str,
        length: int,
        fields: Sequence[Field],
        capacity: int = 0,
        reserved_bytes: int = 0,
    ) -> None:
        self._lease = entry.lease()
        entry.folder.mkdir(parents=True, exist_ok=True)
        entry.describe(origin=origin, reserved=reserved_bytes)
        # Every checksum starts from the key, so these words are part of the format.
        words = ", ".join(f"Part(dtype=tf.{dtype.name}, shape={shape})" for dtype, shape in fields)
        key = int(digest([VERSION, entry.name, f"[{words}]"])[:15], 16)
        super().__init__(str(entry.data), key, length, fields, capacity)

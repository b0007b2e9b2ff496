"""A remote file as a Python file, for h5py and others that make many small reads."""

from __future__ import annotations

import io
import os
from typing import Any

from tfra.storage.remote.files import PIECE_BYTES, RemoteFile

_PAGE_BYTES = 64 << 10
_PAGES_KEPT = 1024
_NEAR_PAGES = 8
_PATIENCE = 16


class RemoteStream(io.RawIOBase):
    """Once many reads in a row have each gone a little further, it reads ever more at a time."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._size = file.size or 0
        self._at = 0
        self._pages: dict[int, bytes] = {}
        self._next_page = self._streak = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")
        start = self._at
        stop = min(self._size, start + len(room))
        while self._at < stop:
            number, within = divmod(self._at, _PAGE_BYTES)
            if stop <= len(self._file.head):
                page = self._file.head
            else:
                page = self._page(number, stop)
            piece = page[within : within + stop - self._at]
            room[self._at - start :][: len(piece)] = piece
            self._at += len(piece)
        return self._at - start

    def _page(self, number: int, stop: int) -> bytes:
        if number not in self._pages:
            self._streak = self._streak + 1 if 0 <= number - self._next_page <= _NEAR_PAGES else 0
            start = number * _PAGE_BYTES
            size = max(stop - start, _PAGE_BYTES << min(16, max(0, self._streak - _PATIENCE)))
            size = min(size + -size % _PAGE_BYTES, 4 * PIECE_BYTES, self._size - start)
            content = self._file.read(start, size)
            for at in range(0, size, _PAGE_BYTES):
                self._pages.pop(number + at // _PAGE_BYTES, None)
                self._pages[number + at // _PAGE_BYTES] = content[at : at + _PAGE_BYTES]
            self._next_page = number + -(-size // _PAGE_BYTES)
            for oldest in list(self._pages)[:-_PAGES_KEPT]:
                del self._pages[oldest]
        return self._pages[number]

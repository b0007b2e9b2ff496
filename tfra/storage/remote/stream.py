"""A remote file as a Python file, for h5py and others that make many small reads."""

from __future__ import annotations

import io
import os
from typing import Any

from tfra.common.rounding import divided_up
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
        self._next_page = 0
        self._streak = 0  # how many fetches in a row began a little after the last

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
            self._fetch(number, stop)
        return self._pages[number]

    def _fetch(self, first_page: int, stop: int) -> None:
        if 0 <= first_page - self._next_page <= _NEAR_PAGES:
            self._streak += 1
        else:
            self._streak = 0
        doublings = min(16, max(0, self._streak - _PATIENCE))
        start = first_page * _PAGE_BYTES
        pages = max(divided_up(stop - start, _PAGE_BYTES), 2**doublings)
        size = min(pages * _PAGE_BYTES, 4 * PIECE_BYTES, self._size - start)
        content = self._file.read(start, size)
        for number, at in enumerate(range(0, size, _PAGE_BYTES), first_page):
            self._pages.pop(number, None)  # So that it counts as the newest.
            self._pages[number] = content[at : at + _PAGE_BYTES]
        self._next_page = first_page + divided_up(size, _PAGE_BYTES)
        for oldest in list(self._pages)[:-_PAGES_KEPT]:
            del self._pages[oldest]

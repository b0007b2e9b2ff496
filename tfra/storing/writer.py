"""The public writer. It needs no TensorFlow, so producers start fast."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from tfra.storing.atomic import PathName, output_path, refuse_to_overwrite
from tfra.storing.codecs import codec_named
from tfra.storing.table import Table, new_table


class Writer:
    """Writes records to a plain HDF5 file, laid out for random access, in constant memory.

    ```python
    with tfra.Writer("cells.h5") as writer:
        for image, label in simulate():
            writer.append({"x": image, "y": label})
    ```

    A value is an array of numbers, a `str` or `bytes`. The first record sets each column's type
    and shape, but 1-D arrays may vary in length.

    The file appears when the `with` block ends, and only if it ends without an error. Threads may
    share a writer, but processes must each write a part. Read the parts with a glob.

    Args:
        path: A local file.
        compression: None, "gzip", "zstd" or "lz4".
        overwrite: Replaces a file that is there.
    """

    def __init__(
        self, path: PathName, *, compression: str | None = None, overwrite: bool = False
    ) -> None:
        self._path = output_path(path)
        self._overwrite = overwrite
        self._codec = codec_named(compression)
        self._table: Table | None = None
        self._busy = threading.Lock()
        refuse_to_overwrite(self._path, overwrite)

    def __enter__(self) -> Writer:
        writing = new_table(self._path, self._codec, self._overwrite)
        self._table = writing.__enter__()
        self._writing = writing
        self._process = os.getpid()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if os.getpid() != self._process:  # A forked child leaves the file to its parent.
            return
        with self._busy:
            self._table = None
            self._writing.__exit__(error_type, error, traceback)

    def append(self, record: Mapping[str, Any]) -> None:
        """Adds one record, as in `writer.append({"x": image, "y": 3})`.

        A value that the first record's type cannot hold exactly is refused, never rounded.

        Args:
            record: A value for each column.
        """
        with self._busy:
            self._open_table().append(record)

    def extend(self, batch: Mapping[str, Any]) -> None:
        """Adds many records, faster than one by one, as in `writer.extend({"x": xs, "y": ys})`.

        If one record is refused, none of the batch is stored.

        Args:
            batch: An array or a list for each column, whose first axis counts the records.
        """
        with self._busy:
            self._open_table().extend(batch)

    def _open_table(self) -> Table:
        if self._table is None:
            raise ValueError(
                f"{self._path}: the writer is not open. Use it inside "
                "`with tfra.Writer(path) as writer:`."
            )
        return self._table

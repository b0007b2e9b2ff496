"""Where a dataset's bytes lie, and which layouts only h5py can be trusted with."""

from __future__ import annotations

import array
import functools
import math
import os
from collections.abc import Sequence

import h5py
import numpy as np
from h5py import h5d, h5z

from tfra.common.rounding import divided_up
from tfra.common.types import Integers
from tfra.compat import h5py_private
from tfra.native.layout import MAX_CHUNK_BYTES, NEVER_WRITTEN, Format, Storage
from tfra.sources.columns import UnsupportedError
from tfra.sources.hdf5 import netcdf
from tfra.sources.hdf5.conventions import text_of
from tfra.sources.hdf5.datatypes import NeedsPythonError, StoredField
from tfra.sources.hdf5.opening import open_file
from tfra.storage.files import absolute

_KEEP_SIZE = {2: "shuffle", 3: "fletcher32"}
_COMPRESSORS = {
    1: "gzip",
    32000: "lzf",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32015: "zstd",
    32026: "blosc2",
}
_OTHERS = {4: "szip", 5: "nbit", 6: "scale-offset", 305: "LZO", 307: "bzip2"}
FILTER_NAMES = _KEEP_SIZE | _COMPRESSORS | _OTHERS
_MAX_SPARSE_TABLE = 1 << 24  # chunks


class StoredDataset:
    """One dataset's storage. `axis` is None if the whole dataset is one record."""

    def __init__(self, dataset: h5py.Dataset, axis: int | None) -> None:
        self.dataset = dataset
        self.type = dataset.id.get_type()
        self._creation = dataset.id.get_create_plist()
        self.layout = self._creation.get_layout()
        chunked = self.layout == h5d.CHUNKED
        shape = netcdf.shape_of(dataset) if chunked else dataset.shape
        self.is_padded = shape != dataset.shape
        self._added = (1,) if axis is None else ()
        self.shape = self._added + shape
        self.axis = axis or 0
        self.chunk = self._added + self._creation.get_chunk() if chunked else None
        self._filters = [self._creation.get_filter(i) for i in range(self._creation.get_nfilters())]

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    @property
    def record_shape(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    @property
    def filter_names(self) -> list[str]:
        return [
            FILTER_NAMES.get(number)
            or name.decode(errors="replace").split(";")[0]
            or f"number {number}"
            for number, _, _, name in self._filters
        ]

    @functools.cached_property
    def costs(self) -> tuple[int, int, int]:
        """The bytes that `IndexedColumn` counts: useful, decoded and cached."""
        useful = math.prod(self.shape) * self.type.get_size()
        if not (self.chunk and self._filters):
            return useful, useful, 0
        band = math.prod(self._grid[1:]) * math.prod(self.chunk) * self.type.get_size()
        cached = band * self._grid[0] if self.chunk[self.axis] > 1 else 0
        return useful, band * self.length, cached

    def check_readable(self) -> None:
        if self.is_padded:
            netcdf.padding(self.dataset, [])
        for (number, *_), name in zip(self._filters, self.filter_names, strict=True):
            if not h5z.filter_avail(number):
                raise UnsupportedError(
                    f"it needs the {name} filter ({number}), which neither h5py nor hdf5plugin "
                    "has. Store it with another filter"
                )
        size = math.prod(self.chunk or ()) * self.type.get_size()
        if self.chunk and size > MAX_CHUNK_BYTES:
            raise UnsupportedError(f"a chunk claims {size:,} bytes, and the limit is 4 GiB")

    def other_files(self) -> list[str]:
        """The files that hold an external or virtual dataset's bytes."""
        if self.layout != h5d.VIRTUAL:
            return self._external_files()
        return sorted(
            {self._virtual_source(*source[1:3]) for source in self.dataset.virtual_sources()}
        )

    def _external_files(self) -> list[str]:
        count = self._creation.get_external_count()
        if not count:
            return []
        prefix = os.fsdecode(self.dataset.id.get_access_plist().get_efile_prefix())
        names = (os.fsdecode(self._creation.get_external(number)[0]) for number in range(count))
        return [_existing([os.path.join(prefix, name)], "external") for name in names]

    def _virtual_source(self, name: str, path: str) -> str:
        """HDF5 reads a missing source as the fill value, without a word."""
        own = self.dataset.file.filename
        if "%b" in name or "%b" in path:  # a numbered series, which ends where it ends
            return own
        name = own if name == "." else name.replace("%%", "%")
        prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", os.path.dirname(own))
        folders = [*filter(None, prefixes.split(os.pathsep)), os.path.dirname(own), ""]
        short = os.path.basename(name) if os.path.isabs(name) else name
        tries = [os.path.join(folder, short) for folder in folders]
        found = _existing([name, *tries] if os.path.isabs(name) else tries, "virtual")
        with open_file(found, found) as source:
            if path.replace("%%", "%") not in source:
                raise UnsupportedError(
                    f'its virtual data is in "{path}" of {found}, which is missing'
                )
        return found

    @functools.cached_property
    def address(self) -> int:
        """Of contiguous data. Behind a user block, unwritten data has a bogus offset."""
        if not self.dataset.id.get_storage_size():
            return NEVER_WRITTEN
        return self.dataset.id.get_offset()

    @functools.cached_property
    def table(self) -> np.ndarray:
        """A row for each chunk, band by band. See `Layout` in ops/core/layout.h."""
        assert self.chunk
        count = math.prod(self._grid)
        if count > _MAX_SPARSE_TABLE and count > 8 * self.dataset.id.get_num_chunks():
            raise NeedsPythonError(f"it has room for {count:,} chunks, nearly all unwritten")
        found = array.array("Q")
        self.dataset.id.chunk_iter(lambda at: found.extend(at[0] + at[1:]))
        rows = np.frombuffer(found, np.int64).reshape(-1, self.dataset.ndim + 3)
        corners = [np.zeros(len(rows), np.int64)] * len(self._added) + list(rows[:, :-3].T)
        mask, address, size = rows[:, -3:].T
        if len(rows) and (size.view(np.uint64).max() > MAX_CHUNK_BYTES or address.min() < 0):
            raise UnsupportedError(
                "a chunk claims more than 4 GiB or a wild address: it is damaged"
            )
        steps = zip(corners, self.chunk, strict=True)
        cells = self._record_axis_first([corner // step for corner, step in steps])
        bounds = zip(cells, self._grid, strict=True)
        inside = np.all([cell.view(np.uint64) < bound for cell, bound in bounds], axis=0)
        table = np.full((count, 2), [NEVER_WRITTEN, 0], np.int64)
        if count:
            numbers = np.ravel_multi_index([cell[inside] for cell in cells], self._grid)
            table[numbers] = np.stack([address, size | mask << 32], axis=1)[inside]
        return table

    @functools.cached_property
    def unwritten_records(self) -> int:
        """How many lie, wholly or in part, in storage that was never written."""
        if not math.prod(self.shape):
            return 0
        if not self.chunk:
            own = self.layout == h5d.CONTIGUOUS and not self._creation.get_external_count()
            if own and self.address == NEVER_WRITTEN:
                return self.length
            return 0
        step = self.chunk[self.axis]
        try:
            self._require_true_chunk_list()
            missing = (self.table[:, 0] == NEVER_WRITTEN).reshape(self._grid[0], -1).any(axis=1)
        except NeedsPythonError:
            bands = self.dataset.id.get_num_chunks() // math.prod(self._grid[1:])
            return max(0, self.length - bands * step)
        return int(missing.sum()) * step - int(missing[-1]) * (-self.length % step)

    @property
    def lacks_values(self) -> bool:
        """Whether some of it was never written, and the file does not say what that means."""
        if not self.unwritten_records or netcdf.declares_fill(self.dataset):
            return False
        # These hold no data, and their writers leave them so.
        is_pytables_index = text_of(self.dataset.parent, "CLASS") == "INDEX"
        return not (is_pytables_index or netcdf.is_bare_dimension(self.dataset))

    @property
    def has_gaps(self) -> bool:
        """Whether some of it reads as the fill value."""
        return self.is_padded or self.unwritten_records > 0

    def format(
        self, stored: StoredField, field: Sequence[str], dims: tuple[int, ...], user_block: int
    ) -> Format:
        """Raises NeedsPythonError unless the compiled op can read it."""
        self._require_own_bytes()
        shape = list(self.shape)
        shape[self.axis] = 0
        if self.chunk:
            self._require_known_filters()
            self._require_true_chunk_list()
            if user_block and h5py.version.hdf5_version_tuple < (1, 14, 4):
                raise NeedsPythonError("HDF5 before 1.14.4 misreports chunks behind a user block")
            chunk = list(self.chunk)
        else:
            chunk = [max(1, size) for size in self.shape]
            if self.axis == 0:
                chunk[0] = 0
            size = self.dataset.id.get_storage_size()
            if size and size != math.prod(self.shape) * stored.item_bytes:
                raise NeedsPythonError("its storage has another size than its type and shape need")
        return Format(
            storage=Storage.CHUNKED if self.chunk else Storage.CONTIGUOUS,
            shape=tuple(shape),
            chunk=tuple(chunk),
            axis=self.axis,
            record=self.record_shape + dims,
            filters=tuple((number, values) for number, _, values, _ in self._filters),
            fill=self._fill(field) if self.has_gaps else "",
            **stored._asdict(),
        )

    @functools.cached_property
    def _grid(self) -> list[int]:
        pairs = zip(self.shape, self.chunk or (), strict=True)
        return self._record_axis_first([divided_up(size, step) for size, step in pairs])

    def _record_axis_first(self, by_axis: list[Integers]) -> list[Integers]:
        return [by_axis[self.axis], *by_axis[: self.axis], *by_axis[self.axis + 1 :]]

    def _require_own_bytes(self) -> None:
        if kind := {h5d.COMPACT: "compact", h5d.VIRTUAL: "virtual"}.get(self.layout):
            raise NeedsPythonError(f"its storage is {kind}")
        if self._creation.get_external_count():
            raise NeedsPythonError("its storage is external")

    def _require_known_filters(self) -> None:
        numbers = [number for number, *_ in self._filters]
        for number, name in zip(numbers, self.filter_names, strict=True):
            if number not in _KEEP_SIZE and number not in _COMPRESSORS:
                raise NeedsPythonError(f"it uses the {name} filter")
        if sum(number in _COMPRESSORS for number in numbers) > 1:
            raise NeedsPythonError("it is compressed twice")
        if numbers and h5py_private.leaves_edges_unfiltered(self._creation):
            raise NeedsPythonError("its edge chunks are stored without their filters")

    def _require_true_chunk_list(self) -> None:
        if not hasattr(self.dataset.id, "chunk_iter"):
            raise NeedsPythonError(f"HDF5 {h5py.version.hdf5_version} cannot list chunks quickly")
        late_axis_grows = None in self.dataset.maxshape[1:]
        if late_axis_grows and h5py_private.has_extensible_index(self.dataset.id):
            raise NeedsPythonError("HDF5 misreports chunks when only a later axis is unlimited")

    def _fill(self, field: Sequence[str]) -> str:
        """What h5py gives for an unwritten item, which also depends on the fill time."""
        if self._creation.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
            return ""
        if self.dataset.dtype.hasobject:  # HDF5 may fail on these rows, yet read the others.
            raise NeedsPythonError("it has unwritten rows and a variable-length fill value")
        if self.is_padded:
            item = netcdf.padding(self.dataset, [1])
        else:
            item = self._unwritten_item()
        for name in field:
            item = item[name]
        return item.tobytes().hex()

    def _unwritten_item(self) -> np.ndarray:
        corner: tuple[int, ...] = (0,) * len(self.shape)
        if self.chunk:
            cell = list(np.unravel_index(np.argmin(self.table[:, 0]), self._grid))
            cell.insert(self.axis, cell.pop(0))
            corner = tuple(int(i) * step for i, step in zip(cell, self.chunk, strict=True))
        selection = tuple(slice(at, at + 1) for at in corner[len(self._added) :])
        return np.asarray(self.dataset[selection or ...])


def _existing(paths: list[str], kind: str) -> str:
    for path in paths:
        if os.path.isfile(path):
            return absolute(path)
    raise UnsupportedError(f"its {kind} data is in {paths[0]}, which is missing")

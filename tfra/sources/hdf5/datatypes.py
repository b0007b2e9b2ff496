"""What an HDF5 type becomes as a tensor, and whether its stored bytes can be used as they are."""

from __future__ import annotations

import functools
import io
from collections.abc import Sequence
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5t

from tfra.native.layout import Encoding, swap_bytes
from tfra.sources.columns import ColumnType, UnsupportedError, number_type

_HEAP_REFERENCE_BYTES = 16
# PyTables 3.12 stores a bool as a byte with one bit of precision, a type that h5py cannot make.
_PYTABLES_BOOL = h5t.decode(bytes.fromhex("0300140000000100000000000100"))
_PADDINGS = {
    h5t.STR_NULLPAD: Encoding.NULL_PADDED_TEXT,
    h5t.STR_NULLTERM: Encoding.NULL_TERMINATED_TEXT,
    h5t.STR_SPACEPAD: Encoding.SPACE_PADDED_TEXT,
}


class NeedsPythonError(Exception):
    """h5py can read it, but the compiled op cannot prove that it would read the same."""


class StoredField(NamedTuple):
    """The fields of `Format` that the type decides."""

    item_bytes: int
    field_offset: int
    field_bytes: int
    encoding: int
    value_bytes: int
    number_bytes: int
    swap_bytes: int


def numpy_type(dataset: h5py.Dataset) -> np.dtype:
    try:
        return dataset.dtype
    except (TypeError, ValueError) as error:
        stored = dataset.id.get_type()
        if stored.get_class() == h5t.FLOAT:
            what = f"{8 * stored.get_size()}-bit float"
        else:
            what = "type"
        raise UnsupportedError(
            f"neither h5py nor TensorFlow can hold its {what} ({error})"
        ) from None


def field_type(dtype: np.dtype, field: Sequence[str]) -> tuple[np.dtype, tuple[int, ...]]:
    """The type of a field's values, and the dimensions that array types add to them."""
    shape: tuple[int, ...] = ()
    for name in (*field, None):
        while dtype.subdtype:
            dtype, shape = dtype.subdtype[0], shape + dtype.shape
        if name is not None:
            dtype = dtype[name]
    return dtype, shape


def column_type(value: np.dtype, shape: tuple[int, ...], as_bytes: bool) -> ColumnType:
    if h5py.check_string_dtype(value) or value.kind in "SUV":
        return ColumnType("strings", "string", shape)
    inner = h5py.check_vlen_dtype(value)
    if as_bytes and (inner is None or inner.kind not in "iu" or inner.itemsize != 1):
        held = value if inner is None else f"variable-length {inner}"
        raise UnsupportedError(f"`as_bytes` is for variable-length uint8, but it holds {held}")
    if as_bytes:
        return ColumnType("strings", "string", shape)
    if inner is not None:
        if inner.kind in "OSV":
            raise UnsupportedError(f"TensorFlow has no type for variable-length arrays of {inner}")
        return ColumnType("arrays", number_type(inner), shape)
    if h5py.check_ref_dtype(value):
        raise UnsupportedError("it holds references to other objects. Name those objects instead")
    return ColumnType("numbers", number_type(value), shape)


def in_true_byte_order(arrays: np.ndarray) -> np.ndarray:
    """The variable-length arrays that h5py read, with the values that were written."""
    inner = h5py.check_vlen_dtype(arrays.dtype)
    if inner is None or inner.isnative or not _h5py_ignores_byte_order():
        return arrays
    mended = np.empty(arrays.shape, object)
    for at, array in np.ndenumerate(arrays):
        mended[at] = array.view(inner)
    return mended


@functools.cache
def _h5py_ignores_byte_order() -> bool:
    """h5py 3.14, for one, labels the bytes of big-endian variable-length arrays as native."""
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("trial", (1,), h5py.vlen_dtype(np.dtype(">i2")))
        dataset[0] = np.array([1, 2], ">i2")
        return dataset[0].tolist() != [1, 2]


def holds_pytables_bools(stored: h5t.TypeID) -> bool:
    """h5py cannot convert those, so they have to be read as they are stored."""
    if not stored.detect_class(h5t.BITFIELD):
        return False
    if isinstance(stored, h5t.TypeCompoundID):
        members = map(stored.get_member_type, range(stored.get_nmembers()))
        return any(map(holds_pytables_bools, members))
    if isinstance(stored, h5t.TypeArrayID):
        return holds_pytables_bools(stored.get_super())
    return bool(stored == _PYTABLES_BOOL)


def stored_field(
    item: h5t.TypeID, field: Sequence[str], value: np.dtype, column: ColumnType
) -> StoredField:
    stored = item
    offset = 0
    for name in field:
        if not isinstance(stored, h5t.TypeCompoundID):
            raise NeedsPythonError("it is a field of an array of compounds")
        member = stored.get_member_index(name.encode())
        offset += _offset_on_disk(stored, member)
        stored = stored.get_member_type(member)
    place = (_size_on_disk(item), offset, _size_on_disk(stored))
    while isinstance(stored, h5t.TypeArrayID):
        stored = stored.get_super()

    if isinstance(stored, h5t.TypeStringID):
        if stored.is_variable_str():
            encoding = Encoding.HEAP_TEXT
        else:
            encoding = _PADDINGS[stored.get_strpad()]
        return StoredField(*place, encoding, _size_on_disk(stored), 0, 0)
    if isinstance(stored, h5t.TypeOpaqueID) and value.kind == "V":
        return StoredField(*place, Encoding.RAW_TEXT, stored.get_size(), 0, 0)
    if isinstance(stored, h5t.TypeVlenID):
        inner = h5py.check_vlen_dtype(value)
        _require_same_numbers(stored.get_super(), inner)
        if column.kind == "strings":
            return StoredField(*place, Encoding.HEAP_BYTES, _HEAP_REFERENCE_BYTES, 0, 0)
        sizes = (_HEAP_REFERENCE_BYTES, inner.itemsize, swap_bytes(inner))
        return StoredField(*place, Encoding.HEAP_ARRAY, *sizes)
    _require_same_numbers(stored, value)
    return StoredField(*place, Encoding.NUMBER, value.itemsize, value.itemsize, swap_bytes(value))


def _require_same_numbers(stored: h5t.TypeID, dtype: np.dtype) -> None:
    """NumPy's type can hide the stored one, such as bfloat16 or a 12-bit integer."""
    if isinstance(stored, h5t.TypeEnumID):
        stored = stored.get_super()
    bits = 8 * dtype.itemsize
    if isinstance(stored, h5t.TypeIntegerID):
        same = (8 * stored.get_size(), stored.get_precision()) == (bits, bits)
    elif isinstance(stored, h5t.TypeBitfieldID):
        whole = [getattr(h5t, f"STD_B{bits}{order}") for order in ("LE", "BE")]
        same = stored in whole or stored == _PYTABLES_BOOL
    else:
        same = dtype.kind in "fc" and stored == h5t.py_create(dtype, logical=True)
    if not same:
        raise NeedsPythonError(f"its numbers are stored in another form than {dtype.name}")


def _size_on_disk(stored: h5t.TypeID) -> int:
    """HDF5 describes types as they are in memory, where a variable-length string is a pointer."""
    is_heap_text = isinstance(stored, h5t.TypeStringID) and stored.is_variable_str()
    if is_heap_text or isinstance(stored, h5t.TypeVlenID):
        return _HEAP_REFERENCE_BYTES
    if isinstance(stored, h5t.TypeArrayID):
        inner = stored.get_super()
        return stored.get_size() // inner.get_size() * _size_on_disk(inner)
    if isinstance(stored, h5t.TypeCompoundID):
        return stored.get_size() + sum(_growth(stored, i) for i in range(stored.get_nmembers()))
    if isinstance(stored, h5t.TypeReferenceID) and stored != h5t.STD_REF_OBJ:
        raise NeedsPythonError("it is stored beside region references")
    return stored.get_size()


def _offset_on_disk(compound: h5t.TypeCompoundID, member: int) -> int:
    offset = compound.get_member_offset(member)
    members = range(compound.get_nmembers())
    earlier = [other for other in members if compound.get_member_offset(other) < offset]
    return offset + sum(_growth(compound, other) for other in earlier)


def _growth(compound: h5t.TypeCompoundID, member: int) -> int:
    stored = compound.get_member_type(member)
    return _size_on_disk(stored) - stored.get_size()

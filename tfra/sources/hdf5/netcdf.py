"""What netCDF-4 means by the HDF5 that it writes: variables, dimensions and packed values."""

from __future__ import annotations

import h5py
import numpy as np

from tfra.sources.columns import Packing, UnsupportedError
from tfra.sources.hdf5.conventions import has, text_of

VARIABLE_PREFIX = "_nc4_non_coord_"
"""Before the name of a variable that is called like a dimension, but is not its coordinate."""

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

_OTHER_SIGNS = {("i", "true"): "u", ("u", "false"): "i"}  # by the stored kind, and `_Unsigned`


def is_bare_dimension(dataset: h5py.Dataset) -> bool:
    return text_of(dataset, "NAME").startswith("This is a netCDF dimension but not")


def dimensions_of(dataset: h5py.Dataset) -> dict[int, h5py.Dataset]:
    """By axis, where there is one. A coordinate variable is its own first dimension."""
    if has(dataset, "DIMENSION_LIST"):
        attached = enumerate(dataset.attrs["DIMENSION_LIST"][: dataset.ndim])
        found = {axis: _target(dataset, scale[0]) for axis, scale in attached if len(scale)}
        return {axis: scale for axis, scale in found.items() if scale is not None}
    if dataset.shape and text_of(dataset, "CLASS") == "DIMENSION_SCALE":
        return {0: dataset}
    return {}


def shape_of(dataset: h5py.Dataset) -> tuple[int, ...]:
    """An unlimited dimension is as long as its longest variable, and the others are padded."""
    shape = list(dataset.shape)
    if None in dataset.maxshape:
        for axis, dimension in dimensions_of(dataset).items():
            if dataset.maxshape[axis] is None and has(dimension, "_Netcdf4Dimid"):
                shape[axis] = max(shape[axis], _length(dimension))
    return tuple(shape)


def _length(dimension: h5py.Dataset) -> int:
    length = 0 if is_bare_dimension(dimension) else len(dimension)
    for reference, axis in dimension.attrs.get("REFERENCE_LIST", ()):
        variable = _target(dimension, reference)
        if variable is not None and axis < variable.ndim:
            length = max(length, variable.shape[axis])
    return length


def _target(holder: h5py.Dataset, reference: h5py.Reference) -> h5py.Dataset | None:
    """None if it leads nowhere, as it may in a dataset that was copied from another file."""
    try:
        target = h5py.h5r.dereference(reference, holder.id)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None
    if not isinstance(target, h5py.h5d.DatasetID):
        return None
    return h5py.Dataset(target)


def declares_fill(dataset: h5py.Dataset) -> bool:
    """Whether its writer chose what unwritten values read as. netCDF's does by default."""
    creation = dataset.id.get_create_plist()
    is_defined = creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    return is_defined and creation.get_fill_time() != h5py.h5d.FILL_TIME_NEVER


def padding(dataset: h5py.Dataset, shape: list[int]) -> np.ndarray:
    """What a variable holds beyond its stored end."""
    if not declares_fill(dataset):
        raise UnsupportedError(
            f"only {dataset.shape} of its shape {shape_of(dataset)} was written, and it has no "
            "fill value. Write the rest"
        )
    return np.full(shape, dataset.fillvalue, dataset.dtype)


def packing_of(dataset: h5py.Dataset) -> Packing | None:
    """With the types that xarray gives."""
    if not len(dataset.attrs) or dataset.dtype.kind not in "iuf":
        return None
    stored = dataset.dtype
    scale = _factor(dataset, "scale_factor")
    offset = _factor(dataset, "add_offset")
    fill = _numbers(dataset, "_FillValue")
    other_sign = _OTHER_SIGNS.get((stored.kind, text_of(dataset, "_Unsigned")))
    seen = np.dtype(f"{other_sign or stored.kind}{stored.itemsize}")
    marks = [*fill.tolist(), *_numbers(dataset, "missing_value").tolist()]
    missing = [mark for mark in marks if not np.isnan(mark)]
    if scale.size and offset.size:
        are_single = scale.dtype.name == offset.dtype.name == "float32"
        is_single = are_single and (seen.kind == "f" or seen.itemsize != 4)
    elif scale.size or offset.size:
        is_single = bool(scale.size) and scale.dtype.name == "float32"
    elif missing:
        is_single = seen.itemsize <= (4 if seen.kind == "f" else 2)
    else:
        if not other_sign:
            return None
        return Packing(seen.name, seen_as=seen.name)
    dtype = np.dtype("float32" if is_single else "float64")
    missing = _as_stored(missing, stored, seen)
    return Packing(
        dtype.name,
        scale=float(scale[0]) if scale.size else 1.0,
        offset=float(offset[0]) if offset.size else 0.0,
        missing=missing,
        seen_as=seen.name if other_sign else "",
    )


def _as_stored(marks: list[float], stored: np.dtype, seen: np.dtype) -> list[float]:
    """CF compares them with the stored values. Those that no stored value equals are left out."""
    if stored.kind == "f":
        with np.errstate(over="ignore"):
            return [mark for mark in marks if float(stored.type(mark)) == mark]
    least = min(np.iinfo(stored).min, np.iinfo(seen).min)
    most = max(np.iinfo(stored).max, np.iinfo(seen).max)
    fitting = [mark for mark in marks if least <= mark <= most and mark == int(mark)]
    count = 2 ** (8 * stored.itemsize)
    first = np.iinfo(stored).min
    return [(int(mark) - first) % count + first for mark in fitting]


def masking_default_fill(dataset: h5py.Dataset, packing: Packing | None) -> Packing | None:
    """For a variable with unwritten values and no `_FillValue`: netCDF4 masks its default one."""
    if dataset.dtype.kind not in "iuf" or has(dataset, "_FillValue"):
        return packing
    is_variable = any(
        "_Netcdf4Dimid" in dimension.attrs for dimension in dimensions_of(dataset).values()
    )
    masking = packing or Packing(dataset.dtype.name)
    if not (is_variable and dataset.fillvalue and np.dtype(masking.dtype).kind == "f"):
        return packing
    return masking._replace(missing=[*masking.missing, dataset.fillvalue.item()])


def _numbers(dataset: h5py.Dataset, attribute: str) -> np.ndarray:
    values = np.ravel(dataset.attrs[attribute] if has(dataset, attribute) else [])
    return values if values.dtype.kind in "iuf" else np.empty(0)


def _factor(dataset: h5py.Dataset, attribute: str) -> np.ndarray:
    values = _numbers(dataset, attribute)
    if has(dataset, attribute) and values.size != 1:
        raise UnsupportedError(
            f"its `{attribute}` is {dataset.attrs[attribute]!r:.60}, which is not one number. Pass "
            "decode=False for the stored values"
        )
    return values

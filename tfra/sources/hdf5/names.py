"""Finds what a column's name means in a file: a dataset, a field, or one object a record."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import h5py
import numpy as np

from tfra.sources.columns import UnsupportedError
from tfra.sources.hdf5 import conventions, netcdf
from tfra.sources.hdf5.datatypes import numpy_type
from tfra.sources.hdf5.opening import HDF5_ERRORS

_LISTED = 20

Captures = tuple[str, ...]
"""What each `*` of a pattern stands for."""


class Place(NamedTuple):
    path: str  # of a dataset, or of the attribute's owner
    field: tuple[str, ...] = ()
    attribute: str | None = None

    def filled(self, captures: Captures) -> Place:
        pieces = itertools.zip_longest(self.path.split("*"), captures, fillvalue="")
        if not captures:
            return self
        return self._replace(path="".join(itertools.chain(*pieces)))


class NoSuchColumnError(ValueError):
    """The text is the cause, without the file's name."""


def normalized(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def encoded(name: str) -> bytes:
    """Old files have names in Latin-1 and the like, which we carry as Python does file names."""
    return name.encode(errors="surrogateescape")


def decoded(name: str | bytes) -> str:
    if isinstance(name, str):
        return name
    return name.decode(errors="surrogateescape")


def path_of(node: h5py.HLObject) -> str:
    return normalized(decoded(node.name))


def is_pattern(file: h5py.File, name: str) -> bool:
    return "*" in name and name not in file


class Found(NamedTuple):
    place: Place
    # A dataset, an attribute's owner, or the group of a sparse or nullable column.
    node: h5py.HLObject
    pick: tuple[int | None, str] | None = None  # a place in a block of pandas's, and its type


def find(file: h5py.File, name: str) -> Found:
    node: h5py.HLObject = file
    parts = name.split("/") if name else []
    for depth, part in enumerate(parts):
        path = "/".join(parts[:depth])
        rest = "/".join(parts[depth:])
        is_stored = _has(node, part)
        if conventions.is_frame(node):
            is_a_column = rest in conventions.frame_columns(node)
            if is_a_column or not (is_stored or "@" in rest):
                return _in_frame(node, path, rest)
        owner = rest.rpartition("@")[0] or part
        if _has(node, netcdf.VARIABLE_PREFIX + owner.partition("/")[0]):
            stored_name = normalized(f"{path}/{netcdf.VARIABLE_PREFIX}{rest}")
            return find(file, stored_name)
        if not is_stored:
            break
        node = _opened(node, part)
        if isinstance(node, h5py.Dataset):
            path = "/".join(parts[: depth + 1])
            return Found(Place(path, _field(node, path, parts[depth + 1 :])), node)
        if not isinstance(node, h5py.Group):
            break
    else:
        return _group_as_a_column(file, name, node)
    return _attribute(file, name)


def _group_as_a_column(file: h5py.File, name: str, group: h5py.Group) -> Found:
    if conventions.sparse_shape(group) or conventions.is_nullable(group):
        return Found(Place(name), group)
    if conventions.is_categorical(group):
        return find(file, f"{name}/codes")
    example = f"{name}/*".lstrip("/")
    raise NoSuchColumnError(
        f'"{name}" is a group. Name a dataset in it, or make each of them a record with '
        f'"{example}". {contents(group)}'
    )


def _attribute(file: h5py.File, name: str) -> Found:
    owner, at, attribute = name.rpartition("@")
    owner = normalized(owner)
    if not at or (owner and encoded(owner) not in file):
        raise _missing(file, name)
    return Found(Place(owner, attribute=attribute), file[encoded(owner or "/")])


def _in_frame(frame: h5py.Group, path: str, name: str) -> Found:
    columns = conventions.frame_columns(frame)
    blocks = conventions.pickled_blocks(frame)
    if name not in columns:
        others = ""
        if blocks:
            others = (
                " The names of its other columns exist only as a pickle, which tfra never opens. "
                "Write it with `data_columns=True`, or read a whole block, such as "
                f'"{path}/{blocks[0]}".'
            )
        listed = ", ".join(columns)
        raise NoSuchColumnError(
            f'the frame "{path}" has no column "{name}", but: {listed}.{others}'
        )
    if isinstance(column := columns[name], str):
        raise UnsupportedError(column)
    pick = (column.place, column.dtype) if column.dtype else None
    return Found(Place(f"{path}/{column.dataset}", column.field), frame[column.dataset], pick)


def matches(
    file: h5py.File, name: str, has_default: bool = False
) -> tuple[Place, dict[Captures, str]]:
    """A pattern's place, with each `*` in; and each match's captures and name."""
    pattern, at, attribute = name.rpartition("@")
    if not at or "*" not in pattern or "/" in attribute:
        pattern = name
        attribute = ""
    parts = normalized(pattern).split("/")
    found = {}
    depths = set()
    for node, captures, names, depth in _walk(file, parts, 0, (), ()):
        gets_the_default = has_default and attribute and not parts[depth:]
        if gets_the_default or _is_match(node, parts[depth:], attribute):
            found[captures] = "/".join(names)
            depths.add(depth)
    depth = min(depths, default=len(parts))
    if len(depths) > 1:
        raise NoSuchColumnError(f'"{name}" matches both datasets and fields of datasets.')
    return Place("/".join(parts[:depth]), tuple(parts[depth:]), attribute or None), found


def contents(group: h5py.Group) -> str:
    datasets = list(itertools.islice(datasets_in(group), _LISTED + 1))
    listed = ", ".join(f"{name} {_summary(dataset)}" for name, dataset in datasets[:_LISTED])
    more = ", and more" if len(datasets) > _LISTED else ""
    holder = "The file" if group.name == "/" else "It"
    if datasets:
        return f"{holder} has: {listed}{more}"
    return f"{holder} has no datasets."


def datasets_in(
    group: h5py.Group, prefix: str = "", above: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, h5py.Dataset]]:
    """By name, through links too, and lazily: a file may hold millions."""
    for name in map(decoded, group):
        try:
            node = group[encoded(name)]
        except HDF5_ERRORS:
            continue
        if isinstance(node, h5py.Dataset):
            yield f"{prefix}{name}", node
        elif (
            isinstance(node, h5py.Group)
            and node not in (*above, group)
            and not is_bookkeeping(name, node)
        ):
            yield from datasets_in(node, f"{prefix}{name}/", (*above, group))


def is_bookkeeping(name: str, group: h5py.Group) -> bool:
    """MATLAB's targets of references, and PyTables' indexes."""
    return name in ("#refs#", "#subsystem#") or conventions.text_of(group, "CLASS") == "TINDEX"


def _walk(
    node: h5py.HLObject, parts: list[str], depth: int, captures: Captures, names: tuple[str, ...]
) -> Iterator[tuple[h5py.HLObject, Captures, tuple[str, ...], int]]:
    if depth == len(parts) or not isinstance(node, h5py.Group):
        if not any("*" in part for part in parts[depth:]):
            yield node, captures, names, depth
    elif "*" not in parts[depth]:
        if _has(node, parts[depth]):
            _require_unshadowed(node, parts[depth])
            yield from _walk(_opened(node, parts[depth]), parts, depth + 1, captures, names)
    else:
        wanted = re.compile("(.*)".join(map(re.escape, parts[depth].split("*"))), re.DOTALL)
        for name in map(decoded, node):
            if match := wanted.fullmatch(name):
                child = _opened(node, name)
                yield from _walk(child, parts, depth + 1, captures + match.groups(), (*names, name))


def _require_unshadowed(group: h5py.Group, name: str) -> None:
    """A pattern matches stored names, and `find` may know better what one of them means."""
    is_column = conventions.is_frame(group) and name in conventions.frame_columns(group)
    if (is_column and name != "values") or _has(group, netcdf.VARIABLE_PREFIX + name):
        raise UnsupportedError(
            f'"{name}" names both a column and bookkeeping. Name it without a `*`, as in '
            f'"{path_of(group)}/{name}"'
        )


def _is_match(node: h5py.HLObject, field: list[str], attribute: str) -> bool:
    if attribute:
        return not field and attribute in node.attrs
    return isinstance(node, h5py.Dataset) and (not field or _has_field(node, field))


def _has(group: h5py.Group, name: str) -> bool:
    return group.id.links.exists(encoded(name))


def _opened(group: h5py.Group, name: str) -> h5py.HLObject:
    try:
        return group[encoded(name)]
    except HDF5_ERRORS as error:
        link = group.get(name, getlink=True)
        path = normalized(f"{path_of(group)}/{name}")
        if isinstance(link, h5py.HardLink):
            raise NoSuchColumnError(f'"{path}" is damaged ({error}).') from None
        where = f" in {link.filename}" if isinstance(link, h5py.ExternalLink) else ""
        raise NoSuchColumnError(
            f'"{path}" is a link to "{link.path}"{where}, which cannot be opened ({error}).'
        ) from None


def _field(dataset: h5py.Dataset, path: str, parts: list[str]) -> tuple[str, ...]:
    if not parts:
        return ()
    fields = numpy_type(dataset).base.names
    if "/".join(parts) in (fields or ()):
        return ("/".join(parts),)
    if _has_field(dataset, parts):
        return tuple(parts)
    if fields:
        has = f"Its fields are: {', '.join(fields)}"
    else:
        has = "It has no fields."
    raise NoSuchColumnError(f'"{path}" has no field "{"/".join(parts)}". {has}')


def _has_field(dataset: h5py.Dataset, parts: list[str]) -> bool:
    dtype = numpy_type(dataset)
    for part in parts:
        if part not in (dtype.base.names or ()):
            return False
        dtype = dtype.base[part]
    return True


def _missing(file: h5py.File, name: str) -> NoSuchColumnError:
    known = [found for found, _ in itertools.islice(datasets_in(file), 2000)]
    close = difflib.get_close_matches(name, known, n=1)
    guess = f' Did you mean "{close[0]}"?' if close else ""
    return NoSuchColumnError(f'no dataset "{name}".{guess} {contents(file)}')


def _summary(dataset: h5py.Dataset) -> str:
    try:
        return f"{dataset.shape} {type_in_words(dataset.dtype)}"
    except (TypeError, ValueError):
        return f"{dataset.shape}"


def type_in_words(dtype: np.dtype) -> str:
    if h5py.check_string_dtype(dtype):
        return "string"
    inner = h5py.check_vlen_dtype(dtype)
    if inner is None:
        return str(dtype)
    return f"variable-length {inner}"

"""Layouts and types that a reader of raw bytes gets wrong unless it takes care."""

import ctypes
import os
import struct
import warnings
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hdf5_truth import assert_like_h5py, both_backends, opened_quietly, plain, ragged, write

import tfra
from tfra.native import library

VALUES = np.arange(30 * 7, dtype="i4").reshape(30, 7) % 100


def create(file, name, stored_type, values, creation=None):
    """Below h5py's `create_dataset`, as other libraries do it."""
    space = h5s.create_simple(values.shape)
    h5d.create(file.id, name.encode(), stored_type, space, dcpl=creation)
    file[name][...] = values


def creation_list(chunks=None):
    creation = h5p.create(h5p.DATASET_CREATE)
    if chunks:
        creation.set_chunk(chunks)
    return creation


def compact(file):
    creation = creation_list()
    creation.set_layout(h5d.COMPACT)
    create(file, "x", h5t.STD_I32LE, VALUES, creation)


def external(file):
    file.create_dataset("x", data=VALUES, external=f"{file.filename}.raw")


def virtual(file):
    write(f"{file.filename}.part", half=VALUES[:15])
    file["half"] = VALUES[15:]
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[::2] = h5py.VirtualSource(f"{os.path.basename(file.filename)}.part", "half", (15, 7))
    layout[1::2] = h5py.VirtualSource(".", "half", (15, 7))
    file.create_virtual_dataset("x", layout)


def twelve_bits(file, creation=None):
    stored = h5t.STD_I16LE.copy()
    stored.set_precision(12)
    stored.set_offset(2)
    create(file, "x", stored, VALUES - 50, creation)


def bfloat16(file):
    stored = h5t.IEEE_F32LE.copy()
    stored.set_fields(15, 7, 8, 0, 7)
    stored.set_size(2)
    create(file, "x", stored, VALUES.astype("f4"))


def nbit(file):
    creation = creation_list((8, 7))
    creation.set_filter(h5py.h5z.FILTER_NBIT)
    create(file, "x", h5t.STD_I32LE, VALUES, creation)


def raw_edges(file):
    creation = creation_list((8, 4))
    creation.set_shuffle()
    assert ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    create(file, "x", h5t.STD_I32LE, VALUES, creation)


def compressed_twice(file):
    creation = creation_list((8, 7))
    creation.set_deflate(1)
    creation.set_filter(hdf5plugin.ZSTD_ID)
    create(file, "x", h5t.STD_I32LE, VALUES, creation)


def with_options(**options):
    return lambda file: file.create_dataset("x", data=VALUES, **options)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (compact, "its storage is compact"),
        (external, "its storage is external"),
        (virtual, "its storage is virtual"),
        (twelve_bits, "another form than int16"),
        (bfloat16, "another form than float32"),
        (nbit, "the nbit filter"),
        (raw_edges, "edge chunks are stored without their filters"),
        (compressed_twice, "compressed twice"),
        (with_options(compression="szip"), "the szip filter"),
        (with_options(scaleoffset=0), "the scale-offset filter"),
        (with_options(**hdf5plugin.BZip2()), "the bzip2 filter"),
        (with_options(chunks=(4, 2), maxshape=(30, None)), "only a later axis is unlimited"),
    ],
)
def test_a_fallback_gives_its_reason_once_and_equals_h5py(tmp_path, make, reason):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver="latest") as file:
        make(file)
    with pytest.warns(UserWarning, match=f'Python backend.*"x" of .*a.h5: .*{reason}') as caught:
        tfra.HDF5Dataset(path, "x")
    assert len(caught) == 1
    with pytest.raises(ValueError, match=f'backend="native" cannot be used: .*{reason}'):
        tfra.HDF5Dataset(path, "x", backend="native")
    assert_like_h5py(path, "x", ["auto"], most=11)


def test_a_fallback_leaves_the_other_columns_to_the_op(tmp_path):
    path = write(tmp_path / "a.h5", x=VALUES, y={"data": np.arange(30), "scaleoffset": 0})
    before = library.load().functions.tfra_records_read()
    pairs = list(opened_quietly(path, ("x", "y")).shuffle(seed=0).as_numpy_iterator())
    assert library.load().functions.tfra_records_read() - before == 30
    assert sorted(y for _, y in pairs) == list(range(30))
    assert all(np.array_equal(x, VALUES[y]) for x, y in pairs)


def test_the_python_backend_never_selects_across_unwanted_chunks(tmp_path, monkeypatch):
    """HDF5 would visit each of them, and a long list of rows takes it quadratic time."""
    rows = {"data": np.arange(3000), "scaleoffset": 0}
    path = write(tmp_path / "a.h5", x=rows | {"chunks": (10,)}, y=rows | {"chunks": (3000,)})
    data, selections = opened_quietly(path, ("x", "y")), {"/x": [], "/y": []}
    read = h5py.Dataset.__getitem__

    def spy(dataset, selection):
        selections[dataset.name].append(np.arange(3000)[selection])
        return read(dataset, selection)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", spy)
    wanted = np.r_[0:1500:2, 1500:3000:50]
    assert plain(data[wanted]) == plain((wanted, wanted))
    assert max(np.diff(rows).max(initial=0) for rows in selections["/x"]) < 20
    assert max(map(len, selections["/y"])) <= 256


@pytest.mark.parametrize(("make", "side_file"), [(virtual, "a.h5.part"), (external, "a.h5.raw")])
def test_a_missing_side_file_is_not_read_as_zeros(tmp_path, make, side_file):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        make(file)
    data = opened_quietly(tmp_path / "a.h5", "x")
    (tmp_path / side_file).unlink()
    with pytest.raises(Exception, match=f"{side_file}: the file was changed, moved or deleted"):
        data[0]
    with pytest.raises(ValueError, match=f"{side_file}, which is missing"):
        opened_quietly(tmp_path / "a.h5", "x")


def write_every_storage(file):
    file["plain"], file["text"] = VALUES, [f"text {i}" for i in range(30)]
    file.create_dataset("chunked", data=VALUES, chunks=(4, 7))
    file.create_dataset("gzip", data=VALUES, chunks=(4, 3), compression="gzip")
    file.create_dataset("unwritten", (30, 7), "i4")
    return list(file)


@pytest.mark.parametrize("added_later", [False, True])
def test_user_blocks(tmp_path, added_later):
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=None if added_later else 512) as file:
        names = write_every_storage(file)
    path.write_bytes(b"M" * 512 + path.read_bytes()[0 if added_later else 512 :])
    assert_like_h5py(path, names, zeros=["unwritten"])


def test_links_lead_to_the_bytes_of_another_file(tmp_path):
    (tmp_path / "parts").mkdir()
    with h5py.File(tmp_path / "parts" / "b.h5", "w", userblock_size=1024) as file:
        names = write_every_storage(file)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["own"], file["soft"] = -VALUES, h5py.SoftLink("/own")
        file["far"] = h5py.ExternalLink("parts/b.h5", "/")
        file["both"] = h5py.SoftLink("/far/gzip")
    names = ["soft", "both", *(f"far/{name}" for name in names)]
    assert_like_h5py(tmp_path / "a.h5", names, zeros=["far/unwritten"])


def test_short_addresses(tmp_path):
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_sizes(4, 4)
    with h5py.File(h5py.h5f.create(bytes(tmp_path / "a.h5"), fcpl=creation)) as file:
        names = write_every_storage(file)
    assert_like_h5py(tmp_path / "a.h5", names, ["auto"], zeros=["unwritten"])


def test_each_chunk_skips_the_filters_in_its_mask(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", data=VALUES, chunks=(5, 7), shuffle=True, compression="gzip")
        shuffled = VALUES[10:15].view("u1").reshape(-1, 4).T.tobytes()
        x.id.write_direct_chunk((5, 0), zlib.compress(VALUES[5:10]), filter_mask=0b01)
        x.id.write_direct_chunk((10, 0), shuffled, filter_mask=0b10)
        x.id.write_direct_chunk((15, 0), VALUES[15:20].tobytes(), filter_mask=0b11)
    assert plain(tfra.HDF5Dataset(tmp_path / "a.h5", "x", backend="native")[:]) == plain(VALUES)


@pytest.mark.parametrize("codec", [1, 32000, hdf5plugin.BLOSC_ID, hdf5plugin.BLOSC2_ID])
def test_a_checksum_before_the_compressor_as_pytables_and_netcdf_put_it(tmp_path, codec):
    creation = creation_list((16, 7))
    creation.set_fletcher32()
    creation.set_shuffle()
    creation.set_filter(codec, h5py.h5z.FLAG_OPTIONAL, (4,) if codec == 1 else ())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        create(file, "x", h5t.STD_I64BE, VALUES, creation)
    assert_like_h5py(tmp_path / "a.h5", "x")


@pytest.mark.parametrize("axis", [0, 1])
def test_every_chunk_index_with_room_to_grow(tmp_path, axis):
    early = creation_list((4, 2))
    early.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        for name, options in {
            "implicit": {"chunks": (4, 2), "maxshape": (50, 20), "dcpl": early},
            "single": {"chunks": (30, 7), "compression": "gzip"},
            "fixed array": {"chunks": (4, 2), "maxshape": (50, 20)},
            "extensible array": {"chunks": (4, 2), "maxshape": (None, 20)},
            "b-tree": {"chunks": (4, 2), "maxshape": (None, None)},
        }.items():
            file.create_dataset(name, data=VALUES, **options)
        file.create_dataset("shrunk", data=np.tile(VALUES, (2, 2)), chunks=(4, 2)).resize((30, 7))
        names = list(file)
    assert_like_h5py(tmp_path / "a.h5", names, axis=axis)


def test_strings_of_every_padding(tmp_path):
    raw = np.array([b"ab    ", b"ab\0cd\0", b"abcdef", b"", b" a\0   ", b"      "], "S6")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for padding in (h5t.STR_NULLTERM, h5t.STR_NULLPAD, h5t.STR_SPACEPAD):
            stored = h5t.C_S1.copy()
            stored.set_size(6)
            stored.set_strpad(padding)
            dataset = h5d.create(file.id, b"%d" % padding, stored, h5s.create_simple(raw.shape))
            dataset.write(h5s.ALL, h5s.ALL, raw, mtype=stored)
    assert_like_h5py(tmp_path / "a.h5", ["0", "1", "2"])


def test_a_pytables_table(tmp_path):
    """Its booleans are bit fields, and one odd field does not keep the others from being read."""
    stored = h5t.create(h5t.COMPOUND, 27)
    text = h5t.C_S1.copy()
    text.set_size(2)
    members = [("ok", h5t.STD_B8LE), ("name", text), ("wide", h5t.NATIVE_LDOUBLE)]
    for offset, (name, member) in zip((0, 1, 3, 19), [*members, ("t", h5t.STD_I64LE)], strict=True):
        stored.insert(name.encode(), offset, member)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = np.array([(1, b"a", 0.5, 7), (0, b"b", 1.5, 8)], stored.dtype)
        create(file, "table", stored, rows)
    for backend in ("native", "python"):
        names = ("table/ok", "table/name", "table/t")
        data = tfra.HDF5Dataset(tmp_path / "a.h5", names, backend=backend)
        assert plain(data[:]) == plain((rows["ok"], rows["name"], rows["t"]))
    with pytest.raises(ValueError, match=r'column "table": field "wide": TensorFlow has no float'):
        tfra.HDF5Dataset(tmp_path / "a.h5", "table")


def test_arrays_of_compounds_and_records_without_values(tmp_path):
    nested = np.zeros(4, [("points", [("x", "f4"), ("y", "i2")], (3,)), ("id", "u1")])
    nested["points"]["y"] = np.arange(12).reshape(4, 3)
    hollow = {"shape": (4, 0), "dtype": "f4", "chunks": (2, 2), "maxshape": (4, None)}
    path = write(tmp_path / "a.h5", nested=nested, none=np.zeros((4, 0, 2)), hollow=hollow)
    assert_like_h5py(path, ["nested", "none", "hollow"], ["auto", "python"])


def test_unwritten_rows_are_the_declared_fill_value_or_refused(tmp_path):
    never = creation_list((4, 7))
    never.set_fill_value(np.array(5, "i4"))
    never.set_fill_time(h5d.FILL_TIME_NEVER)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (30, 7), ">f4", chunks=(4, 3), fillvalue=np.nan)[:8] = 1
        file.create_dataset("y", (30,), "i2", fillvalue=-1)
        file.create_dataset("text", (30,), h5py.string_dtype(), chunks=(4,))[5] = "five"
        file.create_dataset("named", (30,), "S4", chunks=(4,), fillvalue=b"n/a")[5] = b"five"
        h5d.create(file.id, b"never", h5t.STD_I32LE, h5s.create_simple((30, 7)), dcpl=never)
        file["whole"] = VALUES
    names = ["x", "y", "text", "named", "never"]
    assert_like_h5py(tmp_path / "a.h5", names, zeros=["text", "never"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tfra.HDF5Dataset(tmp_path / "a.h5", ("x", "y", "named", "whole"))
    for name, count in (("text", 26), ("never", 30)):
        with pytest.raises(ValueError, match=f'"{name}": {count} of its 30 records were never'):
            tfra.HDF5Dataset(tmp_path / "a.h5", name, decode=False)


def test_written_strings_beside_unwritten_ones_as_netcdf_leaves_them(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (9,), h5py.string_dtype(), chunks=(4,), fillvalue="?")[5] = "five"
    assert opened_quietly(tmp_path / "a.h5", "x")[4:6].numpy().tolist() == [b"?", b"five"]


def test_a_virtual_dataset_without_an_end(tmp_path):
    write(tmp_path / "part.h5", x={"data": VALUES, "maxshape": (None, 7)})
    source = h5py.VirtualSource("part.h5", "x", VALUES.shape, maxshape=(None, 7))
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype, maxshape=(None, 7))
    layout[: h5s.UNLIMITED] = source[: h5s.UNLIMITED]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert_like_h5py(tmp_path / "a.h5", "x", ["auto"])


def test_a_vast_dataset_that_is_nearly_all_unwritten(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2**40, 2), "i4", chunks=(16, 2))[2**39] = 3
    data = opened_quietly(tmp_path / "a.h5", "x", defaults={"x": 0})
    assert data[[2**39, 5]].numpy().tolist() == [[3, 3], [0, 0]]


@both_backends
def test_a_chunk_that_claims_more_than_4_gib_is_refused(tmp_path, backend):
    x = {"data": VALUES, "chunks": (12345, 7), "maxshape": (None, 7), "compression": "gzip"}
    path = write(tmp_path / "a.h5", x=x)
    honest, content = struct.pack("<3I", 12345, 7, 4), path.read_bytes()
    assert content.count(honest) == 1
    path.write_bytes(content.replace(honest, struct.pack("<3I", 2**30, 7, 4)))
    with pytest.raises((ValueError, OSError), match=r'a.h5: .*"x".*(4 ?Gi?B|damaged)'):
        tfra.HDF5Dataset(path, "x", backend=backend)


def test_types_that_tensorflow_lacks_are_refused_by_name(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["wide"] = np.zeros(3, np.longdouble)
        file["cells"] = np.array([file["wide"].ref], h5py.ref_dtype)
        file["pairs"] = ragged([[(1, 2)]], [("a", "i4"), ("b", "i4")])
        h5d.create(file.id, b"times", h5t.UNIX_D32LE, h5s.create_simple((3,)))
        unknown = creation_list((3,))
        unknown.set_filter(399, h5py.h5z.FLAG_OPTIONAL)
        h5d.create(file.id, b"odd", h5t.STD_I32LE, h5s.create_simple((3,)), dcpl=unknown)
        file["odd"].id.write_direct_chunk((0,), b"packed")
    for name, cause in {
        "wide": "TensorFlow has no float128",
        "cells": "references to other objects",
        "pairs": "variable-length arrays of",
        "times": "neither h5py nor TensorFlow",
        "times/field": "neither h5py nor TensorFlow",
        "odd": r"filter \(399\)",
    }.items():
        with pytest.raises(ValueError, match=f'a.h5: column "{name}": .*{cause}'):
            tfra.HDF5Dataset(tmp_path / "a.h5", name)

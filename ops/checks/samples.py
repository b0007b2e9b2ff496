"""Makes the files that the sanitizers read and the fuzzers start from: `samples.py FOLDER`.

codecs.txt         each codec's name and library, a line each
good/, damaged/    layouts, as the words that the op is given
shrinking/         layouts whose file is cut short while it is read
seeds/TARGET/      a fuzzer's first inputs
"""

import dataclasses
import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from tfra.common.stamps import FileStamp
from tfra.common.tiling import Tiling
from tfra.native.layout import CsvColumn, CsvFormat, Encoding, Layout
from tfra.native.library import codec_paths
from tfra.sources import offsets, tfrecord_index
from tfra.sources.hdf5 import query
from tfra.sources.hdf5.index import index_hdf5
from tfra.storage.files import DataFile, resolve

RECORDS = 48
DAMAGED_COPIES = 8
CODECS = {
    "plain": {},
    "gzip": {"compression": "gzip", "shuffle": True},
    "fletcher32": {"fletcher32": True},
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(nbytes=256),
    "blosc": hdf5plugin.Blosc(),
    "blosc2": hdf5plugin.Blosc2(),
    **{f"bitshuffle-{name}": hdf5plugin.Bitshuffle(cname=name) for name in ("none", "lz4", "zstd")},
}
CSV_ROWS = b'"a ""b""\nc", 1,-2,3.25,1e-7\r\n,+4,NA,inf,\n'
rng = np.random.default_rng(0)


def numbers(*shape: int) -> np.ndarray:
    return rng.integers(0, 4, shape)


def hdf5_layout(path: Path, names: list[str], **options: object) -> Layout:
    files = resolve(path)
    index = index_hdf5(files, query.Query(names, **options))
    return index.layout(files, range(len(index.columns)))


def codec_layouts(folder: Path) -> Iterator[tuple[str, Layout]]:
    for name, codec in CODECS.items():
        with h5py.File(path := folder / f"{name}.h5", "w") as file:
            images = numbers(RECORDS, 9, 20).astype(">f4")
            file.create_dataset("x", data=images, chunks=(5, 4, 20), **codec)
            file.create_dataset("y", (RECORDS,), "i8", chunks=(20,), fillvalue=9, **codec)[:20] = 1
            lone = file.create_dataset("lone", images.shape, "f4", chunks=(1, 9, 20), **codec)
            lone[:40] = images[:40]
        layout = hdf5_layout(path, ["x", "y", "lone"], defaults=[("lone", "<i8", 0)])
        yield name, layout
        if name in ("plain", "gzip", "blosc"):
            tiling = Tiling((5, 7), (2, 3), (3, 5))
            yield f"{name}-patches", dataclasses.replace(layout, tiling=tiling)
    # Enough bytes in a batch that helper threads decode them.
    with h5py.File(path := folder / "large.h5", "w") as file:
        options = {"chunks": (8, 8192), "maxshape": (None, None), "compression": "gzip"}
        file.create_dataset("x", data=numbers(RECORDS, 64), **options)
    yield "large", (layout := hdf5_layout(path, ["x"]))
    yield "large-patches", dataclasses.replace(layout, tiling=Tiling((8,), (7,), (9,)))


def kind_layouts(folder: Path) -> Iterator[tuple[str, Layout]]:
    text, tokens = h5py.string_dtype(), h5py.vlen_dtype(np.dtype(">i4"))
    blob = h5py.vlen_dtype(np.dtype("u1"))
    table = np.zeros(RECORDS, [("id", ">i2"), ("text", text), ("xy", "c8", (2,)), ("name", "S5")])
    table["text"], table["name"] = [b"t" * n for n in range(RECORDS)], b"abc"
    with h5py.File(path := folder / "kinds.h5", "w", userblock_size=512) as file:
        file["contiguous"] = numbers(RECORDS, 300)
        file["last"] = numbers(3, 5, RECORDS)
        file.create_dataset("table", data=table, chunks=(7,), compression="gzip")
        file.create_dataset("tokens", (RECORDS,), tokens)
        file.create_dataset("blobs", (RECORDS,), blob)
        for n in range(1, RECORDS):
            file["tokens"][n], file["blobs"][n] = numbers(n), numbers(20 * n)
            file[f"records/{n}"] = numbers(n % 5, 3)
    yield "contiguous", hdf5_layout(path, ["contiguous"])
    yield "last-axis", (layout := hdf5_layout(path, ["last"], axis=-1))
    turned = Tiling((2, None), (1, 1), (4, 1))
    yield "turned-patches", dataclasses.replace(layout, tiling=turned, is_transposed=True)
    yield "heap", hdf5_layout(path, ["table", "tokens", "blobs"], as_bytes=["blobs"])
    yield "matches", (layout := hdf5_layout(path, ["records/*"], variable_shape=True))
    columns = Tiling((None, 2), (1, 1), (1, 2))
    yield "varying-patches", dataclasses.replace(layout, tiling=columns)

    (path := folder / "a.tfrecord").write_bytes(b"".join(frame(bytes(9 * n)) for n in range(99)))
    files = resolve(path)
    index = tfrecord_index.index_tfrecords(files)
    yield "tfrecord", offsets.layout_of(files, index, Encoding.RAW_TEXT)


def text_layouts(folder: Path) -> Iterator[tuple[str, Layout]]:
    (path := folder / "a.csv").write_bytes(CSV_ROWS * (RECORDS // 2))
    files = resolve(path)
    types = ["string", "int32", "int64", "float32", "float64"]
    defaults = [b"none", None, bytes(8), None, bytes(8)]
    csv = CsvFormat(ord(","), True, b"NA", 5, 5, list(map(CsvColumn, types, range(5), defaults)))
    index = offsets.index_offsets("samples", files, row_starts, "CSV rows")
    yield "csv", offsets.layout_of(files, index, Encoding.LINE, csv)
    yield "lines", offsets.layout_of(files, index, Encoding.LINE)


def row_starts(file: DataFile, stamp: FileStamp) -> Iterator[Any]:
    """`CSV_ROWS` again and again, in which a quoted line break ends no row."""
    content = Path(file.path).read_bytes()
    rows = re.finditer(rb'(?:"[^"]*"|[^"\r\n])*(?:\r\n|\r|\n)', content)
    yield [0, *(row.end() for row in rows)]


def frame(record: bytes) -> bytes:
    parts = (struct.pack("<Q", len(record)), record)
    return b"".join(part + struct.pack("<I", tfrecord_index._masked_crc(part)) for part in parts)


def on_a_copy(layout: Layout, path: Path, changed_bytes: int) -> Layout:
    content = np.fromfile(layout.files[0][0].path, np.uint8)
    content[rng.integers(0, len(content), changed_bytes)] = rng.integers(0, 256, changed_bytes)
    content.tofile(path)
    return dataclasses.replace(layout, files=[(FileStamp.of(str(path)), path.name)])


def chunk_seeds(path: Path) -> Iterator[bytes]:
    """In the form that fuzz_filters.cc takes."""
    with h5py.File(path) as file:
        for dataset in file.values():
            creation = dataset.id.get_create_plist()
            size = np.prod(dataset.chunks) * dataset.dtype.itemsize
            seed = struct.pack("<HB", size, creation.get_nfilters())
            for number, _, values, _ in map(creation.get_filter, range(creation.get_nfilters())):
                seed += struct.pack(f"<HB{len(values)}I", number, len(values), *values)
            yield seed + dataset.id.read_direct_chunk((0,) * dataset.ndim)[1]


def heap_seeds(path: Path) -> Iterator[bytes]:
    content = path.read_bytes()
    for found in re.finditer(b"GCOL\1", content):
        size = struct.unpack_from("<Q", content, found.start() + 8)[0]
        yield struct.pack("<IQI", 1, 1, 1) + content[found.start() :][:size]


def main(folder: Path) -> None:
    def save(name: str, content: bytes) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    (files := folder / "files").mkdir(parents=True)
    os.environ["TFRA_CACHE_DIR"] = str(folder / "cache")
    save("codecs.txt", "".join(f"{name} {at}\n" for name, at in codec_paths().items()).encode())
    for name, layout in [*codec_layouts(files), *kind_layouts(files), *text_layouts(files)]:
        save(f"good/{name}", layout.words().tobytes())
        shrinking = on_a_copy(layout, files / f"{name}.shrinking", 0)
        save(f"shrinking/{name}", shrinking.words().tobytes())
        for n in range(DAMAGED_COPIES if "large" not in name else 1):
            damaged = on_a_copy(layout, files / f"{name}.{n}", 10 * (n + 1))
            save(f"damaged/{name}.{n}", damaged.words().tobytes())
    seeds = {
        "layout": [path.read_bytes() for path in (folder / "good").iterdir()],
        "filters": [seed for name in CODECS for seed in chunk_seeds(files / f"{name}.h5")],
        "heap": list(heap_seeds(files / "kinds.h5")),
        "tfrecord": [b"\1" + frame(b"") + frame(b"record")],
        "csv": [b",%c" % options + b'"a""\n",1.5\r\n,-2,NA\r' for options in range(10)],
        "numbers": [b" -12.75", b"+2147483647", b"1.00000661611557", b"0x1p-3", b"1e40", b"nan"],
    }
    for target, inputs in seeds.items():
        for n, content in enumerate(inputs):
            save(f"seeds/{target}/{n}", content)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

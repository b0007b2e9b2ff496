"""Tell a data file's format from its first bytes, whatever it is called."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from typing import BinaryIO, Literal, NamedTuple

import google_crc32c

from tfra.sources.hdf5.opening import what_else
from tfra.sources.parquet.listing import MAGIC, is_parquet_folder, parquet_files
from tfra.storage.files import DataFile
from tfra.storage.remote.files import RemoteFile

Format = Literal["HDF5", "TFRecord", "npy", "npz", "Parquet", "folder"]
Compression = Literal["GZIP", "ZLIB"]


class KnownFile(NamedTuple):
    path: str  # On this machine.
    name: str  # For messages: a downloaded file's URL.
    format: Format
    compression: Compression | None = None
    remote: RemoteFile | None = None

    @property
    def data(self) -> DataFile:
        return DataFile(self.path, self.name, remote=self.remote)

    def parquet_parts(self) -> list[DataFile]:
        """Itself, or the files in it if it is a folder."""
        if self.remote is None and is_parquet_folder(self.path):
            return parquet_files(self.path)
        return [self.data]


def identify(path: str, name: str, remote: RemoteFile | None = None) -> KnownFile:
    if remote is None and is_parquet_folder(path):
        return KnownFile(path, name, "Parquet")
    if os.path.isdir(path):
        return KnownFile(path, name, "folder")
    with DataFile(path, name, remote=remote).open() as file:
        return KnownFile(path, name, *_format_of(file, name), remote)


def _format_of(file: BinaryIO, name: str) -> tuple[Format, Compression | None]:
    head = file.read(16 << 10)
    if _starts_tfrecord(head):
        return "TFRecord", None
    if head.startswith(b"\x93NUMPY"):
        return "npy", None
    if head.startswith(MAGIC):
        return "Parquet", None
    if head.startswith(b"PK\x03\x04"):
        return "npz", None
    size = file.seek(0, os.SEEK_END)
    for offset in (0, *(2**n for n in range(9, size.bit_length()))):  # where a user block may end
        file.seek(offset)
        if file.read(8) == b"\x89HDF\r\n\x1a\n":
            return "HDF5", None
    window_bits: dict[Compression, int] = {"GZIP": zlib.MAX_WBITS | 16, "ZLIB": zlib.MAX_WBITS}
    for compression, bits in window_bits.items():
        with suppress(zlib.error):
            if _starts_tfrecord(zlib.decompressobj(bits).decompress(head, 12)):
                return "TFRecord", compression
    found = what_else(head) or _about_text(head, name) or f" It starts {head[:12]!r}."
    raise ValueError(f"{name}: not an HDF5, TFRecord, Parquet, .npy or .npz file.{found}")


def _about_text(head: bytes, name: str) -> str:
    if b"\0" in head or b"\n" not in head:
        return ""
    header = head.partition(b"\n")[0]
    delimiter = max(",;\t|", key=lambda mark: header.count(mark.encode()))
    stock = f"tf.data.TextLineDataset({name!r})"
    if delimiter.encode() in header and name.lower().endswith((".csv", ".tsv")):
        options = f"32, field_delim={delimiter!r}, num_epochs=1"
        stock = f"tf.data.experimental.make_csv_dataset({name!r}, {options})"
    return f" It is text, which tfra reads like this: tfra.from_dataset({stock})"


def _starts_tfrecord(head: bytes) -> bool:
    """A TFRecord file is empty, or starts with a length and that length's masked CRC."""
    crc = google_crc32c.value(head[:8])
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return not head or head[8:12] == masked.to_bytes(4, "little")

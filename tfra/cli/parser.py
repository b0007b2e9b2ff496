"""The command line's arguments and help."""

from __future__ import annotations

import argparse

import tfra


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfra", description="Inspect, convert and check data files for random access."
    )
    parser.add_argument("--version", action="version", version=f"tfra {tfra.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    info = add_command("info", "Show a file's columns, how fast they shuffle, and how to open it.")
    info.add_argument("files", nargs="+", metavar="FILE", help="a path, glob or URL")
    info.add_argument("--json", action="store_true", help="print a JSON list, one item a file")

    convert = add_command("convert", "Write data to one HDF5 file, laid out for random access.")
    convert.add_argument(
        "sources",
        nargs="+",
        metavar="SRC",
        help="HDF5, TFRecord, Parquet, .npy or .npz files, or a folder of Parquet files or classes",
    )
    convert.add_argument("output", metavar="OUT.h5")
    convert.add_argument(
        "--compression",
        choices=["auto", "none", "gzip", "zstd", "lz4"],
        default="auto",
        help="auto, the default, is gzip for HDF5 datasets that were compressed, and else none",
    )
    convert.add_argument("--force", action="store_true", help="replace OUT.h5 if it exists")

    verify = add_command("verify", "Read every record, list the bad ones and print the rate.")
    verify.add_argument("files", nargs="+", metavar="FILE", help="a path, glob or URL")

    stage = add_command("stage", "Copy files to the local cache, laid out for random access.")
    stage.add_argument("files", nargs="+", metavar="FILE", help="those of one dataset, in order")
    stage.add_argument("--columns", nargs="+", metavar="NAME", help="default: as `info` prints")

    for command in (info, convert, verify, stage):
        command.add_argument(
            "--axis", type=int, metavar="N", help="HDF5's record axis (default: 0, or as fits)"
        )

    cache = add_command("cache", "Show the cache of indexes, copies and staged records.")
    cache.add_argument("--clear", action="store_true", help="remove all that is not in use")
    return parser

"""Run a command on each file that its arguments name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfra.cli.printing import EXPECTED_ERRORS, print_error
from tfra.sources.parquet.listing import is_parquet_folder
from tfra.storage.files import DataFile, resolve
from tfra.storage.remote.urls import name_of
from tfra.storing.formats import KnownFile, identify


def files_named(argument: str, by_range: bool = False) -> list[DataFile]:
    """A folder of Parquet files counts as one."""
    if is_parquet_folder(argument):
        return [DataFile(argument, name_of(argument))]
    return resolve(argument, by_range)


def for_each_file(
    arguments: Sequence[str], handle: Callable[[KnownFile], bool], by_range: bool = False
) -> int:
    """The exit code: 1 if `handle` returned False or raised. One bad file stops no other."""
    all_good = True
    for argument in arguments:
        try:
            files = files_named(argument, by_range)
        except EXPECTED_ERRORS as error:
            print_error(error)
            files = []
            all_good = False
        for file in files:
            try:
                all_good &= handle(identify(file.path, file.name, file.remote))
            except BrokenPipeError:
                raise
            except EXPECTED_ERRORS as error:
                print_error(error)
                all_good = False
    return 0 if all_good else 1

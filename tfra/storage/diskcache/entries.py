"""The cache's folder, and the entries in it.

An entry is the folder `<kind>/<ab>/<key>-<version>`. The key says what was asked for, and the
version which state of the source it was made from, so a new version never disturbs the readers of
an old one. The folder holds `data`, and `about.json`, which is written last and marks it as whole.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import platformdirs

from tfra.common.types import Json
from tfra.storage.diskcache.leases import Lease, claim

Kind = Literal["index", "unpacked", "download", "staged", "cached"]


def cache_root() -> Path:
    chosen = os.environ.get("TFRA_CACHE_DIR") or platformdirs.user_cache_dir("tfra")
    return Path(chosen).expanduser().absolute()


def digest(value: Json) -> str:
    """A file name that stands for any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Entry:
    root: Path
    kind: Kind
    key: str
    version: str

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.key[:2]}/{self.key}-{self.version}"

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def data(self) -> Path:
        return self.folder / "data"

    def lease(self) -> Lease:
        """Hold the entry, whether or not it exists yet, and note that it was used just now."""
        lease = Lease(self.root, self.name)
        with suppress(OSError):
            os.utime(self.folder)  # The folder, since readers watch the times of `data`.
        return lease

    def is_whole(self) -> bool:
        try:
            return self._about().get("data") == self._size_and_time()
        except OSError:
            return False

    def origin(self) -> str:
        """The file or URL that the entry was made from."""
        return str(self._about().get("origin", "(unfinished)"))

    def reserved_bytes(self) -> int:
        """What a store will grow to."""
        return int(self._about().get("reserved", 0))

    def describe(self, **about: Json) -> None:
        (self.folder / "about.json").write_text(json.dumps(about))

    @contextmanager
    def filling(self, origin: str) -> Iterator[Path]:
        """Yield the path to write. The entry is whole only if the block ends without an error."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data.unlink(missing_ok=True)
        try:
            yield self.data
            with self.data.open("rb") as written:
                os.fsync(written.fileno())
            self.describe(origin=origin, data=self._size_and_time())
        except BaseException:
            self.data.unlink(missing_ok=True)
            raise

    def in_use(self) -> bool:
        with claim(self.root, self.name) as unused:
            return not unused

    def remove(self) -> bool:
        """Remove the entry unless it is in use, and say whether it is gone."""
        with claim(self.root, self.name) as unused:
            if unused:
                shutil.rmtree(self.folder, ignore_errors=True)
            return unused and not self.folder.exists()

    def remove_other_versions(self) -> None:
        for other in versions(self.root, self.kind, self.key):
            if other != self:
                other.remove()

    def _size_and_time(self) -> list[int]:
        status = self.data.stat()
        return [status.st_size, status.st_mtime_ns]

    def _about(self) -> dict[str, Json]:
        try:
            return dict(json.loads((self.folder / "about.json").read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}


def versions(root: Path, kind: Kind, key: str) -> list[Entry]:
    try:
        names = os.listdir(root / kind / key[:2])
    except OSError:
        return []
    return [Entry(root, kind, key, name[-32:]) for name in names if name[:-32] == f"{key}-"]


def all_entries(root: Path) -> Iterator[Entry]:
    """Only what has an entry's exact form, since TFRA_CACHE_DIR may hold a user's files too."""
    hex_digit = "[0-9a-f]"
    for kind in get_args(Kind):
        for folder in root.glob(f"{kind}/{hex_digit * 2}/{hex_digit * 32}-{hex_digit * 32}"):
            yield Entry(root, kind, *folder.name.split("-"))

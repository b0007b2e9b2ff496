"""Mosaic Streaming, on records of the same shape and order as `benchmarks.remote` serves."""

from __future__ import annotations

import json
import os
import sys
import urllib.request
from typing import Any

import numpy as np
from streaming import MDSWriter, StreamingDataset
from streaming.base.storage import download
from torch.utils.data import DataLoader

from benchmarks import remote, system

_SHARD_BYTES = 4 << 20  # so that the cache holds over a hundred
_MIXED_RECORDS = 50_000  # as many as tfra's default window has


class _WebDownloader(download.CloudDownloader):
    """It has none for plain HTTP."""

    @staticmethod
    def _client_identifier() -> str:
        return "http"

    def clean_up(self) -> None:
        pass

    def _download_file_impl(self, remote: str, local: str, timeout: float) -> None:
        urllib.request.urlretrieve(remote, f"{local}.partial")
        os.rename(f"{local}.partial", local)


def _labels(samples: list[dict[str, Any]]) -> np.ndarray:
    return np.array([each["y"] for each in samples])


def main(url: str) -> None:
    download.DOWNLOADER_MAPPINGS["http"] = _WebDownloader
    shards, cache = remote.FOLDER / "site" / "mds", remote.FOLDER / "mosaic-cache"
    if not shards.exists():
        x = np.random.default_rng(0).random(remote.RECORD, np.float32)
        columns = {"x": "ndarray:float32:25,25", "y": "int"}
        with MDSWriter(out=str(shards), columns=columns, size_limit=_SHARD_BYTES) as writer:
            for y in range(remote.RECORDS):
                writer.write({"x": x, "y": y})
    system.preload(shards.iterdir())

    def labels() -> DataLoader:
        data = StreamingDataset(
            remote=f"{url}/mds",
            local=str(cache),
            shuffle=True,
            batch_size=remote.BATCH,
            cache_limit=int(remote.CAP_GB * 1e9),
            num_canonical_nodes=16,
            shuffle_block_size=_MIXED_RECORDS // 16,
        )
        return DataLoader(
            data,
            remote.BATCH,
            num_workers=system.CORES,
            collate_fn=_labels,
            persistent_workers=True,
        )

    print(json.dumps(remote.measured(labels, cache, remote.RECORDS)))


if __name__ == "__main__":
    main(sys.argv[1])

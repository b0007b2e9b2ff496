"""annbatch at its best: from its own format, through zarrs, and shuffling by blocks of 32 cells."""

from __future__ import annotations

import sys
from pathlib import Path

import anndata
import zarr
from annbatch import Loader, write_sharded

from benchmarks.turns import rate


def main(cells: Path) -> None:
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    if not (path := cells.with_suffix(".zarr")).exists():
        write_sharded(zarr.open_group(path, mode="w"), anndata.read_h5ad(cells))
    loader = Loader(batch_size=256, chunk_size=32, preload_nchunks=256, shuffle=True)
    loader.add_dataset(anndata.io.sparse_dataset(zarr.open_group(path, mode="r")["X"]))
    print(max(rate((None, batch["X"].toarray()) for batch in loader) for _ in range(2)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

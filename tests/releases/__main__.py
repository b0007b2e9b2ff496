"""Pins the installed tfra: `python -m releases data/release-X`, in tests/. Run once a release."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from support import listed

import tfra
from releases import programs, programs_0_2, programs_0_3, programs_0_4


def save(name, value):
    lines = [f"{json.dumps(key)}: {json.dumps(each, default=repr)}" for key, each in value.items()]
    (target / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


target = Path(sys.argv[1]).resolve()
(target / "written").mkdir(parents=True)
for kind, found in programs.signatures().items():
    save(f"{kind}.json", found)
for compression in programs.COMPRESSIONS:
    path = target / "written" / f"{compression or 'plain'}.h5"
    tfra.write(path, programs.written_records(), compression=compression)
tfra.cache(target / "written" / "cached.h5", programs.written_records, version=1)

with tempfile.TemporaryDirectory(prefix="pinned-") as scratch:
    os.chdir(scratch)
    os.environ["TFRA_CACHE_DIR"] = "cache"
    programs.write_indexed_files(Path())
    save("indexed.json", {name: listed(make()) for name, make in programs.INDEXED.items()})
    shutil.copytree(scratch, target / "indexed", ignore=shutil.ignore_patterns("lock", "leases"))

    os.chdir(stored := tempfile.mkdtemp(dir=scratch))
    programs_0_2.write_stored_files(Path())
    programs_0_4.write_table("staged.parquet")
    makers = programs_0_2.STORED | programs_0_4.STORED
    with programs_0_2.timeless_files():
        save("stored.json", {name: listed(make()) for name, make in makers.items()})
    shutil.copytree(stored, target / "stored", ignore=shutil.ignore_patterns("*lock", "leases"))

    os.chdir(tempfile.mkdtemp(dir=scratch))
    orders = programs.orders() | programs_0_2.orders() | programs_0_3.orders()
    save("orders.json", orders | programs_0_4.orders())

    programs.write_training_files(Path())
    programs_0_2.write_training_files(Path())
    outcomes = {}
    pipelines = programs.TRAINED_ON | programs_0_2.TRAINED_ON | programs_0_2.CORRECTED
    pipelines |= programs_0_3.TRAINED_ON | programs_0_3.CORRECTED | programs_0_4.TRAINED_ON
    for name, make in pipelines.items():
        with contextlib.suppress(programs.CrashError):
            programs.train(make, name, crash=True)
        shutil.copytree(name, target / "backups" / name.replace(" ", "-"))
        outcomes[name] = programs.train(make, name)
    save("resumed.json", outcomes)

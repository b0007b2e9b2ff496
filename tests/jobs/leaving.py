"""Workers that end at different times."""

import atexit
import time
from pathlib import Path

from jobs.models import WORKER, make_strategy


def one_is_late(folder, late):
    """Each notes when its work is done, and when it exits."""
    atexit.register(lambda: Path(folder, f"exit-{WORKER}").write_text(str(time.time())))
    make_strategy()
    time.sleep(3 * (late == WORKER))
    return time.time()


def one_fails():
    make_strategy()
    if WORKER == 1:
        raise ValueError("This worker fails.")
    time.sleep(600)

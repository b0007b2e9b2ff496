"""One plain reader a format. None of them knows a plan. Start at `reader.py`."""

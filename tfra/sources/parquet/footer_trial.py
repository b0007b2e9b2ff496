"""Run as a script: reads pickled footers from its input, and prints a line after trying each.

pyarrow ends the process, with no exception, if it is asked about a column whose entry in the footer
is damaged. So another process asks first.
"""

import pickle
import sys

if __name__ == "__main__":
    for footer in pickle.load(sys.stdin.buffer):
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                if (known := chunk.statistics) and known.has_min_max:
                    _ = known.min_raw, known.max_raw
        print("sound", flush=True)

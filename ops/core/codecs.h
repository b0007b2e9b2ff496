// One function a compression format. Each fills `out` exactly or throws Damaged, on any thread.
#pragma once

#include <vector>

#include "basics.h"

namespace tfra {

// The numbers that an HDF5 file stores with a filter.
using FilterValues = std::vector<uint32_t>;

void decode_gzip(View in, const FilterValues& values, Room out);
void decode_lzf(View in, const FilterValues& values, Room out);
void decode_zstd(View in, const FilterValues& values, Room out);
void decode_lz4(View in, const FilterValues& values, Room out);
void decode_bitshuffle(View in, const FilterValues& values, Room out);
void decode_blosc(View in, const FilterValues& values, Room out);
void decode_blosc2(View in, const FilterValues& values, Room out);

}  // namespace tfra

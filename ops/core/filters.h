// Undoes an HDF5 filter pipeline.
#pragma once

#include <vector>

#include "codecs.h"

namespace tfra {

struct Filter {
  int64_t id;
  FilterValues values;
};

// Turns a stored chunk, which may lie in a mapped file, into exactly the bytes of `out`. Bit i of
// `skipped` says that filter i was not applied. At most one filter may be a compressor, which
// makes every size known beforehand.
void decode_chunk(View stored, const std::vector<Filter>& filters, uint32_t skipped, Room out);

}  // namespace tfra

// Makes the rows of a sparse matrix dense.
#pragma once

#include <string_view>

#include "basics.h"

namespace tfra {

// Rows, one after another: each has `lengths` of the `values`, and the `columns` of those.
struct SparseRows {
  View values;
  Integers lengths, columns;
  uint64_t width;
  std::string_view title;  // for errors, as are the rows' numbers
  Integers numbers;
};

struct NumberType {
  size_t bytes;
  bool is_float;
};

// `dense` has room for `width` numbers a row. Values in one place are added up, as in SciPy.
void densify(const SparseRows& rows, NumberType type, uint8_t* dense);

}  // namespace tfra

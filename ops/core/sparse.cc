#include "sparse.h"

namespace tfra {
namespace {

// Row by row, so that each is still in the processor's cache when its values arrive.
template <class Number>
void densify_as(const SparseRows& rows, uint8_t* dense) {
  const auto* values = reinterpret_cast<const Number*>(rows.values.data);
  const int64_t* columns = rows.columns.data;
  const uint64_t width = rows.width;
  require(rows.values.size == rows.columns.size * sizeof(Number), "a sparse row lacks values");
  require(rows.numbers.size == rows.lengths.size, "a sparse row lacks its number");
  auto* row = reinterpret_cast<Number*>(dense);
  for (uint64_t n = 0, at = 0; n < rows.lengths.size; ++n, row += width) {
    const uint64_t end = plus(at, rows.lengths.data[n]);
    require(end <= rows.columns.size, "a sparse row lacks values");
    if (width) std::memset(row, 0, width * sizeof(Number));
    for (; at < end; ++at) {
      const uint64_t column = columns[at];
      if (column >= width) {
        throw Damaged(std::string(rows.title) + " is damaged: record " +
                      std::to_string(rows.numbers.data[n]) + " has a value at place " +
                      std::to_string(columns[at]) + " of " + std::to_string(width));
      }
      row[column] += values[at];
    }
  }
}

}  // namespace

void densify(const SparseRows& rows, NumberType type, uint8_t* dense) {
  if (type.is_float && type.bytes == 4) return densify_as<float>(rows, dense);
  if (type.is_float && type.bytes == 8) return densify_as<double>(rows, dense);
  // Unsigned sums have the same bits as signed ones.
  if (!type.is_float && type.bytes == 1) return densify_as<uint8_t>(rows, dense);
  if (!type.is_float && type.bytes == 2) return densify_as<uint16_t>(rows, dense);
  if (!type.is_float && type.bytes == 4) return densify_as<uint32_t>(rows, dense);
  if (!type.is_float && type.bytes == 8) return densify_as<uint64_t>(rows, dense);
  throw std::invalid_argument("no sparse matrix has numbers of this type");
}

}  // namespace tfra

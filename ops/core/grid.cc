#include "grid.h"

#include <algorithm>

namespace tfra {

Grid::Grid(std::vector<uint64_t> shape, std::vector<uint64_t> chunk, size_t axis,
           uint64_t item_bytes, uint64_t field_offset, uint64_t field_bytes)
    : shape_(std::move(shape)),
      chunk_(std::move(chunk)),
      axis_(axis),
      item_bytes_(item_bytes),
      field_offset_(field_offset),
      field_bytes_(field_bytes),
      chunk_bytes_(item_bytes),
      record_bytes_(field_bytes) {
  require(shape_.size() == chunk_.size() && shape_.size() <= kMaxRank && axis < shape_.size() &&
              (chunk_[axis] || axis == 0) && field_bytes &&
              plus(field_offset, field_bytes) <= item_bytes,
          "the layout's shapes do not fit together");
  for (size_t d = shape_.size(); d-- > 0;) {
    if (d == axis) {
      row_stride_ = chunk_bytes_;
    } else {
      require(chunk_[d], "the layout has an empty chunk");
      cells_ = times(cells_, chunks_along(d));
      record_bytes_ = times(record_bytes_, shape_[d]);
    }
    chunk_bytes_ = times(chunk_bytes_, chunk_[d]);
  }
  simple_ = cells_ == 1 && box(0).rank == 0;
}

Box Grid::box(uint64_t cell) const {
  Box box;
  box.run = box.span = field_bytes_;
  uint64_t from_stride = item_bytes_, to_stride = field_bytes_;
  for (size_t d = shape_.size(); d-- > 0; from_stride *= chunk_[d]) {
    if (d == axis_) continue;
    const uint64_t first = cell % chunks_along(d) * chunk_[d];
    const uint64_t count = std::min(chunk_[d], shape_[d] - first);
    cell /= chunks_along(d);
    box.to += first * to_stride;
    box.span += (count - 1) * from_stride;
    if (box.rank == 0 && from_stride == box.run && to_stride == box.run) {
      box.run *= count;
    } else if (count > 1) {
      box.loops[box.rank++] = {count, from_stride, to_stride};
    }
    to_stride *= shape_[d];
  }
  return box;
}

}  // namespace tfra

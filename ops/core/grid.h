// The geometry of a chunked array: which bytes of which chunk go where in a record.
#pragma once

#include <vector>

#include "basics.h"

namespace tfra {

constexpr size_t kMaxRank = 33;  // HDF5's 32, and the axis that a `*` record gains

// A strided copy from a chunk to a record.
struct Box {
  struct Loop {
    uint64_t count, from_stride, to_stride;
  };
  uint64_t to = 0;    // offset in the record
  uint64_t run = 0;   // bytes that are consecutive on both sides
  uint64_t span = 0;  // from the first byte read to the last
  size_t rank = 0;
  Loop loops[kMaxRank];  // innermost first

  // Calls visit(from, to) with the offsets of each run.
  template <class Visit>
  void each_run(Visit&& visit) const {
    if (rank == 0) return visit(0, to);
    rank == 1 ? each_in_row(0, to, visit) : each_run(rank, 0, to, visit);
  }

  // Calls use(run). A size that is known when compiling makes each small copy one instruction.
  template <class Use>
  void with_run(Use&& use) const {
    switch (run) {
      case 1:
        return use(std::integral_constant<size_t, 1>());
      case 2:
        return use(std::integral_constant<size_t, 2>());
      case 4:
        return use(std::integral_constant<size_t, 4>());
      case 8:
        return use(std::integral_constant<size_t, 8>());
      case 16:
        return use(std::integral_constant<size_t, 16>());
      default:
        return use(run);
    }
  }

 private:
  template <class Visit>
  void each_in_row(uint64_t from, uint64_t at, Visit& visit) const {
    const auto [count, from_stride, to_stride] = loops[0];
    for (uint64_t i = 0; i < count; ++i) visit(from + i * from_stride, at + i * to_stride);
  }

  template <class Visit>
  void each_run(size_t depth, uint64_t from, uint64_t at, Visit& visit) const {
    const Loop& loop = loops[depth - 1];
    for (uint64_t i = 0; i < loop.count; ++i, from += loop.from_stride, at += loop.to_stride) {
      depth == 2 ? each_in_row(from, at, visit) : each_run(depth - 1, from, at, visit);
    }
  }
};

// A band is the chunks that hold the same records; each chunk of a band is a cell.
class Grid {
 public:
  // `shape[axis]` is ignored. `chunk[axis]` is 0 for one chunk that holds every record. Of each
  // item, which is `item_bytes` long, `field_bytes` at `field_offset` are wanted.
  Grid(std::vector<uint64_t> shape, std::vector<uint64_t> chunk, size_t axis, uint64_t item_bytes,
       uint64_t field_offset, uint64_t field_bytes);

  const std::vector<uint64_t>& shape() const { return shape_; }
  const std::vector<uint64_t>& chunk() const { return chunk_; }
  size_t axis() const { return axis_; }
  uint64_t item_bytes() const { return item_bytes_; }
  uint64_t cells() const { return cells_; }
  uint64_t chunk_bytes() const { return chunk_bytes_; }
  uint64_t record_bytes() const { return record_bytes_; }
  uint64_t field_bytes() const { return field_bytes_; }

  // Whether each record is one run of bytes.
  bool is_simple() const { return simple_; }

  bool is_packed_vector() const { return shape_.size() == 1 && item_bytes_ == field_bytes_; }

  uint64_t rows_left_in_band(uint64_t row) const {
    return chunk_[axis_] ? chunk_[axis_] - row % chunk_[axis_] : INT64_MAX;
  }

  bool shares_chunks() const { return chunk_[axis_] != 1; }  // between records

  uint64_t band(uint64_t row) const { return chunk_[axis_] ? row / chunk_[axis_] : 0; }

  // Where a row's box starts in each chunk of its band.
  uint64_t start(uint64_t row) const {
    const uint64_t within = chunk_[axis_] ? row % chunk_[axis_] : row;
    return plus(times(within, row_stride_), field_offset_);
  }

  Box box(uint64_t cell) const;

  uint64_t chunks_along(size_t axis) const {
    return (shape_[axis] + chunk_[axis] - 1) / chunk_[axis];
  }

 private:
  std::vector<uint64_t> shape_, chunk_;
  size_t axis_;
  uint64_t item_bytes_, field_offset_, field_bytes_;
  uint64_t cells_ = 1, chunk_bytes_, record_bytes_, row_stride_ = 0;
  bool simple_;
};

}  // namespace tfra

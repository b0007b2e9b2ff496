// One column of a batch of patches: copies each from just the chunks or bytes that it touches.
#pragma once

#include "values.h"

namespace tfra {

class Patches {
 public:
  // `numbers` count as `Tiling` says.
  Patches(Layout& layout, uint64_t first_cache_owner, FilesInUse& files, const Column& column,
          Integers numbers);

  // Asks the disk for the bytes that they need, without waiting for them.
  void read_ahead();
  void write(Outputs& outputs);

 private:
  // Of a record, with what a patch takes of it.
  struct Axis {
    uint64_t extent, chunk;
    uint64_t stride;       // in bytes, within a chunk
    uint64_t cell_stride;  // in chunks, within a band
    uint64_t first = 0, count = 0;
  };
  struct Patch {
    const Segment* segment;
    uint64_t row;  // in the segment
    std::vector<Axis> axes = {};
    uint64_t offset = 0, bytes = 0;  // in the output
  };
  // What one patch wants of one chunk.
  struct Piece {
    const Patch* patch;
    uint64_t cell;
    View stored = {};  // no data if it was never written
    uint32_t skipped_filters = 0;
    Cache::Key key = {};
    Cache::Value decoded = nullptr;

    const Format& format() const { return *patch->segment->format; }
    bool is_encoded() const { return stored.data && !format().filters.empty(); }
    bool must_decode() const { return is_encoded() && !decoded; }
    // Also gives the offset in the chunk at which the box starts.
    std::pair<Box, uint64_t> box() const;
    void copy(View chunk, uint8_t* output) const;
  };

  std::vector<Axis> axes_of(const Format& format) const;
  void place(Patch& patch, uint64_t number) const;
  void add_pieces(const Patch& patch, size_t depth, uint64_t cell);
  void locate(Piece& piece);
  uint8_t* allocate(Outputs& outputs) const;
  void copy_all(uint8_t* output);
  template <class Visit>
  void each_stored_range(Visit&& visit) const;
  template <class Step>
  void blaming(const Patch& patch, Step&& step) const;

  Layout& layout_;
  uint64_t first_cache_owner_;
  FilesInUse& files_;
  const Column& column_;
  View tables_;
  uint64_t bytes_ = 0;
  std::vector<Patch> patches_;
  std::vector<Piece> pieces_;
};

}  // namespace tfra

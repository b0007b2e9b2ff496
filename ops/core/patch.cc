#include "patch.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "guard.h"
#include "parallel.h"

namespace tfra {

template <class Step>
void Patches::blaming(const Patch& patch, Step&& step) const {
  try {
    step();
  } catch (const Damaged& damage) {
    const std::string column = column_.name.empty() ? "" : "column \"" + column_.name + "\", ";
    throw DamagedRecord(layout_.files[patch.segment->file].stamp.name + ": " + column + "record " +
                        std::to_string(patch.segment->first_in_file + patch.row) + ": " +
                        damage.what());
  }
}

Patches::Patches(Layout& layout, uint64_t first_cache_owner, FilesInUse& files,
                 const Column& column, Integers numbers)
    : layout_(layout), first_cache_owner_(first_cache_owner), files_(files), column_(column) {
  const uint64_t table_bytes = layout.table_words * sizeof(int64_t);
  tables_ = layout.table_file
                ? files.bytes(*layout.table_file).part(layout.table_offset, table_bytes)
                : View{reinterpret_cast<const uint8_t*>(layout.inline_tables.data()), table_bytes};
  patches_.reserve(numbers.size);  // Pieces point into it.
  for (size_t i = 0; i < numbers.size; ++i) {
    const int64_t record = layout.tiling.record_of(numbers.data[i]);
    const Segment& segment = column.segment_of(record);
    Patch& patch = patches_.emplace_back(Patch{&segment, uint64_t(record - segment.first)});
    blaming(patch, [&] {
      place(patch, numbers.data[i]);
      patch.offset = std::exchange(bytes_, plus(bytes_, patch.bytes));
      if (patch.bytes) add_pieces(patch, 0, 0);
    });
  }
  std::vector<Cache::Key> keys;
  for (const Piece& piece : pieces_) {
    if (piece.is_encoded()) keys.push_back(piece.key);
  }
  auto cached = Cache::instance().find(keys);
  auto next = cached.begin();
  for (Piece& piece : pieces_) {
    if (piece.is_encoded()) piece.decoded = std::move(*next++);
  }
}

// Those of the grid, but for the one that counts records; then those of an array type.
std::vector<Patches::Axis> Patches::axes_of(const Format& format) const {
  const Grid& grid = format.grid;
  const size_t outer = grid.shape().size() - 1;
  require(outer <= format.record.size(), "the layout's shapes do not fit together");
  std::vector<Axis> axes(format.record.size());
  uint64_t stride = format.value_bytes, cell_stride = 1;
  for (size_t d = axes.size(); d-- > outer;) {
    const uint64_t extent = format.record[d];
    axes[d] = {extent, std::max<uint64_t>(extent, 1), stride, 0};
    stride = times(stride, extent);
  }
  stride = grid.item_bytes();
  for (size_t d = outer + 1; d-- > 0; stride *= grid.chunk()[d]) {
    if (d == grid.axis()) continue;
    axes[d - (d > grid.axis())] = {grid.shape()[d], grid.chunk()[d], stride, cell_stride};
    cell_stride *= grid.chunks_along(d);
  }
  if (layout_.tiling.is_transposed) std::reverse(axes.begin(), axes.begin() + outer);
  return axes;
}

void Patches::place(Patch& patch, uint64_t number) const {
  const Tiling& tiling = column_.tiling;
  patch.axes = axes_of(*patch.segment->format);
  patch.bytes = patch.segment->format->value_bytes;
  for (size_t d = patch.axes.size(); d-- > 0;) {
    Axis& axis = patch.axes[d];
    axis.count = axis.extent;
    if (d < tiling.size.size()) {
      if (tiling.size[d]) axis.count = tiling.size[d];
      // Python pads the patch of a record that is too small.
      if (column_.variable_shape) axis.count = std::min(axis.count, axis.extent);
      require(axis.count <= axis.extent, "the patch lies outside it");
      const uint64_t evenly = times(number % tiling.counts[d], tiling.shift[d]);
      axis.first = std::min(evenly, axis.extent - axis.count);
      number /= tiling.counts[d];
    }
    require(column_.variable_shape || axis.count == patches_[0].axes[d].count,
            "its patch has another shape than the others");
    patch.bytes = times(patch.bytes, axis.count);
  }
}

void Patches::add_pieces(const Patch& patch, size_t depth, uint64_t cell) {
  if (depth == patch.axes.size()) return locate(pieces_.emplace_back(Piece{&patch, cell}));
  const Axis& axis = patch.axes[depth];
  const uint64_t last = (axis.first + axis.count - 1) / axis.chunk;
  for (uint64_t at = axis.first / axis.chunk; at <= last; ++at) {
    add_pieces(patch, depth + 1, cell + at * axis.cell_stride);
  }
}

void Patches::locate(Piece& piece) {
  const Segment& segment = *piece.patch->segment;
  const Grid& grid = segment.format->grid;
  const View file = files_.bytes(layout_.files[segment.file]);
  if (segment.format->storage == Storage::kContiguous) {
    if (segment.address >= 0) piece.stored = file.from(segment.address);
    return;
  }
  const uint64_t number = plus(times(grid.band(piece.patch->row), grid.cells()), piece.cell);
  const uint64_t word = plus(segment.address, times(number, 2));
  int64_t entry[2];
  guarded_copy(reinterpret_cast<uint8_t*>(entry), tables_.part(times(word, 8), sizeof entry));
  if (entry[0] < 0) return;
  const uint64_t address = entry[0], size = static_cast<uint32_t>(entry[1]);
  require(address + size <= file.size, "a chunk lies outside the file");
  piece.stored = file.part(address, size);
  piece.skipped_filters = entry[1] >> 32;
  piece.key = {first_cache_owner_ + segment.file, address};
}

std::pair<Box, uint64_t> Patches::Piece::box() const {
  Box box;
  box.to = patch->offset;
  box.run = box.span = format().value_bytes;
  uint64_t start = format().grid.start(patch->row), to_stride = format().value_bytes;
  for (auto axis = patch->axes.rbegin(); axis != patch->axes.rend(); ++axis) {
    const uint64_t chunks = (axis->extent + axis->chunk - 1) / axis->chunk;
    const uint64_t origin = axis->cell_stride ? cell / axis->cell_stride % chunks * axis->chunk : 0;
    const uint64_t first = std::max(origin, axis->first);
    const uint64_t count = std::min(origin + axis->chunk, axis->first + axis->count) - first;
    start = plus(start, times(first - origin, axis->stride));
    box.to += (first - axis->first) * to_stride;
    box.span = plus(box.span, times(count - 1, axis->stride));
    if (box.rank == 0 && axis->stride == box.run && to_stride == box.run) {
      box.run *= count;
    } else if (count > 1) {
      require(box.rank < kMaxRank, "it has too many axes");
      box.loops[box.rank++] = {count, axis->stride, to_stride};
    }
    to_stride *= axis->count;
  }
  return {box, start};
}

void Patches::Piece::copy(View chunk, uint8_t* output) const {
  const auto placed = box();
  const Box& part = placed.first;
  if (!chunk.data) {
    const std::string& fill = format().fill;
    const uint64_t item_bytes = format().grid.item_bytes();
    return part.each_run([&](uint64_t from, uint64_t to) {
      if (fill.empty()) return void(std::memset(output + to, 0, part.run));
      // A patch may start inside an item of an array type.
      uint64_t at = (placed.second + from - format().grid.start(0)) % item_bytes % fill.size();
      for (uint64_t i = 0; i < part.run; ++i, at = at + 1 == fill.size() ? 0 : at + 1) {
        output[to + i] = fill[at];
      }
    });
  }
  const uint8_t* source = chunk.part(placed.second, part.span).data;
  guarded([&] {
    part.with_run([&](auto run) {
      part.each_run(
          [=](uint64_t from, uint64_t to) { std::memcpy(output + to, source + from, run); });
    });
  });
}

// Of the files, as far as the chunk cache does not spare them.
template <class Visit>
void Patches::each_stored_range(Visit&& visit) const {
  for (const Piece& piece : pieces_) {
    if (piece.must_decode()) visit(piece, piece.stored);
    if (piece.is_encoded() || !piece.stored.data) continue;
    blaming(*piece.patch, [&] {
      const auto placed = piece.box();
      const uint64_t run = placed.first.run;
      const View span = piece.stored.part(placed.second, placed.first.span);
      uint64_t start = 0, end = 0;  // of the runs so far that lie close together
      placed.first.each_run([&](uint64_t from, uint64_t) {
        if (from < start || from > end + kPageBytes) {
          visit(piece, span.part(start, end - start));
          start = end = from;
        }
        end = std::max(end, from + run);
      });
      visit(piece, span.part(start, end - start));
    });
  }
}

void Patches::read_ahead() {
  each_stored_range([](const Piece&, View range) { will_need(range); });
}

uint8_t* Patches::allocate(Outputs& outputs) const {
  const uint64_t number_bytes = column_.like().number_bytes;
  const auto count = static_cast<int64_t>(patches_.size());
  std::vector<int64_t> shape = column_.like().record;
  if (column_.variable_shape) {
    const auto rank = static_cast<int64_t>(shape.size());
    auto* to = outputs.add_numbers(column_.first_slot + 1, {count, rank}, sizeof(int64_t));
    for (const Patch& patch : patches_) {
      for (const Axis& axis : patch.axes) {
        std::memcpy(std::exchange(to, to + sizeof axis.count), &axis.count, sizeof axis.count);
      }
    }
    return outputs.add_numbers(column_.first_slot, {int64_t(bytes_ / number_bytes)}, number_bytes);
  }
  const auto& size = column_.tiling.size;
  const auto axes = patches_.empty() ? axes_of(column_.like()) : patches_[0].axes;
  for (size_t d = 0; d < shape.size(); ++d) {
    shape[d] = d < size.size() && size[d] ? size[d] : axes[d].extent;
  }
  shape.insert(shape.begin(), count);
  return outputs.add_numbers(column_.first_slot, shape, number_bytes);
}

// A task is a patch's pieces that are at hand, or all that want one chunk which is not.
void Patches::copy_all(uint8_t* output) {
  constexpr uint64_t kBytesForAThread = 2 << 20;
  const auto misses = std::stable_partition(
      pieces_.begin(), pieces_.end(), [](const Piece& piece) { return !piece.must_decode(); });
  std::sort(misses, pieces_.end(), [](const Piece& a, const Piece& b) {
    return std::tie(a.key.owner, a.key.address) < std::tie(b.key.owner, b.key.address);
  });
  std::vector<const Piece*> starts;
  uint64_t work = bytes_;
  for (auto piece = pieces_.begin(); piece != pieces_.end(); ++piece) {
    const bool is_first = piece == pieces_.begin() || piece == misses;
    if (!is_first &&
        (piece < misses ? piece->patch == piece[-1].patch : piece->key == piece[-1].key)) {
      continue;
    }
    starts.push_back(&*piece);
    if (piece >= misses) work += piece->format().grid.chunk_bytes();
  }
  starts.push_back(pieces_.data() + pieces_.size());

  parallel_for(starts.size() - 1, work / kBytesForAThread, [&](size_t task) {
    Cache::Value fresh;
    for (const Piece* piece = starts[task]; piece != starts[task + 1]; ++piece) {
      blaming(*piece->patch, [&] {
        if (piece->must_decode() && !fresh) {
          fresh = Cache::instance().find_or_make(piece->key, [&] {
            Buffer chunk(piece->format().grid.chunk_bytes());
            ++chunks_decoded;
            decode_chunk(piece->stored, piece->format().filters, piece->skipped_filters,
                         chunk.room());
            return chunk;
          });
        }
        const Cache::Value& decoded = fresh ? fresh : piece->decoded;
        piece->copy(decoded ? decoded->view() : piece->stored, output);
      });
    }
  });
}

void Patches::write(Outputs& outputs) {
  const auto has_remote_file = [&](const Patch& patch) {
    return layout_.files[patch.segment->file].stamp.is_remote();
  };
  if (std::any_of(patches_.begin(), patches_.end(), has_remote_file)) {
    each_stored_range([&](const Piece& piece, View range) {
      const size_t file = piece.patch->segment->file;
      files_.need(file, layout_.files[file], range);
    });
    files_.fetch_needed();
  }
  uint8_t* output = allocate(outputs);
  copy_all(output);
  for (const Patch& patch : patches_) {
    swap_bytes(output + patch.offset, patch.bytes, patch.segment->format->swap_bytes);
  }
}

}  // namespace tfra

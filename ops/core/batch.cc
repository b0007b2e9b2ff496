#include "batch.h"

#include <algorithm>
#include <tuple>

#include "guard.h"

namespace tfra {
namespace {

auto band_of(const Record& record) {
  return std::make_tuple(record.segment, record.format().grid.band(record.row));
}

void prefetch_at(View range, uint64_t offset) {
  if (offset < range.size) __builtin_prefetch(range.data + offset);
}

// Joins ranges that follow one another closely, as an unshuffled batch's do.
class RangeJoiner {
 public:
  ~RangeJoiner() { will_need(pending_); }

  void add(View range) {
    const auto start = reinterpret_cast<uintptr_t>(pending_.data);
    const auto offset = reinterpret_cast<uintptr_t>(range.data) - start;
    if (start && offset <= pending_.size + kPageBytes) {
      pending_.size = std::max<size_t>(pending_.size, offset + range.size);
    } else {
      will_need(pending_);
      pending_ = range;
    }
  }

 private:
  View pending_;
};

}  // namespace

Batch::Batch(Layout& layout, uint64_t first_cache_owner, FilesInUse& files, const Column& column,
             RecordCache& record_cache, Integers indices, double cached_share)
    : column(column),
      layout_(layout),
      first_cache_owner_(first_cache_owner),
      files_(files),
      record_cache_(record_cache),
      cached_share_(column.is_slight ? 1 : cached_share) {
  records.reserve(indices.size);
  for (size_t i = 0; i + column.in_runs < indices.size; i += 1 + column.in_runs) {
    add_run(indices.data[i], column.in_runs ? indices.data[i + 1] : 1);
  }
  const uint64_t bytes = layout.table_words * sizeof(int64_t);
  tables_ = layout.table_file
                ? files.bytes(*layout.table_file).part(layout.table_offset, bytes)
                : View{reinterpret_cast<const uint8_t*>(layout.inline_tables.data()), bytes};
}

void Batch::add_run(int64_t first, int64_t count) {
  while (count > 0) {
    const Segment& segment = column.segment_of(first);
    Record record{&segment, static_cast<uint64_t>(first - segment.first)};
    if (count > 1) {
      const int64_t end =
          &segment == &column.segments.back() ? column.length : (&segment + 1)->first;
      record.rows = std::min<uint64_t>(std::min(count, end - first),
                                       segment.format->grid.rows_left_in_band(record.row));
    }
    records.push_back(record);
    first += record.rows;
    count -= record.rows;
  }
}

std::string Batch::describe(const Record& record) const {
  return layout_.files[record.segment->file].stamp.name + ": " +
         (column.name.empty() ? "" : "column \"" + column.name + "\", ") + "record " +
         std::to_string(record.segment->first_in_file + record.row);
}

std::pair<int64_t, int64_t> Batch::table_pair(uint64_t index) {
  int64_t words[2];
  guarded_copy(reinterpret_cast<uint8_t*>(words), tables_.part(times(index, 8), sizeof words));
  return {words[0], words[1]};
}

View Batch::frame(const Record& record) {
  const auto [start, end] = table_pair(plus(record.segment->address, record.row));
  return file_bytes(record).part(start, static_cast<uint64_t>(end) - start);
}

std::string Batch::describe_line(const Record& record) {
  const View file = file_bytes(record);
  const size_t number = record.segment->file;
  const uint64_t line = layout_.line_counters[number].line_at(file, frame(record).data - file.data);
  return layout_.files[number].stamp.name + ": line " + std::to_string(line);
}

uint64_t Batch::table_index(const Record& record, uint64_t cell) const {
  const Grid& grid = record.format().grid;
  const uint64_t number = plus(times(grid.band(record.row), grid.cells()), cell);
  return plus(record.segment->address, times(number, 2));
}

Batch::Chunk Batch::chunk(const Record& record, uint64_t cell) {
  const Format& format = record.format();
  const int64_t place = record.segment->address;
  const View file = file_bytes(record);
  if (format.storage == Storage::kContiguous) return place < 0 ? Chunk{} : Chunk{file.from(place)};
  const auto [address, size_and_mask] = table_pair(table_index(record, cell));
  if (address < 0) return {};
  const auto size = static_cast<uint32_t>(size_and_mask);
  require(static_cast<uint64_t>(address) + size <= file.size, "a chunk lies outside the file");
  return {file.part(address, size), static_cast<uint64_t>(address),
          static_cast<uint32_t>(size_and_mask >> 32)};
}

uint64_t Batch::stored_bytes() const {
  if (!column.variable_shape && !column.in_runs) {
    return times(records.size(), column.like().grid.record_bytes());
  }
  uint64_t bytes = 0;
  for (const Record& record : records) bytes = plus(bytes, record.bytes());
  return bytes;
}

void Batch::aim_at(uint8_t* to) {
  if (records.empty()) return;
  records[0].is_one_filtered_chunk() ? wholes_.reserve(records.size())
                                     : runs_.reserve(records.size());
  for (const Record& record : records) {
    const Grid& grid = record.format().grid;
    if (!grid.record_bytes()) continue;
    blaming(record, [&] {
      const Target target{&record, grid.start(record.row), to};
      if (const View mapped = record.is_one_run() ? chunk(record, 0).mapped : View{}; mapped.data) {
        const View run = mapped.part(target.start, record.bytes());
        is_remote(record) ? need(record, run, to) : runs_.push_back({run, target});
      } else {
        record.is_one_filtered_chunk() ? wholes_.push_back({&record, {to, record.bytes()}})
                                       : scattered_.push_back(target);
        if (record.format().storage == Storage::kChunked) {
          prefetch_at(tables_, table_index(record, 0) * sizeof(int64_t));
        }
      }
    });
    to += record.bytes();
  }
}

void Batch::copy_stored() {
  DirectReads direct;
  for (Run& run : runs_) read_directly(*run.target.record, run.from, direct);
  direct.run();
  copy_runs();
  copy_cached_wholes();
  locate_wholes();
  copy_by_chunk();
}

// The common case. Its cost is waiting for memory, so later records are asked for early.
void Batch::copy_runs() const {
  constexpr size_t kGroup = 256;  // whose pages the processor can remember
  volatile size_t at = 0;
  try {
    guarded([&] {
      for (size_t i = 0; i < runs_.size(); at = ++i) {
        for (size_t j = i; i % kGroup == 0 && j < std::min(i + kGroup, runs_.size()); ++j) {
          prefetch_ends(runs_[j].from);
        }
        if (i + 1 < runs_.size()) prefetch(runs_[i + 1].from);
        std::memcpy(runs_[i].target.to, runs_[i].from.data, runs_[i].from.size);
      }
    });
  } catch (const Damaged&) {
    blaming(*runs_[at].target.record, [] { throw; });
  }
}

std::vector<Batch::Piece> Batch::list_pieces() {
  std::sort(scattered_.begin(), scattered_.end(), [](const Target& a, const Target& b) {
    return std::tie(a.record->segment, a.record->row) < std::tie(b.record->segment, b.record->row);
  });
  std::vector<Piece> pieces;
  pieces.reserve(scattered_.size());
  const Target* const end = scattered_.data() + scattered_.size();
  for (const Target *first = scattered_.data(), *last; first != end; first = last) {
    const Record& record = *first->record;
    last = std::find_if(first, end, [band = band_of(record)](const Target& target) {
      return band_of(*target.record) != band;
    });
    blaming(record, [&] {
      for (uint64_t cell = 0; cell < record.format().grid.cells(); ++cell) {
        const Chunk stored = chunk(record, cell);
        const Cache::Key key = cache_key(record, stored.address);
        pieces.push_back({this, key, stored, cell, first, last, stored.mapped});
      }
    });
  }
  return pieces;
}

void Batch::copy_by_chunk() {
  std::vector<Piece> pieces = list_pieces();
  std::vector<Cache::Key> keys;
  for (const Piece& piece : pieces) {
    if (piece.is_encoded()) keys.push_back(piece.key);
  }
  const auto cached = Cache::instance().find(keys);
  auto next_cached = cached.begin();
  size_t at_hand = 0;
  for (Piece& piece : pieces) {
    if (!piece.is_encoded()) {
      pieces[at_hand++] = piece;
    } else if (const Cache::Value& decoded = *next_cached++) {
      piece.plain = decoded->view();
      pieces[at_hand++] = piece;
    } else {
      misses_.push_back(piece);
    }
  }
  pieces.resize(at_hand);
  copy_pieces(pieces);
}

// Each record's part of a chunk is a wait for memory, so many are asked for early.
void Batch::copy_pieces(const std::vector<Piece>& pieces) const {
  constexpr ptrdiff_t kPartsAhead = 48;
  ptrdiff_t parts_ahead = 0;
  auto ahead = pieces.begin();
  for (const Piece& piece : pieces) {
    for (; ahead != pieces.end() && parts_ahead < kPartsAhead; ++ahead) {
      ahead->prefetch();
      parts_ahead += ahead->last - ahead->first;
    }
    piece.blaming([&] { guarded([&] { piece.copy(piece.plain); }); });
    parts_ahead -= piece.last - piece.first;
  }
}

void Batch::Piece::prefetch() const {
  for (const Target* target = first; target != last; ++target) prefetch_at(plain, target->start);
}

void Batch::Piece::copy(View chunk) const {
  const Box box = format().grid.box(cell);
  if (!chunk.data) return fill(box);
  if (batch->column.in_runs) {
    for (const Target* target = first; target != last; ++target) {
      const View run = chunk.part(target->start, target->record->bytes());
      std::memcpy(target->to, run.data, run.size);
    }
    return;
  }
  box.with_run([&](auto run) {
    for (const Target* target = first; target != last; ++target) {
      box.each_run(
          [=, source = chunk.part(target->start, box.span).data, record = target->to](
              uint64_t from, uint64_t to) { std::memcpy(record + to, source + from, run); });
    }
  });
}

void Batch::Piece::fill(const Box& box) const {
  const std::string& value = format().fill;
  for (const Target* target = first; target != last; ++target) {
    box.each_run([&, size = box.run * target->record->rows](uint64_t, uint64_t to) {
      if (value.empty()) return void(std::memset(target->to + to, 0, size));
      for (uint64_t done = 0; done < size; done += value.size()) {
        std::memcpy(target->to + to + done, value.data(), value.size());
      }
    });
  }
}

template <class Visit>
void Batch::each_range(bool even_if_decoded, Visit&& visit) {
  const Record* previous = nullptr;
  for (const Record& record : records) {
    const Format& format = record.format();
    const bool has_same_chunks =
        previous && !format.filters.empty() && band_of(*previous) == band_of(record);
    previous = &record;
    blaming(record, [&] {
      if (format.storage == Storage::kFramed) return visit(record, frame(record));
      for (uint64_t cell = 0; cell < format.grid.cells() && !has_same_chunks; ++cell) {
        const Chunk stored = chunk(record, cell);
        if (!stored.mapped.data) continue;
        if (format.filters.empty()) {
          const Box box = format.grid.box(cell);
          const View span =
              stored.mapped.part(format.grid.start(record.row), box.span * record.rows);
          if (box.span <= kPageBytes) {
            visit(record, span);
            continue;
          }
          box.each_run([&](uint64_t from, uint64_t) { visit(record, span.part(from, box.run)); });
        } else if (even_if_decoded || !is_cached(record, stored)) {
          visit(record, stored.mapped);
        }
      }
    });
  }
}

void Batch::read_ahead() {
  RangeJoiner ranges;
  each_range(false, [&](const Record& record, View part) {
    const Format& format = record.format();
    const bool may_be_direct =
        format.storage == Storage::kFramed || format.grid.is_simple() || !format.filters.empty();
    if (!(may_be_direct && is_read_directly(file_bytes(record), cached_share_, part))) {
      ranges.add(part);
    }
  });
}

void Batch::need_all_but_runs() {
  each_range(true, [&](const Record& record, View part) {
    if (!record.is_one_run()) need(record, part);
  });
}

}  // namespace tfra

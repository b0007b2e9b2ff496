#include "layout.h"

#include <algorithm>

#include "heap.h"

namespace tfra {
namespace {

constexpr int64_t kLayoutVersion = 6;

class Words {
 public:
  Words(const int64_t* words, size_t count) : at_(words), left_(count) {}

  int64_t any() { return *take(1); }

  uint64_t below(uint64_t limit) {
    const int64_t word = any();
    require(word >= 0 && static_cast<uint64_t>(word) < limit, "the layout has a wild number");
    return word;
  }
  uint64_t size() { return below(INT64_MAX); }
  uint64_t count() { return below(left_); }

  template <class T>
  std::vector<T> list() {
    std::vector<T> items(count());
    for (T& item : items) item = size();
    return items;
  }

  std::string text() {
    const uint64_t bytes = size();
    return std::string(reinterpret_cast<const char*>(take((bytes + 7) / 8)), bytes);
  }

  const int64_t* take(uint64_t count) {
    require(count <= left_, "the layout is cut off");
    left_ -= count;
    return (at_ += count) - count;
  }

 private:
  const int64_t* at_;
  size_t left_;
};

// Braces, here and below, make the words be read from left to right.
Grid read_grid(Words& words) {
  return Grid{words.list<uint64_t>(), words.list<uint64_t>(), words.size(),
              words.size(),           words.size(),           words.size()};
}

std::vector<Filter> read_filters(Words& words) {
  std::vector<Filter> filters(words.below(33));
  for (Filter& filter : filters) filter = Filter{words.any(), words.list<uint32_t>()};
  return filters;
}

Format read_format(Words& words) {
  Format format{Storage(words.below(3)),
                read_grid(words),
                Encoding(words.below(9)),
                words.size(),
                words.below(17),
                words.below(9),
                words.list<int64_t>(),
                read_filters(words),
                words.text()};
  uint64_t bytes = format.value_bytes;
  for (const int64_t extent : format.record) bytes = times(bytes, extent);
  const bool numbers = format.encoding == Encoding::kNumber;
  require(format.value_bytes && bytes == format.grid.record_bytes() &&
              (format.fill.empty() || format.fill.size() == format.grid.field_bytes()) &&
              (numbers || format.encoding == Encoding::kHeapArray) == (format.number_bytes > 0) &&
              (!numbers || format.number_bytes == format.value_bytes) &&
              (!format.swap_bytes || (format.number_bytes >= format.swap_bytes &&
                                      format.number_bytes % format.swap_bytes == 0)) &&
              (!format.is_in_heap() || format.value_bytes == HeapReference::kBytes),
          "the layout's sizes do not fit together");
  if (format.storage == Storage::kChunked) {
    require(format.grid.chunk_bytes() <= kMaxChunkBytes, "a chunk claims more than 4 GiB");
  } else {
    require(format.filters.empty() && format.grid.cells() <= 1, "the layout has stray chunks");
  }
  const bool is_line = format.encoding == Encoding::kLine;
  require(format.storage == Storage::kFramed
              ? format.record.empty() && (is_line || format.encoding == Encoding::kRawText)
              : !is_line,
          "the layout has a framed record that is not one string");
  return format;
}

bool same_outputs(const Format& a, const Format& b, bool variable_shape) {
  return a.number_bytes == b.number_bytes &&
         (a.encoding == Encoding::kHeapArray) == (b.encoding == Encoding::kHeapArray) &&
         (a.storage == Storage::kFramed) == (b.storage == Storage::kFramed) &&
         (variable_shape ? a.record.size() == b.record.size() : a.record == b.record);
}

CsvFormat read_csv(Words& words) {
  CsvFormat csv{CsvSyntax{static_cast<uint8_t>(words.below(256)), words.below(2) == 1},
                words.text(),
                words.size(),
                words.size(),
                {}};
  for (uint64_t left = words.count(); left > 0; --left) {
    CsvColumn column{CsvType(words.below(5)), words.below(csv.least_fields), {}};
    if (words.below(2)) column.fallback = words.text();
    require(!column.fallback || !column.number_bytes() ||
                column.fallback->size() == column.number_bytes(),
            "the layout has a default of another type");
    csv.columns.push_back(column);
  }
  csv.skips_bad_rows = words.below(2);
  return csv;
}

Tiling read_tiling(Words& words) {
  Tiling tiling{words.list<uint64_t>(), words.list<uint64_t>(), words.list<uint64_t>(),
                words.below(2) == 1};
  for (const uint64_t count : tiling.counts) tiling.total = times(tiling.total, count);
  require(tiling.total && tiling.shift.size() == tiling.size.size() &&
              tiling.counts.size() == tiling.size.size(),
          "the layout's patches do not fit together");
  return tiling;
}

Column read_column(Words& words, const Layout& layout) {
  Column column{words.text(), words.below(2) == 1, words.below(2) == 1, layout.tiling, 0, 0, {}};
  const bool is_mask = words.below(2) == 1;
  if (is_mask) column.tiling = layout.tiling.without_whole_axes();
  if (!layout.columns.empty()) {
    column.first_slot = layout.columns.back().first_slot + layout.columns.back().slots();
  }
  column.segments.resize(words.count());
  require(!column.segments.empty(), "the layout has a column without segments");
  const Segment* previous = nullptr;
  for (Segment& segment : column.segments) {
    const uint64_t length = words.size();
    segment = Segment{column.length,
                      0,
                      words.below(layout.files.size()),
                      &layout.formats[words.below(layout.formats.size())],
                      words.any(),
                      words.size()};
    if (previous && previous->file == segment.file) {
      segment.first_in_file = previous->first_in_file + (segment.first - previous->first);
    }
    const bool is_cut = column.tiling.cuts(*segment.format);
    require(same_outputs(*segment.format, column.like(), column.variable_shape || is_cut),
            "the layout mixes types in a column");
    require(!is_cut || (segment.format->encoding == Encoding::kNumber && !column.in_runs),
            "the layout has patches of something other than numbers");
    require(!column.in_runs || (segment.format->encoding == Encoding::kNumber &&
                                segment.format->grid.is_packed_vector() && !column.variable_shape),
            "the layout has runs of something other than a vector");
    column.length = plus(column.length, length);
    if (!segment.format->filters.empty()) {
      column.filtered_bytes += static_cast<double>(length) * segment.format->grid.record_bytes();
    }
    previous = &segment;
  }
  if (words.below(2)) column.csv = read_csv(words);
  require(!column.csv || (column.like().encoding == Encoding::kLine && !column.variable_shape),
          "the layout has CSV that is not in lines");
  double file_bytes = 0;
  for (const File& file : layout.files) file_bytes += file.stamp.size;
  column.is_slight = column.like().storage != Storage::kFramed &&
                     32.0 * column.length * column.like().grid.record_bytes() < file_bytes;
  return column;
}

}  // namespace

const Segment& Column::segment_of(int64_t record) const {
  if (record < 0 || record >= length) {
    throw std::out_of_range("record " + std::to_string(record) + " of " + std::to_string(length));
  }
  return *std::prev(std::partition_point(segments.begin() + 1, segments.end(),
                                         [&](const Segment& s) { return s.first <= record; }));
}

Tiling Tiling::without_whole_axes() const {
  Tiling own{{}, {}, {}, is_transposed, total};
  for (size_t d = 0; d < size.size(); ++d) {
    if (!size[d]) continue;
    own.size.push_back(size[d]);
    own.shift.push_back(shift[d]);
    own.counts.push_back(counts[d]);
  }
  return own;
}

Layout::Layout(const int64_t* start, size_t count) {
  Words words(start, count);
  require(words.any() == kLayoutVersion, "the layout is from another version of tfra");
  for (uint64_t left = words.count(); left > 0; --left) {
    files.emplace_back().stamp =
        FileStamp{words.text(), words.text(), static_cast<int64_t>(words.size()),
                  words.any(),  words.any(),  words.any()};
  }
  line_counters = std::deque<LineCounter>(files.size());
  for (uint64_t left = words.count(); left > 0; --left) formats.push_back(read_format(words));
  tiling = read_tiling(words);
  for (uint64_t left = words.count(); left > 0; --left) {
    columns.push_back(read_column(words, *this));
  }
  table_words = words.below(INT64_MAX / 8);
  if (words.below(2)) {
    table_file = &files[words.below(files.size())];
    table_offset = words.size();
  } else {
    const int64_t* tables = words.take(table_words);
    inline_tables.assign(tables, tables + table_words);
  }
}

}  // namespace tfra

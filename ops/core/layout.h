// Where a source's records lie. tfra/native/layout.py writes the words that this is read from.
#pragma once

#include <deque>
#include <vector>

#include "csv.h"
#include "file.h"
#include "filters.h"
#include "grid.h"
#include "lines.h"

namespace tfra {

enum class Storage { kContiguous, kChunked, kFramed };

// How each stored value becomes an output value.
enum class Encoding {
  kNumber,
  kRawText,
  kNullPaddedText,
  kNullTerminatedText,
  kSpacePaddedText,
  kHeapText,
  kHeapBytes,
  kHeapArray,
  kLine,  // framed by its line break
};

// What segments have in common: the shape, type and filters of a dataset.
struct Format {
  Storage storage;
  Grid grid;
  Encoding encoding;
  uint64_t value_bytes;         // as stored in the grid
  uint64_t number_bytes;        // of each number in the output; 0 for strings
  uint64_t swap_bytes;          // groups of this many bytes are reversed; 0 for none
  std::vector<int64_t> record;  // the shape of an output record
  std::vector<Filter> filters;
  std::string fill;  // one field, for chunks that were never written; empty for zeros

  uint64_t values() const { return grid.record_bytes() / value_bytes; }
  bool is_in_heap() const {
    return encoding >= Encoding::kHeapText && encoding <= Encoding::kHeapArray;
  }
};

// Consecutive records of one column in one file.
struct Segment {
  int64_t first;          // record number in the column
  int64_t first_in_file;  // for messages
  size_t file;
  const Format* format;
  int64_t address;  // of contiguous data (-1 if never written), else the index of its table
  uint64_t base;    // what heap addresses count from
};

// Where the patches of a record lie, along its leading axes. If it has any axes, an index is a
// record's number times `total`, plus that of a patch. See tfra/common/tiling.py.
struct Tiling {
  std::vector<uint64_t> size, shift, counts;  // A size of 0 takes the whole axis.
  bool is_transposed = false;                 // records are stored with their axes reversed
  int64_t total = 1;

  bool cuts(const Format& format) const {
    return !size.empty() && format.record.size() >= size.size();
  }
  Tiling without_whole_axes() const;
  int64_t record_of(int64_t index) const { return index < 0 ? index : index / total; }
};

struct Column {
  std::string name;
  bool variable_shape;
  bool in_runs;   // it is a vector, and indices come in pairs: where a run starts, and its length
  Tiling tiling;  // along its own axes, of which a mask has only those that are cut
  int64_t length = 0;
  double filtered_bytes = 0;  // once decoded
  std::vector<Segment> segments;
  std::optional<CsvFormat> csv = {};  // if its records are rows, with a slot for each CSV column
  int first_slot = 0;                 // see `Outputs`
  bool is_slight = false;  // beside its files, as labels are, so that the page cache keeps it

  // A format with the same outputs as each of the column's.
  const Format& like() const { return *segments[0].format; }
  int slots() const {
    if (csv) return csv->columns.size();
    return 1 + (like().encoding == Encoding::kHeapArray) + variable_shape;
  }

  const Segment& segment_of(int64_t record) const;
};

// A chunk's table entry is its address (-1 if never written), then its size and, in the high
// half, its filter mask. A framed segment's table is the offset of each record and of the end.
struct Layout {
  Layout(const int64_t* words, size_t count);

  std::deque<File> files;
  std::deque<LineCounter> line_counters;  // by file
  std::deque<Format> formats;
  Tiling tiling;
  std::vector<Column> columns;

  std::vector<int64_t> inline_tables;
  File* table_file = nullptr;  // where they are instead, if they are large
  uint64_t table_offset = 0, table_words = 0;
};

}  // namespace tfra

// CSV as tf.data reads it.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "basics.h"

namespace tfra {

// Where rows and fields end.
class CsvSyntax {
 public:
  // What the last byte was. Each is also the place of its own successor in a word of `steps_`.
  enum State : uint8_t {
    kNewline = 0,  // that ended a row; or the file is yet to start
    kReturn = 6,   // that ended a row
    kDelimiter = 12,
    kUnquoted = 18,
    kQuoted = 24,
    kQuote = 30,  // that closes the field, unless another follows
  };

  CsvSyntax(uint8_t delimiter, bool has_quotes);

  // Writes the offset of each row that starts in `block`, and returns how many. `starts` has room
  // for one a byte. `state` goes from each block of a file to the next.
  size_t find_rows(View block, State& state, int64_t* starts) const;

  // The fields of one row, which is unquoted in place. Throws Damaged if its quotes are wrong.
  void split(Room row, std::vector<std::string_view>& fields) const;

 private:
  State after(State state, uint8_t byte) const { return State(steps_[byte] >> state & 63); }

  std::array<uint64_t, 256> steps_{};
  bool has_quotes_;
};

enum class CsvType { kInt32, kInt64, kFloat, kDouble, kString };

struct CsvColumn {
  CsvType type;
  uint64_t field;                       // its place in the row
  std::optional<std::string> fallback;  // for an empty field: a string, or a number's bytes

  uint64_t number_bytes() const;  // 0 for strings
};

struct CsvFormat {
  CsvSyntax syntax;
  std::string missing;  // counts as an empty field
  uint64_t least_fields, most_fields;
  std::vector<CsvColumn> columns;
  bool skips_bad_rows = false;

  // `split`, and a check of how many fields there are.
  void split(Room row, std::vector<std::string_view>& fields) const;

  // These throw Damaged if the field has no value of the column's type.
  std::string_view string(const CsvColumn& column, std::string_view field) const;
  void write_number(const CsvColumn& column, std::string_view field, uint8_t* to) const;
};

}  // namespace tfra

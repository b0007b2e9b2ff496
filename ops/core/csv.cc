#include "csv.h"

#include <algorithm>
#include <cstdio>

#include "numbers.h"

namespace tfra {
namespace {

using Syntax = CsvSyntax;

constexpr char kDefaults[] = "record_defaults (column_defaults in make_csv_dataset)";

Syntax::State successor(Syntax::State state, uint8_t byte, uint8_t delimiter, bool has_quotes) {
  const bool is_quote = has_quotes && byte == '"';
  if (state == Syntax::kQuoted) return is_quote ? Syntax::kQuote : Syntax::kQuoted;
  if (state == Syntax::kReturn && byte == '\n') return Syntax::kNewline;
  if (state <= Syntax::kDelimiter && is_quote) return Syntax::kQuoted;
  if (byte == delimiter) return Syntax::kDelimiter;
  if (byte == '\n') return Syntax::kNewline;
  if (byte == '\r') return Syntax::kReturn;
  return state == Syntax::kQuote ? Syntax::kQuoted : Syntax::kUnquoted;
}

// Short and in ASCII, whatever the file holds.
std::string printable(std::string_view text) {
  constexpr size_t kLongest = 40;
  std::string shown;
  for (const uint8_t byte : text.substr(0, kLongest)) {
    char escaped[5];
    std::snprintf(escaped, sizeof escaped, byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    shown += escaped;
  }
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

template <class Number>
void write_parsed(const CsvColumn& column, std::string_view text, const char* type, uint8_t* to) {
  const auto number = parse_number<Number>(text);
  if (!number) {
    require(text.substr(0, 3) != "\xef\xbb\xbf",
            "the file starts with a byte order mark. Save it as UTF-8 without one");
    throw Damaged("column " + std::to_string(column.field) + " holds " + printable(text) +
                  ", which is no " + type +
                  ". Check header and na_value, or give the column another type in " + kDefaults);
  }
  std::memcpy(to, &*number, sizeof(Number));
}

}  // namespace

CsvSyntax::CsvSyntax(uint8_t delimiter, bool has_quotes) : has_quotes_(has_quotes) {
  for (size_t byte = 0; byte < steps_.size(); ++byte) {
    for (const State state : {kNewline, kReturn, kDelimiter, kUnquoted, kQuoted, kQuote}) {
      steps_[byte] |= uint64_t{successor(state, byte, delimiter, has_quotes)} << state;
    }
  }
}

// A row starts only after a line break, so up to the next one it is enough to follow the state.
// That takes one shift a byte and no branch, however short the fields are.
size_t CsvSyntax::find_rows(View block, State& state, int64_t* starts) const {
  const uint8_t* const end = block.data + block.size;
  const auto next = [end](const uint8_t* from, uint8_t byte) {
    const void* found = std::memchr(from, byte, end - from);
    return found ? static_cast<const uint8_t*>(found) + 1 : end;
  };
  size_t found = 0;
  for (const uint8_t *at = block.data, *past_newline = at, *past_return = at; at != end;) {
    if (state == kNewline || (state == kReturn && *at != '\n')) starts[found++] = at - block.data;
    if (past_newline == at) past_newline = next(at, '\n');
    if (past_return == at) past_return = next(at, '\r');
    uint64_t step = state;
#pragma GCC unroll 4
    for (const uint8_t* stop = std::min(past_newline, past_return); at != stop; ++at) {
      step = steps_[*at] >> (step & 63);
    }
    state = State(step & 63);
  }
  return found;
}

void CsvSyntax::split(Room row, std::vector<std::string_view>& fields) const {
  require(row.size, "the file is empty, so it has no header. Leave the file out");
  fields.clear();
  char *start = reinterpret_cast<char*>(row.data), *end = start;
  State state = kNewline;
  for (size_t at = 0; at < row.size; ++at) {
    const uint8_t byte = row.data[at];
    const State last = state;
    state = after(last, byte);
    if (state == kUnquoted) {
      require(byte != '"' || !has_quotes_,
              "a field that does not start with a quote has one inside. Quote the field, or pass "
              "use_quote_delim=False");
      *end++ = byte;
    } else if (state == kQuoted && last >= kQuoted) {
      require(last == kQuoted || byte == '"', "a quote in a quoted field is single. Double it");
      *end++ = byte;
    } else if (state <= kDelimiter) {
      fields.emplace_back(start, end - start);
      if (state != kDelimiter) return;
      start = end;
    }
  }
  require(state != kQuoted, "a quoted field is never closed. Add its closing quote");
  fields.emplace_back(start, end - start);
}

uint64_t CsvColumn::number_bytes() const {
  if (type == CsvType::kString) return 0;
  return type == CsvType::kInt32 || type == CsvType::kFloat ? 4 : 8;
}

void CsvFormat::split(Room row, std::vector<std::string_view>& fields) const {
  syntax.split(row, fields);
  if (fields.size() >= least_fields && fields.size() <= most_fields) return;
  require(fields.size() > 1 || !fields[0].empty(), "the line is blank. Delete it");
  const uint64_t expected = fields.size() < least_fields ? least_fields : most_fields;
  throw Damaged("expected " + std::to_string(expected) + " fields, but the row has " +
                std::to_string(fields.size()) + ". Check field_delim and " + kDefaults);
}

std::string_view CsvFormat::string(const CsvColumn& column, std::string_view field) const {
  if (!field.empty() && field != missing) return field;
  if (column.fallback) return *column.fallback;
  throw Damaged("column " + std::to_string(column.field) + " has no value. Give it a default in " +
                kDefaults);
}

void CsvFormat::write_number(const CsvColumn& column, std::string_view field, uint8_t* to) const {
  if (field.empty() || field == missing) {
    std::memcpy(to, string(column, field).data(), column.number_bytes());
  } else if (column.type == CsvType::kInt32) {
    write_parsed<int32_t>(column, field, "int32", to);
  } else if (column.type == CsvType::kInt64) {
    write_parsed<int64_t>(column, field, "int64", to);
  } else if (column.type == CsvType::kFloat) {
    write_parsed<float>(column, field, "float32", to);
  } else {
    write_parsed<double>(column, field, "float64", to);
  }
}

}  // namespace tfra

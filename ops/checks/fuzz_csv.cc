// The input is a delimiter, a byte of options, and then a CSV file.
#include "../core/csv.h"
#include "../core/lines.h"
#include "harness.h"

namespace {

using namespace tfra;

std::vector<int64_t> row_starts(const CsvSyntax& syntax, View file, size_t block_bytes) {
  std::vector<int64_t> all;
  CsvSyntax::State state = CsvSyntax::kNewline;
  for (size_t at = 0; at < file.size; at += block_bytes) {
    const View block = file.part(at, std::min(block_bytes, file.size - at));
    std::vector<int64_t> starts(block.size);
    starts.resize(syntax.find_rows(block, state, starts.data()));
    for (const int64_t start : starts) all.push_back(at + start);
  }
  return all;
}

void parse(const CsvFormat& csv, std::vector<uint8_t> row) {
  std::vector<std::string_view> fields;
  csv.split({row.data(), row.size()}, fields);
  for (const CsvColumn& column : csv.columns) {
    if (column.number_bytes()) {
      csv.write_number(column, fields[column.field], Buffer(column.number_bytes()).data.get());
    } else {
      csv.string(column, fields[column.field]);
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  const View file{data + 2, size - 2};
  const CsvFormat csv{CsvSyntax(data[0], data[1] % 2),
                      "NA",
                      2,
                      3,
                      {{CsvType::kString, 0, "none"}, {CsvType(data[1] / 2 % 5), 1, {}}}};
  std::vector<int64_t> starts = row_starts(csv.syntax, file, file.size);
  expect(starts == row_starts(csv.syntax, file, 3), "the rows depend on the size of a block");
  starts.push_back(file.size);
  LineCounter lines;
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    try {
      parse(csv, {file.data + starts[row], file.data + starts[row + 1]});
    } catch (const Damaged&) {
      expect(lines.line_at(file, starts[row]) > row, "a row has no line of its own");
    }
  }
  return 0;
}

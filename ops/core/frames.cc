#include "frames.h"

#include <algorithm>

#include "guard.h"
#include "tfrecord.h"

namespace tfra {
namespace {

std::vector<View> find_frames(Batch& batch) {
  std::vector<View> frames;
  frames.reserve(batch.records.size());
  for (const Record& record : batch.records) {
    frames.push_back(batch.blaming(record, [&] { return batch.frame(record); }));
  }
  DirectReads direct;
  for (size_t i = 0; i < frames.size(); ++i) {
    batch.read_directly(batch.records[i], frames[i], direct);
  }
  direct.run();
  return frames;
}

void write_payloads(Batch& batch, const std::vector<View>& frames, Outputs& outputs) {
  outputs.add_strings(batch.column.first_slot, {static_cast<int64_t>(frames.size())});
  for (size_t i = 0; i < frames.size(); ++i) {
    __builtin_prefetch(frames[std::min(i + 2, frames.size() - 1)].data);
    batch.blaming(batch.records[i],
                  [&] { copy_payload(frames[i], outputs.next_string(payload_size(frames[i]))); });
  }
}

// Copies that can be changed in place, and touched without a guard.
struct Copies {
  Copies(Batch& batch, const std::vector<View>& frames) {
    uint64_t size = 0;
    for (const View frame : frames) size = plus(size, frame.size);
    bytes = Buffer(size);
    uint8_t* to = bytes.data.get();
    for (size_t i = 0; i < frames.size(); ++i) {
      prefetch_ends(frames[std::min(i + 8, frames.size() - 1)]);
      batch.blaming(batch.records[i], [&] { guarded_copy(to, frames[i]); });
      each.push_back({to, frames[i].size});
      to += frames[i].size;
    }
  }

  Buffer bytes;
  std::vector<Room> each;
};

void write_lines(const Batch& batch, const std::vector<Room>& lines, Outputs& outputs) {
  outputs.add_strings(batch.column.first_slot, {static_cast<int64_t>(lines.size())});
  for (Room line : lines) {
    if (line.size && line.data[line.size - 1] == '\n') --line.size;
    // tf.data drops a carriage return wherever in the line it stands.
    line.size = std::remove(line.data, line.data + line.size, '\r') - line.data;
    copy_bytes(outputs.next_string(line.size), line.data, line.size);
  }
}

void write_rows(Batch& batch, const std::vector<Room>& rows, Outputs& outputs) {
  const CsvFormat& csv = *batch.column.csv;
  std::vector<Buffer> numbers;
  for (const CsvColumn& column : csv.columns)
    numbers.emplace_back(rows.size() * column.number_bytes());
  std::vector<std::vector<std::string_view>> strings(csv.columns.size());
  std::vector<std::string_view> fields;
  int64_t good = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    try {
      csv.split(rows[i], fields);
      for (size_t n = 0; n < csv.columns.size(); ++n) {
        const CsvColumn& column = csv.columns[n];
        if (const uint64_t bytes = column.number_bytes()) {
          csv.write_number(column, fields[column.field], numbers[n].data.get() + good * bytes);
        } else {
          strings[n].resize(good);  // A bad row may have left a field.
          strings[n].push_back(csv.string(column, fields[column.field]));
        }
      }
      ++good;
    } catch (const Damaged& problem) {
      if (csv.skips_bad_rows) continue;
      const Record& record = batch.records[i];
      throw BadRow(batch.blaming(record, [&] { return batch.describe_line(record); }) + ": " +
                   problem.what() + ", or skip such rows with ignore_errors().");
    }
  }
  for (size_t n = 0; n < csv.columns.size(); ++n) {
    const int slot = batch.column.first_slot + n;
    if (const uint64_t bytes = csv.columns[n].number_bytes()) {
      copy_bytes(outputs.add_numbers(slot, {good}, bytes), numbers[n].data.get(), good * bytes);
      continue;
    }
    outputs.add_strings(slot, {good});
    for (int64_t i = 0; i < good; ++i) {
      const std::string_view text = strings[n][i];
      copy_bytes(outputs.next_string(text.size()), text.data(), text.size());
    }
  }
}

}  // namespace

void write_frames(Batch& batch, Outputs& outputs) {
  const std::vector<View> frames = find_frames(batch);
  if (batch.column.csv) {
    write_rows(batch, Copies(batch, frames).each, outputs);
  } else if (batch.column.like().encoding == Encoding::kLine) {
    write_lines(batch, Copies(batch, frames).each, outputs);
  } else {
    write_payloads(batch, frames, outputs);
  }
}

}  // namespace tfra

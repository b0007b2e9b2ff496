// The file of a store: a table of addresses, and a log of checksummed records. docs/formats.md has
// its format.
#pragma once

#include <mutex>
#include <vector>

#include "basics.h"

namespace tfra {

constexpr uint64_t kChecksumBytes = 4, kCountBytes = 8;

// Takes `size` bytes off the front.
inline View next(View& rest, uint64_t size) {
  const View front = rest.part(0, size);
  rest = rest.from(size);
  return front;
}

inline uint64_t next_count(View& rest) { return next(rest, kCountBytes).little<uint64_t>(0); }

// One tensor of a record.
struct Field {
  uint64_t item_bytes;  // 0 for strings
  bool varies;          // in its number of items, so that it comes flat
  std::vector<int64_t> shape;
  uint64_t items = 1;

  uint64_t bytes() const { return items * item_bytes; }
};

// One tensor of several records, end to end.
struct Values {
  View numbers;
  std::vector<View> strings;
  std::vector<uint64_t> starts;  // of each record's items and of the end, if their number varies
};

struct Records {
  Integers indices;
  std::vector<Values> fields;
};

// Excludes other threads and processes from some numbers, while it lives.
class ByteLocks {
 public:
  explicit ByteLocks(const std::string& path);
  ~ByteLocks();

  bool take(int64_t number, bool wait);

 private:
  int descriptor_;
};

class StoreFile {
 public:
  // With no path it is in memory. tfra/native/stores.py writes the words.
  StoreFile(const std::string& path, Integers words);
  ~StoreFile();

  // Of the log, if its oldest records make room for new ones. Whoever comes first decides it.
  uint64_t capacity() const { return capacity_; }
  const std::vector<Field>& fields() const { return fields_; }
  bool has_fixed_records() const { return fixed_bytes_; }
  std::string path() const;
  uint64_t log_bytes() const;

  uint64_t size_of(View record) const;
  // What the checksum of a record's bytes starts from.
  uint32_t first_checksum(int64_t index) const;

  struct Located {
    std::shared_ptr<const uint8_t> mapping;  // which keeps the views valid
    View file;
    std::vector<View> records;  // empty for each that the table does not have, and not yet checked
  };
  Located locate(Integers indices);

  // The given rows of `records`, as they would stand in the file.
  Buffer sealed(const Records& records, const std::vector<size_t>& rows) const;
  // Adds them to the file, or throws std::system_error.
  void put(const Records& records) const;

 private:
  std::shared_ptr<const uint8_t> mapping_of(uint64_t size);
  void prepare();
  template <class Write>
  void encode(const Records& records, size_t row, Write&& write) const;
  uint64_t sealed_size(const Records& records, size_t row) const;
  void seal(const Records& records, size_t row, uint64_t size, uint8_t* to) const;
  uint64_t claim(uint64_t size) const;

  int descriptor_;
  int memory_owner_ = 0;  // the process, if it is in memory
  uint64_t key_, length_, log_start_, capacity_;
  std::vector<Field> fields_;
  uint64_t fixed_bytes_ = 0;  // of a record, unless they differ

  std::mutex mutex_;
  std::shared_ptr<const uint8_t> mapping_;
  uint64_t mapped_bytes_ = 0;
};

}  // namespace tfra

// The file of a store: a table of addresses, and a log of checksummed records. docs/caches.md has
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
struct Part {
  uint64_t item_bytes;  // 0 for strings
  bool varies;          // in its number of items, so that it comes flat
  std::vector<int64_t> shape;
  uint64_t items = 1;

  uint64_t bytes() const { return items * item_bytes; }
};

class StoreFile {
 public:
  // tfra/native/stores.py writes the words. The descriptor is duplicated.
  StoreFile(int descriptor, Integers words);
  ~StoreFile();

  const std::vector<Part>& parts() const { return parts_; }
  bool has_fixed_records() const { return fixed_bytes_; }
  std::string path() const;

  uint64_t size_of(View record) const;
  // What the checksum of a record's bytes starts from.
  uint32_t first_checksum(int64_t index) const;

  struct Located {
    std::shared_ptr<const uint8_t> mapping;  // which keeps the views valid
    View file;
    std::vector<View> records;  // empty for each that the table does not have, and not yet checked
  };
  Located locate(Integers indices);

  // Records that have no checksums yet. If all have one size there is a strip of bytes for each
  // tensor, and otherwise one strip with the records end to end.
  struct Records {
    Integers indices;
    std::vector<View> strips;

    uint64_t sealed_bytes() const;
  };
  // Writes them as they would stand in the file.
  void seal(Records records, uint8_t* to) const;
  // Adds them to the file, or throws std::system_error. They must fit its capacity.
  void put(Records records) const;

 private:
  std::shared_ptr<const uint8_t> mapping_of(uint64_t size);
  uint64_t next_size(const Records& records) const;
  void seal_next(Records& records, uint8_t* to) const;
  uint64_t claim(uint64_t size) const;

  int descriptor_;
  uint64_t key_, length_, log_start_, capacity_;
  std::vector<Part> parts_;
  uint64_t fixed_bytes_ = 0;  // of a record, unless they differ

  std::mutex mutex_;
  std::shared_ptr<const uint8_t> mapping_;
  uint64_t mapped_bytes_ = 0;
};

}  // namespace tfra

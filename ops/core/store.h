// A store: a file of checksummed records that fills on demand. docs/caches.md has its format.
#pragma once

#include <deque>
#include <map>

#include "values.h"

namespace tfra {

// One tensor of a record.
struct Part {
  uint64_t item_bytes;  // 0 for strings
  bool varies;          // in its number of items, so that it comes flat
  std::vector<int64_t> shape;
  uint64_t items = 1;
};

class Store {
 public:
  // What the filler is to do about records that are absent or damaged.
  enum class Need {
    kSoon,    // Start on them, and return the first index and the end of each run that will come.
    kNow,     // Add them to the file, or return them as they would stand there, end to end.
    kAtLast,  // Return them.
  };
  using Filler = std::function<View(const std::vector<int64_t>& indices, Need)>;

  // tfra/native/stores.py writes the words. The descriptor is duplicated.
  Store(int descriptor, Integers words, Filler filler);
  ~Store();

  static void add(int64_t id, std::shared_ptr<Store> store);
  static std::shared_ptr<Store> find(int64_t id);
  static void remove(int64_t id);

  // `cached_share` of the file may stay in the page cache. The rest is read past it.
  void read(Integers indices, double cached_share, Outputs& outputs);
  void read_ahead(Integers indices, double cached_share);
  // Tells the filler of those that are absent, unless it has started on them lately.
  void fill_ahead(Integers indices);

  std::vector<int64_t> missing(Integers indices);

  // Records that have no checksums yet. If all have one size there is a strip of bytes for each
  // tensor, and otherwise one strip with the records end to end.
  struct Records {
    Integers indices;
    std::vector<View> strips;

    uint64_t sealed_bytes() const;
  };
  // Writes them as they would stand in the file.
  void seal(Records records, uint8_t* to) const;
  // Adds them to the file, or throws std::system_error.
  void put(Records records) const;

 private:
  class Map;
  // By a record's place in the request. The copy is what is checked, since another process may be
  // writing over the original.
  struct Take {
    std::function<void(size_t, View)> copy;
    std::function<bool(size_t)> is_sound;
  };

  std::shared_ptr<const Map> map();
  uint64_t size_of(View record) const;
  uint32_t first_checksum(int64_t index) const;
  uint64_t next_size(const Records& records) const;
  void seal_next(Records& records, uint8_t* to) const;
  uint64_t claim(uint64_t size) const;
  std::vector<View> locate(const Map& map, const std::vector<int64_t>& indices) const;
  std::vector<size_t> take_stored(const std::vector<int64_t>& indices, double cached_share,
                                  const Take& take);
  Take whole_copies(Integers indices, std::vector<Buffer>& copies) const;
  void take_all(Integers indices, double cached_share, const Take& take);
  void read_fixed(Integers indices, double cached_share, Outputs& outputs);
  void read_varying(Integers indices, double cached_share, Outputs& outputs);

  int descriptor_;
  Filler filler_;
  uint64_t key_, length_, log_start_, capacity_;
  std::vector<Part> parts_;
  uint64_t fixed_bytes_ = 0;  // of a record, unless they differ
  Coldness coldness_;

  std::mutex mutex_;
  std::shared_ptr<const Map> map_;
  std::map<int64_t, int64_t> coming_;  // the first index of each run, by its end
  std::deque<int64_t> oldest_first_;   // the same ends
};

}  // namespace tfra

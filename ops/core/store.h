// A store: records that are checked as they are read, and filled in where absent or damaged.
#pragma once

#include <deque>
#include <map>

#include "registry.h"
#include "store_file.h"
#include "values.h"

namespace tfra {

class Store {
 public:
  // What the filler is to do about records that are absent or damaged.
  enum class Need {
    kSoon,    // Start on them, and return the first index and the end of each run that will come.
    kNow,     // Add them to the file.
    kAtLast,  // Return them as they would stand there, end to end.
  };
  using Filler = std::function<View(const std::vector<int64_t>& indices, Need)>;

  Store(const std::string& path, Integers words, Filler filler)
      : file(path, words), filler_(std::move(filler)) {}

  StoreFile file;
  std::atomic<int> write_error{0};               // the errno with which `keep` last failed
  std::atomic<uint64_t> most_bytes{UINT64_MAX};  // of records, from which on `keep` adds none

  // `cached_share` of the file may stay in the page cache. The rest is read past it.
  void read(Integers indices, double cached_share, Outputs& outputs);
  void read_ahead(Integers indices, double cached_share);
  // Tells the filler of those that are absent, unless it has started on them lately.
  void fill_ahead(Integers indices);

  // Each once.
  std::vector<int64_t> missing(Integers indices);

  // For a store that a graph fills. If one is absent or damaged, the outputs are of no use.
  bool read_if_present(Integers indices, Outputs& outputs);
  // Adds them, if there is room.
  void keep(const Records& records);
  // `read`, of records that are present or else `given`.
  void read_with(Integers indices, const Records& given, Outputs& outputs);

 private:
  // By a record's place in the request. The copy is what is checked, since another process may be
  // writing over the original.
  struct Take {
    std::function<void(size_t, View)> copy;
    std::function<bool(size_t)> is_sound;
  };

  std::vector<size_t> take_stored(const std::vector<int64_t>& indices, double cached_share,
                                  const Take& take);
  Take whole_copies(Integers indices, std::vector<Buffer>& copies) const;
  // These return whether they got all, which they do if there is a filler.
  bool take_all(Integers indices, double cached_share, const Filler& filler, const Take& take);
  bool read_fixed(Integers indices, double cached_share, const Filler& filler, Outputs& outputs);
  bool read_varying(Integers indices, double cached_share, const Filler& filler, Outputs& outputs);
  bool read(Integers indices, double cached_share, const Filler& filler, Outputs& outputs);

  Filler filler_;
  Coldness coldness_;

  std::mutex mutex_;
  std::map<int64_t, int64_t> coming_;  // the first index of each run, by its end
  std::deque<int64_t> oldest_first_;   // the same ends
};

extern Registry<Store>& open_stores;

}  // namespace tfra

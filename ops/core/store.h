// A store: records that are checked as they are read, and filled in where absent or damaged.
#pragma once

#include <deque>
#include <map>

#include "store_file.h"
#include "values.h"

namespace tfra {

class Store {
 public:
  // What the filler is to do about records that are absent or damaged.
  enum class Need {
    kSoon,    // Start on them, and return the first index and the end of each run that will come.
    kNow,     // Add them to the file, or return them as they would stand there, end to end.
    kAtLast,  // Return them.
  };
  using Filler = std::function<View(const std::vector<int64_t>& indices, Need)>;

  Store(int descriptor, Integers words, Filler filler)
      : file(descriptor, words), filler_(std::move(filler)) {}

  StoreFile file;

  static void add(int64_t id, std::shared_ptr<Store> store);
  static std::shared_ptr<Store> find(int64_t id);
  static void remove(int64_t id);

  // `cached_share` of the file may stay in the page cache. The rest is read past it.
  void read(Integers indices, double cached_share, Outputs& outputs);
  void read_ahead(Integers indices, double cached_share);
  // Tells the filler of those that are absent, unless it has started on them lately.
  void fill_ahead(Integers indices);

  std::vector<int64_t> missing(Integers indices);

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
  void take_all(Integers indices, double cached_share, const Take& take);
  void read_fixed(Integers indices, double cached_share, Outputs& outputs);
  void read_varying(Integers indices, double cached_share, Outputs& outputs);

  Filler filler_;
  Coldness coldness_;

  std::mutex mutex_;
  std::map<int64_t, int64_t> coming_;  // the first index of each run, by its end
  std::deque<int64_t> oldest_first_;   // the same ends
};

}  // namespace tfra

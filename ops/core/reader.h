// Reads batches of a source. One reader serves any number of threads.
#pragma once

#include "patch.h"
#include "values.h"

namespace tfra {

class Reader {
 public:
  Reader(const int64_t* layout, size_t words);
  ~Reader() { let_go(); }

  // The reader with this id, which is made from the layout if nobody holds it yet.
  static std::shared_ptr<Reader> shared(int64_t id, const int64_t* layout, size_t words);

  // A pin keeps a reader's maps and cached chunks from one pass to the next.
  static void pin(int64_t id);
  static void unpin(int64_t id);

  // `cached_share` of each file may stay in the page cache. The rest is read past it.
  void read(Integers indices, double cached_share, Outputs& outputs);

  // The same for many neighbours at once, or from remote files.
  void read_in_bulk(Integers indices, Fetch fetch, Outputs& outputs);

  // Starts reading from the disk for a later `read`. Does nothing while the page cache serves.
  // It cannot tell that of a network file system, which needs `always`.
  void read_ahead(Integers indices, double cached_share, bool always = false);
  void decode_ahead(Integers indices);

 private:
  void let_go();
  // Of the columns that are read whole, and of those that the layout's tiling cuts.
  std::deque<Batch> batches(FilesInUse& files, Integers indices, double cached_share);
  std::deque<Patches> patches(FilesInUse& files, Integers indices);
  std::vector<Integers> parts_of(Integers indices) const;

  using ReadPart = std::function<void(Integers indices, FilesInUse& files, Outputs& outputs)>;
  void read_in_parts(Integers indices, const Fetch& fetch, Outputs& outputs, const ReadPart& read);

  Layout layout_;
  uint64_t first_cache_owner_;
  std::deque<RecordCache> record_caches_;  // by column
  Coldness coldness_;
};

}  // namespace tfra

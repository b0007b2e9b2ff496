// Reads that bypass the page cache, many at a time, for data that is larger than memory.
#pragma once

#include <vector>

#include "basics.h"

namespace tfra {

// The first `cached_share` of a mapped `file` is left to the page cache.
inline bool is_read_directly(View file, double cached_share, View part) {
  return cached_share < 1 && part.size && part.data - file.data >= cached_share * file.size;
}

// One at a time on a thread. What it has read lasts until the thread's next one runs.
class DirectReads {
 public:
  // `part` lies in `file`, the map of `path`.
  void add(const std::string& path, View file, double cached_share, View& part) {
    if (is_read_directly(file, cached_share, part)) {
      wanted_.push_back({&path, static_cast<uint64_t>(part.data - file.data), &part});
    }
  }

  // Points each part at a copy of its bytes. One that the kernel, a container or the file system
  // refuses stays as it is, and is asked of the page cache.
  void run();

 private:
  struct Wanted {
    const std::string* path;
    uint64_t offset;
    View* part;
  };
  std::vector<Wanted> wanted_;
};

}  // namespace tfra

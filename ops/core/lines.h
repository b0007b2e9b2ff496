// Tells on which line of a text file a byte lies, for messages.
#pragma once

#include <mutex>
#include <vector>

#include "basics.h"

namespace tfra {

// It remembers its counts, since whoever ignores errors may meet a great many.
class LineCounter {
 public:
  // From 1. A line ends at \n, \r\n or \r.
  uint64_t line_at(View mapped, uint64_t offset);

 private:
  std::mutex mutex_;
  std::vector<uint64_t> before_block_{0};
};

}  // namespace tfra

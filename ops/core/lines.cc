#include "lines.h"

#include "file.h"
#include "guard.h"

namespace tfra {
namespace {

constexpr uint64_t kCountedBlockBytes = 64 << 10;

uint64_t line_breaks(View mapped, uint64_t start, uint64_t size) {
  will_need(mapped.part(start, size));
  uint64_t count = 0;
  guarded([&] {
    uint8_t last = start ? mapped.data[start - 1] : 0;
    for (uint64_t at = start; at < start + size; ++at) {
      const uint8_t byte = mapped.data[at];
      count += byte == '\r' || (byte == '\n' && last != '\r');
      last = byte;
    }
  });
  return count;
}

}  // namespace

uint64_t LineCounter::line_at(View mapped, uint64_t offset) {
  const uint64_t block = offset / kCountedBlockBytes, rest = offset % kCountedBlockBytes;
  std::lock_guard lock(mutex_);
  while (before_block_.size() <= block) {
    const uint64_t start = (before_block_.size() - 1) * kCountedBlockBytes;
    before_block_.push_back(before_block_.back() + line_breaks(mapped, start, kCountedBlockBytes));
  }
  return 1 + before_block_[block] + line_breaks(mapped, offset - rest, rest);
}

}  // namespace tfra

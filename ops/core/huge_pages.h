// Asks for huge pages behind large blocks of memory.
#pragma once

#include <sys/mman.h>

#include "basics.h"

namespace tfra {

// malloc gives large blocks back to the system, and faulting one in anew costs more than filling
// it.
inline void prefer_huge_pages(Room room) {
  constexpr uintptr_t kHugeBytes = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(room.data);
  const uintptr_t first = (start + kHugeBytes - 1) & -kHugeBytes;
  const uintptr_t end = (start + room.size) & -kHugeBytes;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

}  // namespace tfra

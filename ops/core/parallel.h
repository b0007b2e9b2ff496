// Spreads one batch's decoding over the cores that other batches leave idle.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

namespace tfra {

// How many the process may use. Python knows a container's limit, and sets it.
inline std::atomic<int> cores{2};

// Calls `task` with 0 to count - 1, here and on up to `helpers` more threads. Throws the first
// failure, once no call is running.
void parallel_for(size_t count, size_t helpers, const std::function<void(size_t)>& task);

}  // namespace tfra

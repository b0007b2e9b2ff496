#include "parallel.h"

#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace tfra {
namespace {

std::atomic<int> helpers_at_work{0};

bool hire() {
  if (++helpers_at_work < cores) return true;
  --helpers_at_work;
  return false;
}

}  // namespace

void parallel_for(size_t count, size_t helpers, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next{0};
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t i; (i = next++) < count;) task(i);
    } catch (...) {
      next = count;
      std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  std::vector<std::thread> threads;
  while (threads.size() < helpers && threads.size() + 1 < count && hire()) {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {  // out of threads: the others do its share
      --helpers_at_work;
      break;
    }
  }
  work();
  for (auto& thread : threads) thread.join();
  helpers_at_work -= threads.size();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tfra

#include "parallel.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace tfra {
namespace {

struct Job {
  std::function<void()> work;
  size_t at_work = 0;
};

// One thread fewer than there are cores, since the caller works too.
class Pool {
 public:
  void run(Job& job, size_t helpers) {
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < helpers; ++i) wanted_.push_back(&job);
    try {
      for (; idle_ < wanted_.size() && threads_ + 1 < cores; ++threads_, ++idle_) {
        std::thread([this] { serve(); }).detach();
      }
    } catch (const std::system_error&) {
      // Out of threads: the others do its share.
    }
    offered_.notify_all();
    lock.unlock();
    job.work();
    lock.lock();
    wanted_.erase(std::remove(wanted_.begin(), wanted_.end(), &job), wanted_.end());
    ended_.wait(lock, [&] { return !job.at_work; });
  }

 private:
  void serve() {
    for (std::unique_lock lock(mutex_);; ++idle_) {
      offered_.wait(lock, [&] { return !wanted_.empty(); });
      Job& job = *wanted_.front();
      wanted_.pop_front();
      --idle_;
      ++job.at_work;
      lock.unlock();
      job.work();
      lock.lock();
      if (!--job.at_work) ended_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_, ended_;
  std::deque<Job*> wanted_;
  size_t idle_ = 0;
  int threads_ = 0;
};

}  // namespace

void parallel_for(size_t count, size_t helpers, const std::function<void(size_t)>& task) {
  std::atomic<size_t> next{0};
  std::mutex mutex;
  std::exception_ptr failure;
  Job job{[&] {
    try {
      for (size_t i; (i = next++) < count;) task(i);
    } catch (...) {
      next = count;
      std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  }};
  static Pool& pool = *new Pool;  // outlives its threads
  helpers = std::min({helpers, count - (count > 0), static_cast<size_t>(cores - 1)});
  helpers ? pool.run(job, helpers) : job.work();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tfra

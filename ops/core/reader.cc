#include "reader.h"

#include <sys/resource.h>

#include <map>

#include "guard.h"

namespace tfra {
namespace {

struct Registration {
  std::weak_ptr<Reader> reader;
  int pins = 0;
  std::shared_ptr<Reader> pinned;
};

std::mutex registry_mutex;
auto& registry = *new std::map<int64_t, Registration>;  // outlives threads that run at exit

// Rises whenever this thread makes the kernel read from a disk or a network.
int64_t disk_activity() {
  rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_inblock + usage.ru_majflt;
}

}  // namespace

Reader::Reader(const int64_t* layout, size_t words)
    : layout_(layout, words),
      first_cache_owner_(Cache::instance().new_owners(layout_.files.size())) {}

std::shared_ptr<Reader> Reader::shared(int64_t id, const int64_t* layout, size_t words) {
  std::lock_guard lock(registry_mutex);
  Registration& registration = registry[id];
  auto reader = registration.reader.lock();
  if (!reader) registration.reader = reader = std::make_shared<Reader>(layout, words);
  if (registration.pins) registration.pinned = reader;
  return reader;
}

void Reader::pin(int64_t id) {
  std::lock_guard lock(registry_mutex);
  Registration& registration = registry[id];
  ++registration.pins;
  registration.pinned = registration.reader.lock();
}

void Reader::unpin(int64_t id) {
  std::unique_lock lock(registry_mutex);
  if (--registry[id].pins > 0) return;
  const auto reader = registry[id].reader.lock();
  registry.erase(id);
  lock.unlock();
  // TensorFlow may cache a kernel, and so its reader, long after the dataset has gone.
  if (reader) reader->let_go();
}

void Reader::let_go() {
  for (File& file : layout_.files) file.unmap();
  Cache::instance().forget_owners(first_cache_owner_, layout_.files.size());
}

void Reader::read(const int64_t* indices, size_t count, Outputs& outputs) {
  const int64_t activity = disk_activity();
  install_bus_guard();
  FilesInUse files;
  try {
    std::deque<Batch> batches;
    for (const Column& column : layout_.columns) {
      batches.emplace_back(layout_, first_cache_owner_, files, column, indices, count);
    }
    write_values(batches, coldness_ > 0, outputs);
  } catch (const Damaged&) {
    files.check_unchanged();  // the likelier cause, and the better message
    throw;
  }
  files.check_unchanged();
  records_read += count;
  if (disk_activity() != activity) coldness_ = kQuietBatchesUntilWarm;
}

void Reader::read_ahead(const int64_t* indices, size_t count) {
  if (coldness_ <= 0) return;
  install_bus_guard();
  const int64_t activity = disk_activity();
  FilesInUse files;
  try {
    for (const Column& column : layout_.columns) {
      Batch(layout_, first_cache_owner_, files, column, indices, count).read_ahead();
    }
  } catch (const std::runtime_error&) {
    // `read` meets the same trouble and reports it, at the right place in the stream.
  }
  if (disk_activity() != activity) {
    coldness_ = kQuietBatchesUntilWarm;
  } else {
    --coldness_;
  }
}

}  // namespace tfra

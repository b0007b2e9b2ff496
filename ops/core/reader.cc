#include "reader.h"

#include <algorithm>
#include <map>

#include "guard.h"
#include "joined_outputs.h"

namespace tfra {
namespace {

struct Registration {
  std::weak_ptr<Reader> reader;
  int pins = 0;
  std::shared_ptr<Reader> pinned;
};

std::mutex registry_mutex;
auto& registry = *new std::map<int64_t, Registration>;  // outlives threads that run at exit

}  // namespace

Reader::Reader(const int64_t* layout, size_t words)
    : layout_(layout, words),
      first_cache_owner_(Cache::instance().new_owners(layout_.files.size())) {
  for (const Column& column : layout_.columns) {
    record_caches_.emplace_back(column.length, column.filtered_bytes);
  }
}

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
  for (RecordCache& each : record_caches_) each.clear();
  Cache::instance().forget_owners(first_cache_owner_, layout_.files.size());
}

std::deque<Batch> Reader::batches(FilesInUse& files, Integers indices, double cached_share) {
  install_bus_guard();
  std::vector<int64_t> records;
  if (layout_.tiling.total > 1) {
    for (size_t i = 0; i < indices.size; ++i) {
      records.push_back(layout_.tiling.record_of(indices.data[i]));
    }
    indices.data = records.data();
  }
  std::deque<Batch> made;
  for (size_t n = 0; n < layout_.columns.size(); ++n) {
    if (layout_.columns[n].tiling.cuts(layout_.columns[n].like())) continue;
    made.emplace_back(layout_, first_cache_owner_, files, layout_.columns[n], record_caches_[n],
                      indices, cached_share);
  }
  return made;
}

std::deque<Patches> Reader::patches(FilesInUse& files, Integers indices) {
  std::deque<Patches> made;
  for (const Column& column : layout_.columns) {
    if (!column.tiling.cuts(column.like())) continue;
    made.emplace_back(layout_, first_cache_owner_, files, column, indices);
  }
  return made;
}

// A read holds a map of each of its files until it ends, and a process may have only so many.
std::vector<Integers> Reader::parts_of(Integers indices) const {
  constexpr size_t kPartSize = 1024;  // even, since runs come as pairs
  const size_t files = std::min(layout_.files.size(), indices.size * layout_.columns.size());
  if (files <= kPartSize || has_room_to_map(files)) return {indices};
  std::vector<Integers> parts;
  for (size_t at = 0; at < indices.size; at += kPartSize) {
    parts.push_back({indices.data + at, std::min(kPartSize, indices.size - at)});
  }
  return parts;
}

void Reader::read_in_parts(Integers indices, const Fetch& fetch, Outputs& outputs,
                           const ReadPart& read) {
  const std::vector<Integers> parts = parts_of(indices);
  JoinedOutputs joined;
  for (const Integers part : parts) {
    FilesInUse files(fetch);
    try {
      read(part, files, parts.size() == 1 ? outputs : joined);
    } catch (const Damaged&) {
      files.check_unchanged();  // the likelier cause, and the better message
      throw;
    }
    files.check_unchanged();
  }
  joined.move_to(outputs);
  records_read += indices.size;
}

void Reader::read(Integers indices, double cached_share, Outputs& outputs) {
  const Coldness::Watch watch(coldness_);
  read_in_parts(indices, nullptr, outputs, [&](Integers part, FilesInUse& files, Outputs& to) {
    auto all = batches(files, part, cached_share);
    write_values(all, coldness_.is_cold(), to);
    for (Patches& each : patches(files, part)) each.write(to);
  });
}

void Reader::read_in_bulk(Integers indices, Fetch fetch, Outputs& outputs) {
  const bool is_local = !fetch;
  read_in_parts(indices, fetch, outputs, [&](Integers part, FilesInUse& files, Outputs& to) {
    auto all = batches(files, part, 1);
    for (Batch& batch : all) is_local ? batch.read_ahead() : batch.need_all_but_runs();
    write_values(all, is_local, to);
    for (Patches& each : patches(files, part)) each.write(to);
  });
}

void Reader::read_ahead(Integers indices, double cached_share, bool always) {
  if (!always && !coldness_.counts_down()) return;
  const Coldness::Watch watch(coldness_);
  try {
    for (const Integers part : parts_of(indices)) {
      FilesInUse files;
      for (Batch& batch : batches(files, part, cached_share)) batch.read_ahead();
      for (Patches& each : patches(files, part)) each.read_ahead();
    }
  } catch (const std::runtime_error&) {
    // `read` meets the same trouble and reports it, at the right place in the stream.
  }
}

void Reader::decode_ahead(Integers indices) {
  try {
    for (const Integers part : parts_of(indices)) {
      FilesInUse files;
      for (Batch& batch : batches(files, part, 1)) batch.decode_ahead();
    }
  } catch (const std::runtime_error&) {
    // As in `read_ahead`.
  }
}

}  // namespace tfra

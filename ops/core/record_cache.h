// The decoded records of one column, where each is a chunk of its own. They are many and small, so
// they are packed into slabs, which are what the `Cache` holds and evicts.
#pragma once

#include <cstdlib>

#include "cache.h"

namespace tfra {

class RecordCache {
 public:
  // The column's records have `total_bytes` once decoded.
  RecordCache(uint64_t length, double total_bytes) : length_(length), total_bytes_(total_bytes) {}

  // Where each record's bytes start, or null.
  std::vector<std::shared_ptr<const uint8_t>> find(const std::vector<int64_t>& indices);

  // Copies a record in. Returns false if no more are worth keeping.
  bool keep(int64_t index, View record);

  void clear();

 private:
  struct Place {
    uint32_t slab;  // counted from 1, so that zeros mean nowhere
    uint32_t offset;
  };

  Cache::Value slab_at(Place place) const;
  Cache::Value slab_with_room(uint64_t bytes);

  const uint64_t owner_ = Cache::instance().new_owners(1), length_;
  const double total_bytes_;

  std::mutex mutex_;
  std::unique_ptr<Place[], void (*)(void*)> places_{nullptr, std::free};  // by index
  std::vector<std::weak_ptr<const Buffer>> slabs_;
  uint64_t filled_ = 0;      // of the last slab
  uint64_t slab_bytes_ = 0;  // of all so far
};

}  // namespace tfra

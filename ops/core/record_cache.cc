#include "record_cache.h"

#include <algorithm>

#include "huge_pages.h"

namespace tfra {

std::vector<std::shared_ptr<const uint8_t>> RecordCache::find(const std::vector<int64_t>& indices) {
  std::vector<std::shared_ptr<const uint8_t>> found(indices.size());
  std::lock_guard lock(mutex_);
  if (!places_) return found;
  for (const int64_t index : indices) __builtin_prefetch(&places_[index]);
  for (size_t i = 0; i < indices.size(); ++i) {
    const Place place = places_[indices[i]];
    if (const auto slab = slab_at(place)) found[i] = {slab, slab->data.get() + place.offset};
  }
  return found;
}

bool RecordCache::keep(int64_t index, View record) {
  std::unique_lock lock(mutex_);
  if (places_ && slab_at(places_[index])) return true;
  const Cache::Value slab = slab_with_room(record.size);
  if (!slab) return false;
  const Place place{static_cast<uint32_t>(slabs_.size()), static_cast<uint32_t>(filled_)};
  filled_ += record.size;
  lock.unlock();
  copy_bytes(slab->data.get() + place.offset, record.data, record.size);
  lock.lock();
  // calloc's pages take no memory until they are written.
  if (!places_) places_.reset(static_cast<Place*>(std::calloc(length_, sizeof(Place))));
  if (places_) places_[index] = place;
  return places_ != nullptr;
}

void RecordCache::clear() {
  std::lock_guard lock(mutex_);
  Cache::instance().forget_owners(owner_, 1);
  places_.reset();
}

Cache::Value RecordCache::slab_at(Place place) const {
  return place.slab ? slabs_[place.slab - 1].lock() : nullptr;
}

// Slabs double in size, so that a few records take little of the budget.
Cache::Value RecordCache::slab_with_room(uint64_t bytes) {
  constexpr uint64_t kLargestSlab = 64 << 20, kFewestSlabs = 8;
  Cache& cache = Cache::instance();
  Cache::Value slab = slabs_.empty() ? nullptr : slabs_.back().lock();
  if (slab && bytes <= slab->size - filled_) return slab;
  const uint64_t wanted = std::min({slab_bytes_, kLargestSlab, cache.budget() / kFewestSlabs});
  const uint64_t size = std::max(bytes, wanted / bytes * bytes);
  if (slabs_.size() == UINT32_MAX || !cache.is_worth_keeping(size, total_bytes_)) return nullptr;
  slab = cache.find_or_make({owner_, slabs_.size()}, [&] { return Buffer(size); });
  prefer_huge_pages({slab->data.get(), size});
  slabs_.push_back(slab);
  filled_ = 0;
  slab_bytes_ += size;
  return slab;
}

}  // namespace tfra

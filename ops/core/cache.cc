#include "cache.h"

#include <algorithm>
#include <utility>

namespace tfra {
namespace {

constexpr uint64_t kBookkeepingBytes = 192;

uint64_t cost(const Buffer& value) { return value.size + kBookkeepingBytes; }

}  // namespace

Cache& Cache::instance() {
  static Cache& cache = *new Cache;  // outlives threads that still read at exit
  return cache;
}

void Cache::forget_owners(uint64_t first, uint64_t count) {
  std::lock_guard lock(mutex_);
  const auto stays = [&](const Key& key) { return key.owner - first >= count; };
  const auto theirs = std::stable_partition(oldest_first_.begin(), oldest_first_.end(), stays);
  std::for_each(theirs, oldest_first_.end(), [&](const Key& key) { evict(key); });
  oldest_first_.erase(theirs, oldest_first_.end());
}

void Cache::set_budget(uint64_t bytes) {
  std::lock_guard lock(mutex_);
  budget_ = bytes;
  shrink_to(bytes);
}

uint64_t Cache::bytes_held() {
  std::lock_guard lock(mutex_);
  return held_;
}

bool Cache::is_worth_keeping(uint64_t bytes, double total) const {
  constexpr double kLeastShareHeld = 1.0 / 16;
  if (total <= budget_) return true;
  return total * kLeastShareHeld <= budget_ && held_ + bytes + kBookkeepingBytes <= budget_;
}

std::vector<Cache::Value> Cache::find(const std::vector<Key>& keys) {
  std::vector<Value> values(keys.size());
  std::lock_guard lock(mutex_);
  for (size_t i = 0; i < keys.size(); ++i) values[i] = touch(keys[i]);
  return values;
}

Cache::Value Cache::find_or_make(const Key& key, const std::function<Buffer()>& make) {
  std::unique_lock lock(mutex_);
  while (true) {
    if (Value value = touch(key)) return value;
    const auto other = making_.find(key);
    if (other == making_.end()) break;
    const auto theirs = other->second;
    made_.wait(lock, [&] { return theirs->done; });
    if (theirs->value) return theirs->value;
  }
  const auto ours = making_[key] = std::make_shared<Making>();
  lock.unlock();
  Value value;
  std::exception_ptr failure;
  try {
    value = std::make_shared<const Buffer>(make());
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  *ours = {true, value};
  making_.erase(key);
  made_.notify_all();
  if (failure) std::rethrow_exception(failure);
  if (cost(*value) <= budget_) {
    shrink_to(budget_ - cost(*value));
    entries_[key] = {value};
    oldest_first_.push_back(key);
    held_ += cost(*value);
  }
  return value;
}

Cache::Value Cache::touch(const Key& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.used = true;
  return found->second.value;
}

void Cache::evict(const Key& key) { held_ -= cost(*entries_.extract(key).mapped().value); }

void Cache::shrink_to(uint64_t bytes) {
  while (held_ > bytes) {
    const Key oldest = oldest_first_.front();
    oldest_first_.pop_front();
    if (std::exchange(entries_.at(oldest).used, false)) {
      oldest_first_.push_back(oldest);
    } else {
      evict(oldest);
    }
  }
}

}  // namespace tfra

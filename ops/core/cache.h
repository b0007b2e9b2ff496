// Decoded chunks and heap listings, under one budget. The oldest goes first, unless it was used
// since it last came up.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "basics.h"

namespace tfra {

class Cache {
 public:
  using Value = std::shared_ptr<const Buffer>;

  struct Key {
    uint64_t owner;    // unique in the process, so that two files never share a key
    uint64_t address;  // in the owner's file
    bool operator==(const Key& other) const {
      return owner == other.owner && address == other.address;
    }
  };

  static Cache& instance();

  // The first of `count` consecutive owner numbers that nobody else has.
  uint64_t new_owners(uint64_t count) { return next_owner_.fetch_add(count); }
  void forget_owners(uint64_t first, uint64_t count);

  void set_budget(uint64_t bytes);
  uint64_t budget() const { return budget_; }
  uint64_t bytes_held();

  // Whether `bytes` of a `total` that is read evenly are worth their room. If not all can be held,
  // they are worth no more than what they would push out; if little can, they are seldom found.
  bool is_worth_keeping(uint64_t bytes, double total) const;

  // Null for each key that is not held. Look-ups wait for memory, and several wait together.
  std::vector<Value> find(const std::vector<Key>& keys);

  // Threads that miss the same key at the same time wait for one call of `make`.
  Value find_or_make(const Key& key, const std::function<Buffer()>& make);

 private:
  struct Hash {
    size_t operator()(const Key& key) const noexcept {
      return key.address + key.owner * 0x9E3779B97F4A7C15;
    }
  };
  struct Entry {
    Value value;
    bool used = false;
  };
  struct Making {
    bool done = false;
    Value value;  // null if it failed
  };

  Cache() { entries_.max_load_factor(0.25); }  // most misses then end at an empty bucket

  Value touch(const Key& key);
  void evict(const Key& key);
  void shrink_to(uint64_t bytes);

  std::atomic<uint64_t> next_owner_{0};
  std::mutex mutex_;
  std::condition_variable made_;
  std::atomic<uint64_t> budget_{uint64_t{1} << 30}, held_{0};  // written under the mutex
  std::deque<Key> oldest_first_;
  std::unordered_map<Key, Entry, Hash> entries_;
  std::unordered_map<Key, std::shared_ptr<Making>, Hash> making_;
};

}  // namespace tfra

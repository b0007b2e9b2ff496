// Objects that Python opens and closes, and that kernels find by an id in their graph.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "basics.h"

namespace tfra {

template <typename Object>
class Registry {
 public:
  // `if_absent` is the error for a graph that has outlived its object.
  explicit Registry(const char* if_absent) : if_absent_(if_absent) {}

  void add(int64_t id, std::shared_ptr<Object> object) {
    std::lock_guard lock(mutex_);
    objects_[id] = std::move(object);
  }

  std::shared_ptr<Object> find(int64_t id) const {
    std::lock_guard lock(mutex_);
    const auto found = objects_.find(id);
    if (found == objects_.end()) throw Unavailable(if_absent_);
    return found->second;
  }

  void remove(int64_t id) {
    std::lock_guard lock(mutex_);
    objects_.erase(id);
  }

 private:
  const char* const if_absent_;
  mutable std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Object>> objects_;
};

}  // namespace tfra

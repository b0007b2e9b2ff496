// A cache in memory that holds TensorFlow's own tensors, and so hands them out with no copy.
#pragma once

#include <mutex>
#include <unordered_map>

#include "../core/registry.h"
#include "context.h"

namespace tfra {

class Shelf {
 public:
  // `is_text` tells, for each tensor of an element, whether it holds strings.
  Shelf(std::vector<bool> is_text, uint64_t most_bytes)
      : is_text_(std::move(is_text)), most_bytes_(most_bytes) {}

  uint64_t bytes_held() const;
  size_t count() const;

  // The ops. Their inputs are a slot or several, the id, and for `keep` an element.
  void keep(Context& context);
  void give(Context& context) const;
  void find_absent(Context& context) const;

 private:
  using Element = std::vector<Context::Tensor>;

  const std::vector<bool> is_text_;
  const uint64_t most_bytes_;  // 0 for no limit

  mutable std::mutex mutex_;
  std::unordered_map<int64_t, Element> elements_;  // None is ever taken out or changed.
  uint64_t bytes_ = 0;
};

extern Registry<Shelf>& open_shelves;

}  // namespace tfra

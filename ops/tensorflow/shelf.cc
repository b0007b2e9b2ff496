#include "shelf.h"

#include <unordered_set>

namespace tfra {

// It is never destroyed, since threads may still run at exit.
Registry<Shelf>& open_shelves =
    *new Registry<Shelf>("cached records are read only while their dataset lives");

uint64_t Shelf::bytes_held() const {
  std::lock_guard lock(mutex_);
  return bytes_;
}

size_t Shelf::count() const {
  std::lock_guard lock(mutex_);
  return elements_.size();
}

// The first element to come for a slot is the one that all get, since a map may be random.
void Shelf::keep(Context& context) {
  constexpr int kFirstTensor = 2;
  constexpr uint64_t kOverheadBytes = 256;  // of a tensor
  const int64_t slot = context.input(0).scalar();
  Element element;
  uint64_t bytes = 0;
  for (size_t n = 0; n < is_text_.size(); ++n) {
    const auto input = context.input(kFirstTensor + n);
    bytes += kOverheadBytes + input.bytes().size;
    if (is_text_[n]) {
      for (const View text : input.strings()) bytes += text.size;
    }
    element.push_back(context.shared_input(kFirstTensor + n));
  }
  const Element* given = &element;
  {
    std::lock_guard lock(mutex_);
    if (const auto found = elements_.find(slot); found != elements_.end()) {
      given = &found->second;
    } else if (!most_bytes_ || bytes_ + bytes <= most_bytes_) {
      given = &elements_.emplace(slot, std::move(element)).first->second;
      bytes_ += bytes;
    }
  }
  for (size_t n = 0; n < given->size(); ++n) context.set_output(n, (*given)[n].get());
}

void Shelf::give(Context& context) const {
  const int64_t slot = context.input(0).scalar();
  std::unique_lock lock(mutex_);
  const auto found = elements_.find(slot);
  require(found != elements_.end(), "this element failed when it was first computed");
  const Element& element = found->second;
  lock.unlock();
  for (size_t n = 0; n < element.size(); ++n) context.set_output(n, element[n].get());
}

// 1 for each slot whose element has to be computed, and else 0. Unless there is a limit, one that
// comes twice is there by the second time.
void Shelf::find_absent(Context& context) const {
  const Integers slots = context.input(0);
  auto* flags = reinterpret_cast<int64_t*>(context.add_numbers(0, {int64_t(slots.size)}, 8));
  std::unordered_set<int64_t> coming;
  std::lock_guard lock(mutex_);
  for (size_t i = 0; i < slots.size; ++i) {
    flags[i] =
        !elements_.count(slots.data[i]) && (most_bytes_ || coming.insert(slots.data[i]).second);
  }
}

}  // namespace tfra

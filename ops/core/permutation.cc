#include "permutation.h"

#include <algorithm>
#include <cmath>

namespace tfra {
namespace {

constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
constexpr uint64_t kFirst = 0xBF58476D1CE4E5B9;
constexpr uint64_t kSecond = 0x94D049BB133111EB;

uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * kFirst;
  x = (x ^ (x >> 27)) * kSecond;
  return x ^ (x >> 31);
}

uint64_t square_side(uint64_t length) {
  auto side = static_cast<uint64_t>(std::sqrt(static_cast<double>(length)));
  side = std::max<uint64_t>(side, 5) - 1;  // below the true root, whatever the rounding
  while (side * side < length) ++side;
  return side + side % 2;
}

}  // namespace

Permutation::Permutation(uint64_t length, uint64_t key, uint64_t epoch)
    : length_(length), side_(square_side(length)), rounds_(length > 4096 ? 6 : kMaxRounds) {
  const uint64_t seed = scramble(scramble(key) + epoch * kStep);
  for (int round = 0; round < rounds_; ++round) {
    round_keys_[round] = scramble(seed + (round + 1) * kStep);
  }
}

// Several values at a time, because each one alone is a chain of waiting multiplications.
template <int kLanes>
void Permutation::encrypt(uint64_t* values) const {
  uint64_t left[kLanes], right[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    left[lane] = values[lane] / side_;
    right[lane] = values[lane] % side_;
  }
  for (int round = 0; round < rounds_; ++round) {
    for (int lane = 0; lane < kLanes; ++lane) {
      uint64_t hash = (right[lane] + round_keys_[round]) * kFirst;
      hash = (hash ^ (hash >> 32)) * kSecond;
      const uint64_t sum = left[lane] + (((hash >> 32) * side_) >> 32);
      left[lane] = right[lane];
      right[lane] = std::min(sum, sum - side_);  // sum % side_: below side_ the difference wraps
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = left[lane] * side_ + right[lane];
}

void Permutation::apply(int64_t* positions, int64_t count) const {
  constexpr int kLanes = 4;
  auto* values = reinterpret_cast<uint64_t*>(positions);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) encrypt<kLanes>(values + i);
  for (; i < count; ++i) encrypt<1>(values + i);
  for (i = 0; i < count; ++i) {
    while (values[i] >= length_) encrypt<1>(values + i);
  }
}

void permute(Integers positions, Integers lengths, int64_t key, Integers epochs, int64_t* places) {
  const size_t count = positions.size;
  for (const auto& input : {lengths, epochs}) {
    if (input.size != 1 && input.size != count) throw std::invalid_argument("sizes differ");
  }
  const auto order_of = [&](size_t i) {
    return std::pair<uint64_t, uint64_t>(lengths.data[lengths.size == 1 ? 0 : i],
                                         epochs.data[epochs.size == 1 ? 0 : i]);
  };
  for (size_t first = 0, last = 0; first < count; first = last) {
    const auto order = order_of(first);
    for (; last < count && order_of(last) == order; ++last) {
      places[last] = positions.data[last];
      if (static_cast<uint64_t>(places[last]) >= order.first ||
          order.first > Permutation::kMaxLength) {
        throw std::invalid_argument("a position lies outside the shuffle");
      }
    }
    Permutation(order.first, key, order.second).apply(places + first, last - first);
  }
}

}  // namespace tfra

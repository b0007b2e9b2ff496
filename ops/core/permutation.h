// The shuffle. It is a stored format, which tfra/plan/permutation.py defines and this must equal.
#pragma once

#include "basics.h"

namespace tfra {

class Permutation {
 public:
  static constexpr uint64_t kMaxLength = uint64_t{1} << 62;

  Permutation(uint64_t length, uint64_t key, uint64_t epoch);

  // Replaces each position, which must be below the length, by its place in the order.
  void apply(int64_t* positions, int64_t count) const;

 private:
  static constexpr int kMaxRounds = 24;

  template <int kLanes>
  void encrypt(uint64_t* values) const;

  uint64_t length_;
  uint64_t side_;
  int rounds_;
  uint64_t round_keys_[kMaxRounds];
};

// Writes each position's place. Lengths and epochs are one for all positions or one for each.
void permute(Integers positions, Integers lengths, int64_t key, Integers epochs, int64_t* places);

}  // namespace tfra

// Turns a batch's stored bytes into tensors of numbers or strings.
#pragma once

#include "batch.h"

namespace tfra {

// Where tensors go. A column has a slot for its values; then, if they are variable-length arrays,
// for their lengths; then, if its shape varies, for each record's shape. What varies comes flat.
class Outputs {
 public:
  virtual ~Outputs() = default;
  virtual uint8_t* add_numbers(int slot, const std::vector<int64_t>& shape,
                               uint64_t number_bytes) = 0;
  virtual void add_strings(int slot, const std::vector<int64_t>& shape) = 0;
  // Room for the next string of the string tensor added last.
  virtual uint8_t* next_string(uint64_t size) = 0;
};

// Reverses each group of `width` bytes.
void swap_bytes(uint8_t* bytes, uint64_t size, uint64_t width);

// `cold` says that the disk is being read, so that heap objects are worth reading ahead.
void write_values(std::deque<Batch>& batches, bool cold, Outputs& outputs);

}  // namespace tfra

// Collects the outputs of several reads, and gives them on as those of one.
#pragma once

#include <map>

#include "values.h"

namespace tfra {

class JoinedOutputs : public Outputs {
 public:
  uint8_t* add_numbers(int slot, const std::vector<int64_t>& shape,
                       uint64_t number_bytes) override {
    uint64_t bytes = number_bytes;
    for (const int64_t extent : shape) bytes = times(bytes, extent);
    extend(slot, shape).number_bytes = number_bytes;
    return tensors_[slot].pieces.emplace_back(bytes).data.get();
  }
  void add_strings(int slot, const std::vector<int64_t>& shape) override {
    strings_ = &extend(slot, shape);
  }
  uint8_t* next_string(uint64_t size) override {
    return strings_->pieces.emplace_back(size).data.get();
  }

  void move_to(Outputs& outputs) {
    for (auto& [slot, tensor] : tensors_) {
      uint8_t* to = nullptr;
      if (tensor.number_bytes) {
        to = outputs.add_numbers(slot, tensor.shape, tensor.number_bytes);
      } else {
        outputs.add_strings(slot, tensor.shape);
      }
      for (Buffer& piece : tensor.pieces) {
        if (!tensor.number_bytes) to = outputs.next_string(piece.size);
        copy_bytes(to, piece.data.get(), piece.size);
        to += piece.size;
        piece = Buffer();
      }
    }
  }

 private:
  struct Tensor {
    std::vector<int64_t> shape;
    uint64_t number_bytes = 0;   // 0 for strings
    std::vector<Buffer> pieces;  // the numbers of each read, or each string
  };

  // Along its first axis.
  Tensor& extend(int slot, const std::vector<int64_t>& shape) {
    Tensor& tensor = tensors_[slot];
    const int64_t before = tensor.shape.empty() ? 0 : tensor.shape[0];
    tensor.shape = shape;
    tensor.shape[0] += before;
    return tensor;
  }

  std::map<int, Tensor> tensors_;
  Tensor* strings_ = nullptr;
};

}  // namespace tfra

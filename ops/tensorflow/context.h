// A kernel's inputs, outputs and errors, over TensorFlow's C API.
#pragma once

#include "../core/values.h"
#include "c_api.h"

namespace tfra {

using Status = std::unique_ptr<TF_Status, void (*)(TF_Status*)>;

inline Status new_status() { return {tf::TF_NewStatus(), tf::TF_DeleteStatus}; }

struct Failure {
  unsigned code;  // TensorFlow's
  std::string message;
};

// What the exception that is being handled means.
Failure current_failure();

class Context : public Outputs {
 public:
  struct Input : Integers {
    const TF_Tensor* tensor;

    int64_t scalar() const;
    View bytes() const;  // of an input of any type of number
    std::vector<View> strings() const;
  };

  // Runs a kernel's body, and reports what it throws as the op's failure.
  static void run(TF_OpKernelContext* context, const std::function<void(Context&)>& body);

  ~Context() override;

  Input input(int index);
  void forward(const Input& input, int slot = 0);

  uint8_t* add_numbers(int slot, const std::vector<int64_t>& shape, uint64_t number_bytes) override;
  void add_strings(int slot, const std::vector<int64_t>& shape) override;
  uint8_t* next_string(uint64_t size) override;

 private:
  explicit Context(TF_OpKernelContext* context) : context_(context) {}

  void* add(int slot, const std::vector<int64_t>& shape, uint64_t value_bytes, bool strings);
  void check_status() const;

  TF_OpKernelContext* context_;
  Status status_ = new_status();
  std::vector<TF_Tensor*> tensors_;
  tf::LargeString* next_string_ = nullptr;
};

}  // namespace tfra

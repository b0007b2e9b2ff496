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

  // It shares its memory with TensorFlow, which then changes nothing there.
  using Tensor = std::unique_ptr<TF_Tensor, void (*)(TF_Tensor*)>;

  // Runs a kernel's body, and reports what it throws as the op's failure.
  static void run(TF_OpKernelContext* context, const std::function<void(Context&)>& body);

  ~Context() override;

  Input input(int index);
  Tensor shared_input(int index);  // It may outlive the call.
  void forward(const Input& input, int slot = 0) { set_output(slot, input.tensor); }
  void set_output(int slot, const TF_Tensor* tensor);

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

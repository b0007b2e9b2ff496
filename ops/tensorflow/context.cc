#include "context.h"

#include <cstdlib>

#include "../core/frames.h"
#include "../core/huge_pages.h"

namespace tfra {
namespace {

struct StatusIsSet {};

}  // namespace

int64_t Context::Input::scalar() const {
  if (size != 1) throw std::invalid_argument("expected a scalar");
  return *data;
}

View Context::Input::bytes() const {
  return {reinterpret_cast<const uint8_t*>(data), tf::TF_TensorByteSize(tensor)};
}

std::vector<View> Context::Input::strings() const {
  const auto elements = reinterpret_cast<const tf::LargeString*>(data);
  std::vector<View> all(bytes().size / sizeof(tf::LargeString));
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string_view text = tf::text_of(elements[i]);
    all[i] = {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
  }
  return all;
}

Failure current_failure() {
  try {
    throw;
  } catch (const Relayed& error) {
    return {error.code, error.what()};
  } catch (const BadRow& error) {
    return {tf::kInvalidArgument, error.what()};
  } catch (const Damaged& error) {
    return {tf::kDataLoss, error.what()};
  } catch (const Unavailable& error) {
    return {tf::kFailedPrecondition, error.what()};
  } catch (const std::bad_alloc&) {
    return {tf::kResourceExhausted, "out of memory while reading a batch"};
  } catch (const std::exception& error) {
    // Never OutOfRange, which tf.data would take for the end of the data.
    return {tf::kInvalidArgument, error.what()};
  }
}

void Context::run(TF_OpKernelContext* kernel_context, const std::function<void(Context&)>& body) {
  Context context(kernel_context);
  try {
    return body(context);
  } catch (const StatusIsSet&) {
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    tf::TF_SetStatus(context.status_.get(), TF_Code(failure.code), failure.message.c_str());
  }
  tf::TF_OpKernelContext_Failure(kernel_context, context.status_.get());
}

Context::~Context() {
  for (TF_Tensor* tensor : tensors_) tf::TF_DeleteTensor(tensor);
}

void Context::check_status() const {
  if (tf::TF_GetCode(status_.get()) != tf::kOk) throw StatusIsSet();
}

Context::Tensor Context::shared_input(int index) {
  TF_Tensor* tensor = nullptr;
  tf::TF_GetInput(context_, index, &tensor, status_.get());
  check_status();
  return {tensor, tf::TF_DeleteTensor};
}

Context::Input Context::input(int index) {
  TF_Tensor* tensor = tensors_.emplace_back(shared_input(index).release());
  return {{static_cast<const int64_t*>(tf::TF_TensorData(tensor)),
           tf::TF_TensorByteSize(tensor) / sizeof(int64_t)},
          tensor};
}

void Context::set_output(int slot, const TF_Tensor* tensor) {
  tf::TF_SetOutput(context_, slot, tensor, status_.get());
  check_status();
}

void* Context::add(int slot, const std::vector<int64_t>& shape, uint64_t value_bytes,
                   bool strings) {
  const char* mismatch = "the op's types do not match its layout";
  if (slot >= tf::TF_NumOutputs(context_)) throw std::invalid_argument(mismatch);
  const TF_DataType type = tf::TF_ExpectedOutputDataType(context_, slot);
  uint64_t bytes = value_bytes;
  for (const int64_t extent : shape) bytes = times(bytes, extent);
  TF_Tensor* tensor =
      tf::TF_AllocateOutput(context_, slot, type, shape.data(), shape.size(), bytes, status_.get());
  check_status();
  tensors_.push_back(tensor);
  if (strings != (type == tf::kString) || (!strings && tf::TF_TensorByteSize(tensor) != bytes)) {
    throw std::invalid_argument(mismatch);
  }
  prefer_huge_pages({static_cast<uint8_t*>(tf::TF_TensorData(tensor)), bytes});
  return tf::TF_TensorData(tensor);
}

uint8_t* Context::add_numbers(int slot, const std::vector<int64_t>& shape, uint64_t number_bytes) {
  return static_cast<uint8_t*>(add(slot, shape, number_bytes, false));
}

void Context::add_strings(int slot, const std::vector<int64_t>& shape) {
  next_string_ = static_cast<tf::LargeString*>(add(slot, shape, sizeof(tf::LargeString), true));
}

// TensorFlow 2.16 exports no function for this, but its headers fix the string's layout.
uint8_t* Context::next_string(uint64_t size) {
  using tf::LargeString;
  auto* bytes = static_cast<char*>(std::malloc(size + 1));
  if (!bytes) throw std::bad_alloc();
  bytes[size] = 0;
  *next_string_++ = {size << LargeString::kTagBits | LargeString::kTag, size, bytes};
  return reinterpret_cast<uint8_t*>(bytes);
}

}  // namespace tfra

#include "image_kernels.h"

#include <system_error>

#include "../core/images.h"
#include "../core/parallel.h"
#include "../core/whole_files.h"

namespace tfra {
namespace {

void require_argument(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

ImageShape shape_in(const Context::Input& shape) {
  require_argument(shape.size == 4, "images must have rank 4");
  return {shape.data[0], shape.data[1], shape.data[2], shape.data[3]};
}

ImageShape resized(ImageShape shape, const Context::Input& size) {
  require_argument(size.size == 2, "the output's size must have two elements");
  require_argument(size.data[0] > 0 && size.data[1] > 0, "output dimensions must be positive");
  return {shape.count, size.data[0], size.data[1], shape.channels};
}

template <class Value>
const Value* values_in(const Context::Input& input, uint64_t count) {
  require_argument(input.bytes().size == times(count, sizeof(Value)), "the shapes do not fit");
  return reinterpret_cast<const Value*>(input.data);
}

float* add_images(Context& context, ImageShape shape) {
  const std::vector<int64_t> sizes = {shape.count, shape.height, shape.width, shape.channels};
  return reinterpret_cast<float*>(context.add_numbers(0, sizes, sizeof(float)));
}

// TensorFlow's for the same failure.
unsigned code_of(int error) {
  if (error == ENOENT || error == ENODEV || error == ENXIO) return tf::kNotFound;
  if (error == EACCES || error == EPERM) return tf::kPermissionDenied;
  if (error == ENAMETOOLONG || error == EINVAL) return tf::kInvalidArgument;
  if (error == EISDIR || error == ENOTDIR) return tf::kFailedPrecondition;
  if (error == EMFILE || error == ENFILE || error == ENOMEM) return tf::kResourceExhausted;
  return tf::kUnknown;
}

}  // namespace

void warp_images(Context& context) {
  const ImageShape shape = shape_in(context.input(1)), to = resized(shape, context.input(3));
  const auto transforms = context.input(2);
  const bool is_shared = transforms.bytes().size == 8 * sizeof(float);
  const int64_t mode = context.input(6).scalar();
  require_argument(0 <= mode && mode <= int(FillMode::kWrap), "no such fill mode");
  require_argument(is_shared || transforms.bytes().size == 8 * sizeof(float) * shape.count,
                   "Input transform should be num_images x 8 or 1 x 8");
  const Warp how{reinterpret_cast<const float*>(transforms.data), is_shared,
                 context.input(5).scalar() != 0, FillMode(mode),
                 *values_in<float>(context.input(4), 1)};
  const float* images = values_in<float>(context.input(0), shape.values());
  warp(images, shape, how, add_images(context, to), to);
}

void resize_images(Context& context) {
  const auto images = context.input(0);
  const ImageShape shape = shape_in(context.input(1)), to = resized(shape, context.input(2));
  require_argument(shape.height && shape.width, "input image must be of non-zero size");
  require_argument(shape.channels, "image must have at least one channel");
  const Resize how{context.input(3).scalar() != 0, context.input(4).scalar() != 0};
  if (images.bytes().size == shape.values()) {
    resize(values_in<uint8_t>(images, shape.values()), shape, how, add_images(context, to), to);
  } else {
    resize(values_in<float>(images, shape.values()), shape, how, add_images(context, to), to);
  }
}

// Any axis but the first, with one flag for each entry of the first.
void flip_images(Context& context) {
  const auto images = context.input(0), sizes = context.input(1);
  const uint64_t axis = context.input(2).scalar();
  require_argument(0 < axis && axis < sizes.size, "no such axis");
  const uint64_t value_bytes = context.input(4).scalar();
  ImageShape shape{sizes.data[0], 1, sizes.data[axis], int64_t(value_bytes)};
  for (size_t d = 1; d < sizes.size; ++d) {
    int64_t& product = d < axis ? shape.height : shape.channels;
    if (d != axis) product = times(product, sizes.data[d]);
  }
  flip(values_in<uint8_t>(images, shape.values()), shape,
       values_in<bool>(context.input(3), shape.count),
       context.add_numbers(0, {sizes.data, sizes.data + sizes.size}, value_bytes));
}

void read_files(Context& context) {
  constexpr size_t kFilesForAThread = 16;  // Some file systems keep each one waiting.
  const std::vector<View> names = context.input(0).strings();
  std::vector<std::string> contents(names.size());
  try {
    parallel_for(names.size(), names.size() / kFilesForAThread, [&](size_t n) {
      read_whole_file({reinterpret_cast<const char*>(names[n].data), names[n].size}, contents[n]);
    });
  } catch (const std::system_error& error) {
    throw Relayed(code_of(error.code().value()), error.what());
  }
  context.add_strings(0, {int64_t(names.size())});
  for (const std::string& content : contents) {
    copy_bytes(context.next_string(content.size()), content.data(), content.size());
  }
}

}  // namespace tfra

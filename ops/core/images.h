// Kernels for batches of images, which give the very bits of TensorFlow's. Each rounds as its op
// does, step by step, so no product may be fused with a sum or be moved.
#pragma once

#include "basics.h"

namespace tfra {

struct ImageShape {
  int64_t count, height, width, channels;

  uint64_t values_an_image() const { return times(times(height, width), channels); }
  uint64_t values() const { return times(count, values_an_image()); }
};

// Whether this processor runs `warp` and `resize`, which need AVX2.
bool has_image_kernels();

enum class FillMode { kConstant, kNearest, kReflect, kWrap };

struct Warp {
  const float* transforms;  // eight numbers for each image, or for all
  bool is_shared, is_bilinear;
  FillMode fill_mode;
  float fill_value;
};

// As ImageProjectiveTransformV3.
void warp(const float* images, ImageShape shape, const Warp& how, float* out, ImageShape out_shape);

struct Resize {
  bool aligns_corners, has_half_pixel_centers;
};

// As ResizeBilinear.
void resize(const float* images, ImageShape shape, Resize how, float* out, ImageShape out_shape);
void resize(const uint8_t* images, ImageShape shape, Resize how, float* out, ImageShape out_shape);

// Reverses the columns of each image whose flag is set. `shape.channels` counts bytes.
void flip(const uint8_t* images, ImageShape shape, const bool* flags, uint8_t* out);

}  // namespace tfra

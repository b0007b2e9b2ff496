#include "images.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tfra {
namespace {

void for_each_image(ImageShape shape, const std::function<void(size_t)>& task) {
  constexpr uint64_t kValuesForAThread = 1 << 19;
  parallel_for(shape.count, shape.values() / kValuesForAThread, task);
}

// With a size that the compiler knows, a copy is a move or two.
template <size_t kBytes>
void reverse_pixels(const uint8_t* row, int64_t width, uint8_t* out) {
  for (int64_t x = 0; x < width; ++x) {
    std::memcpy(out + x * kBytes, row + (width - 1 - x) * kBytes, kBytes);
  }
}

void reverse_pixels(const uint8_t* row, int64_t width, size_t bytes, uint8_t* out) {
  switch (bytes) {
    case 1:
      return reverse_pixels<1>(row, width, out);
    case 3:
      return reverse_pixels<3>(row, width, out);
    case 4:
      return reverse_pixels<4>(row, width, out);
    case 12:
      return reverse_pixels<12>(row, width, out);
  }
  for (int64_t x = 0; x < width; ++x) {
    copy_bytes(out + x * bytes, row + (width - 1 - x) * bytes, bytes);
  }
}

}  // namespace

void flip(const uint8_t* images, ImageShape shape, const bool* flags, uint8_t* out) {
  const uint64_t size = shape.values_an_image(), row = shape.width * shape.channels;
  for_each_image(shape, [&](size_t n) {
    if (!flags[n]) return copy_bytes(out + n * size, images + n * size, size);
    for (uint64_t at = n * size; at < (n + 1) * size; at += row) {
      reverse_pixels(images + at, shape.width, shape.channels, out + at);
    }
  });
}

#ifndef __x86_64__

bool has_image_kernels() { return false; }
void warp(const float*, ImageShape, const Warp&, float*, ImageShape) {}
void resize(const float*, ImageShape, Resize, float*, ImageShape) {}
void resize(const uint8_t*, ImageShape, Resize, float*, ImageShape) {}

#else

#define TFRA_AVX2 __attribute__((target("avx2")))

bool has_image_kernels() { return __builtin_cpu_supports("avx2"); }

namespace {

// Four channels at a time

constexpr int kLanes = 4;

TFRA_AVX2 __m128i first_lanes(int64_t count) {
  return _mm_cmpgt_epi32(_mm_set1_epi32(std::min<int64_t>(count, kLanes)),
                         _mm_setr_epi32(0, 1, 2, 3));
}

// It may write up to three values too many, which the next pixel overwrites, but none past `end`.
TFRA_AVX2 void store(float* to, __m128 values, const float* end) {
  if (end - to >= kLanes) return _mm_storeu_ps(to, values);
  _mm_maskstore_ps(to, first_lanes(end - to), values);
}

// Lanes past `end` are of no use.
TFRA_AVX2 __m128 load(const float* from, const float* end) {
  if (end - from >= kLanes) return _mm_loadu_ps(from);
  return _mm_maskload_ps(from, first_lanes(end - from));
}

TFRA_AVX2 __m128 load(const uint8_t* from, const uint8_t* end) {
  int32_t bytes = 0;
  if (end - from >= kLanes) {
    std::memcpy(&bytes, from, kLanes);
  } else {
    std::memcpy(&bytes, from, end - from);
  }
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
}

// Resizing

// Between which two rows or columns a new one lies, and how far from the first.
struct Between {
  int64_t first, second;
  float share;
};

std::vector<Between> resampling(int64_t size, int64_t new_size, Resize how) {
  const float scale = how.aligns_corners && new_size > 1 ? (size - 1) / float(new_size - 1)
                                                         : size / float(new_size);
  std::vector<Between> all(new_size);
  for (int64_t i = 0; i < new_size; ++i) {
    const float at = how.has_half_pixel_centers ? (float(i) + 0.5f) * scale - 0.5f : i * scale;
    const float below = std::floor(at);
    all[i] = {std::clamp<int64_t>(below, 0, size - 1),
              std::clamp<int64_t>(std::ceil(at), 0, size - 1), at - below};
  }
  return all;
}

TFRA_AVX2 __m128 blend(__m128 first, __m128 second, __m128 share) {
  return first + (second - first) * share;
}

template <class Value>
TFRA_AVX2 void resize_image(const Value* image, ImageShape shape, const std::vector<Between>& rows,
                            const std::vector<Between>& columns, float* out) {
  const int64_t channels = shape.channels, stride = shape.width * channels;
  const Value* const end = image + shape.values_an_image();
  const float* const out_end = out + rows.size() * columns.size() * channels;
  for (const Between& row : rows) {
    const Value *top = image + row.first * stride, *bottom = image + row.second * stride;
    const __m128 down = _mm_set1_ps(row.share);
    for (const Between& column : columns) {
      const __m128 across = _mm_set1_ps(column.share);
      for (int64_t c = 0; c < channels; c += kLanes) {
        const int64_t left = column.first * channels + c, right = column.second * channels + c;
        const __m128 upper = blend(load(top + left, end), load(top + right, end), across);
        const __m128 lower = blend(load(bottom + left, end), load(bottom + right, end), across);
        store(out + c, blend(upper, lower, down), out_end);
      }
      out += channels;
    }
  }
}

template <class Value>
void resize_all(const Value* images, ImageShape shape, Resize how, float* out, ImageShape to) {
  if (shape.height == to.height && shape.width == to.width) {
    std::copy_n(images, shape.values(), out);
    return;
  }
  const auto rows = resampling(shape.height, to.height, how);
  const auto columns = resampling(shape.width, to.width, how);
  for_each_image(to, [&](size_t n) {
    resize_image(images + n * shape.values_an_image(), shape, rows, columns,
                 out + n * to.values_an_image());
  });
}

// Warping

constexpr int kPixels = 8;  // whose coordinates are found at a time

// Toward zero. NaN and whatever does not fit give the least number, as the processor has it.
int64_t truncated(float value) { return _mm_cvttss_si64(_mm_set_ss(value)); }

// Overflow wraps round.
float product(int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }

// Where a coordinate outside an axis of that size takes its value from.
float brought_inside(float at, int64_t size, FillMode mode) {
  const float last = size - 1;
  if (mode != FillMode::kNearest && size <= 1 && (at < 0 || at > last)) return 0;
  const int64_t period = 2 * size;
  if (mode == FillMode::kReflect && at < 0) {
    at = product(period, truncated(-at / period)) + at;
    at = at < -size ? at + period : -at - 1;
  } else if (mode == FillMode::kReflect && at > last) {
    at -= product(period, truncated(at / period));
    if (at >= size) at = period - at - 1;
  } else if (mode == FillMode::kWrap && at < 0) {
    at += product(size, uint64_t(truncated(-at / last)) + 1);
  } else if (mode == FillMode::kWrap && at > last) {
    at -= product(size, truncated(at / last));
  }
  return std::min(std::max(at, 0.0f), last);
}

TFRA_AVX2 __m256 brought_inside(__m256 at, int64_t size, FillMode mode) {
  if (mode == FillMode::kConstant) return at;
  const float last = size - 1;
  const auto is_inside = (at >= 0) & (at <= last);
  if (_mm256_movemask_ps(__m256(is_inside)) == 0xFF) return at;
  if (mode == FillMode::kReflect && size > 1) {
    // Within one reflection of the image, no whole period has to be taken off.
    const __m256 mirrored = at < 0 ? -at - 1 : at >= float(size) ? 2.0f * size - at - 1 : at;
    if (_mm256_movemask_ps(__m256((at >= -float(size)) & (at <= 2 * last))) == 0xFF) {
      return mirrored < 0 ? 0 : mirrored > last ? last : mirrored;
    }
  }
  for (int i = 0; i < kPixels; ++i) at[i] = brought_inside(at[i], size, mode);
  return at;
}

using Offsets = int32_t __attribute__((vector_size(sizeof(__m256))));

class Warper {
 public:
  Warper(const float* image, ImageShape shape, const Warp& how)
      : image_(image), end_(image + shape.values_an_image()), shape_(shape), how_(how) {}

  TFRA_AVX2 void write_row(const float* transform, int64_t y, int64_t width, float* out) const {
    const float* const out_end = out + width * shape_.channels;
    const float* t = transform;
    const float row = y;
    for (int64_t first = 0; first < width; first += kPixels) {
      const __m256 column = _mm256_cvtepi32_ps(
          _mm256_add_epi32(_mm256_set1_epi32(first), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
      const __m256 depth = t[6] * column + t[7] * row + 1.0f;
      const __m256 x = (t[0] * column + t[1] * row + t[2]) / depth;
      const __m256 y = (t[3] * column + t[4] * row + t[5]) / depth;
      const Points points{brought_inside(x, shape_.width, how_.fill_mode),
                          brought_inside(y, shape_.height, how_.fill_mode),
                          _mm256_movemask_ps(__m256(depth == 0)),
                          std::min<int64_t>(kPixels, width - first)};
      float* const to = out + first * shape_.channels;
      how_.is_bilinear ? write_blends(points, to, out_end) : write_nearest(points, to, out_end);
    }
  }

 private:
  struct Points {
    __m256 x, y;
    int at_infinity;  // a bit for each that just gets the fill value
    int64_t count;
  };

  // Of the pixels at whole coordinates, with -1 for one outside the image.
  TFRA_AVX2 Offsets offsets_of(__m256 y, __m256 x) const {
    const Offsets is_inside =
        (x >= 0) & (x < float(shape_.width)) & (y >= 0) & (y < float(shape_.height));
    const __m256i rows =
        _mm256_mullo_epi32(_mm256_cvttps_epi32(y), _mm256_set1_epi32(shape_.width));
    const __m256i pixels = _mm256_add_epi32(rows, _mm256_cvttps_epi32(x));
    return Offsets(_mm256_mullo_epi32(pixels, _mm256_set1_epi32(shape_.channels))) | ~is_inside;
  }

  TFRA_AVX2 __m128 channels_at(int32_t offset, int64_t channel) const {
    return offset < 0 ? _mm_set1_ps(how_.fill_value) : load(image_ + offset + channel, end_);
  }

  TFRA_AVX2 void write_nearest(const Points& points, float* out, const float* out_end) const {
    __m256 x, y;
    for (int i = 0; i < kPixels; ++i)
      x[i] = std::round(points.x[i]), y[i] = std::round(points.y[i]);
    const Offsets offsets = offsets_of(y, x);
    for (int i = 0; i < points.count; ++i, out += shape_.channels) {
      const int32_t offset = points.at_infinity >> i & 1 ? -1 : offsets[i];
      for (int64_t c = 0; c < shape_.channels; c += kLanes) {
        store(out + c, channels_at(offset, c), out_end);
      }
    }
  }

  TFRA_AVX2 void write_blends(const Points& points, float* out, const float* out_end) const {
    const __m256 left = _mm256_floor_ps(points.x), right = left + 1;
    const __m256 top = _mm256_floor_ps(points.y), bottom = top + 1;
    const __m256 of_left = right - points.x, of_right = points.x - left;
    const __m256 of_top = bottom - points.y, of_bottom = points.y - top;
    const Offsets corners[] = {offsets_of(top, left), offsets_of(top, right),
                               offsets_of(bottom, left), offsets_of(bottom, right)};
    const int64_t channels = shape_.channels;
    for (int i = 0; i < points.count; ++i, out += channels) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        const __m128 upper = of_left[i] * channels_at(corners[0][i], c) +
                             of_right[i] * channels_at(corners[1][i], c);
        const __m128 lower = of_left[i] * channels_at(corners[2][i], c) +
                             of_right[i] * channels_at(corners[3][i], c);
        const __m128 blended = of_top[i] * upper + of_bottom[i] * lower;
        store(out + c, points.at_infinity >> i & 1 ? channels_at(-1, c) : blended, out_end);
      }
    }
  }

  const float *const image_, *const end_;
  const ImageShape shape_;
  const Warp how_;
};

}  // namespace

void resize(const float* images, ImageShape shape, Resize how, float* out, ImageShape out_shape) {
  resize_all(images, shape, how, out, out_shape);
}

void resize(const uint8_t* images, ImageShape shape, Resize how, float* out, ImageShape out_shape) {
  resize_all(images, shape, how, out, out_shape);
}

void warp(const float* images, ImageShape shape, const Warp& how, float* out, ImageShape to) {
  constexpr int64_t kLongestSide = 1 << 22;  // Its coordinates and their doubles are exact floats.
  if (shape.values_an_image() > INT32_MAX ||
      std::max({shape.height, shape.width, to.width}) > kLongestSide) {
    throw std::invalid_argument("an image is too large to be transformed");
  }
  for_each_image(to, [&](size_t n) {
    const Warper warper(images + n * shape.values_an_image(), shape, how);
    const float* transform = how.transforms + (how.is_shared ? 0 : 8 * n);
    for (int64_t y = 0; y < to.height; ++y) {
      warper.write_row(transform, y, to.width, out + (n * to.height + y) * to.width * to.channels);
    }
  });
}

#undef TFRA_AVX2
#endif

}  // namespace tfra

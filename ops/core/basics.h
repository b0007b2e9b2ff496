// The error, byte range and integer helpers that the whole core shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

namespace tfra {

// Bytes on disk, or in a layout, that cannot be what they claim to be.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A file or library that is no longer, or not, as the layout describes it.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What went wrong in Python, with TensorFlow's code for it.
struct Relayed : std::runtime_error {
  Relayed(unsigned code, const std::string& message) : std::runtime_error(message), code(code) {}
  unsigned code;
};

// The smallest that any system has. It only guides hints.
constexpr size_t kPageBytes = 4096;

// HDF5's own limit on a chunk.
constexpr uint64_t kMaxChunkBytes = (uint64_t{1} << 32) - 1;

inline void require(bool holds, const char* problem) {
  if (!holds) throw Damaged(problem);
}

inline uint64_t times(uint64_t a, uint64_t b) {
  uint64_t product;
  require(!__builtin_mul_overflow(a, b, &product) && product <= INT64_MAX, "a size overflows");
  return product;
}

inline uint64_t plus(uint64_t a, uint64_t b) {
  uint64_t sum;
  require(!__builtin_add_overflow(a, b, &sum) && sum <= INT64_MAX, "an address overflows");
  return sum;
}

// Bytes that someone else owns.
struct View {
  const uint8_t* data = nullptr;
  size_t size = 0;

  View part(uint64_t offset, uint64_t length) const {
    require(offset <= size && length <= size - offset, "the data is cut off");
    return {data + offset, length};
  }
  View from(uint64_t offset) const { return part(offset, size - offset); }

  template <class T>
  T little(uint64_t offset) const {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    T value;
    std::memcpy(&value, part(offset, sizeof(T)).data, sizeof(T));
    return value;
  }
  uint32_t big32(uint64_t offset) const { return __builtin_bswap32(little<uint32_t>(offset)); }
  uint64_t big64(uint64_t offset) const { return __builtin_bswap64(little<uint64_t>(offset)); }
};

// Bytes that someone else owns, to be written.
struct Room {
  uint8_t* data;
  size_t size;

  View view() const { return {data, size}; }
};

// Integers that someone else owns.
struct Integers {
  const int64_t* data;
  size_t size;
};

// Owned bytes that, unlike a vector's, are not cleared first.
struct Buffer {
  std::unique_ptr<uint8_t[]> data;
  size_t size;

  explicit Buffer(size_t size = 0) : data(size ? new uint8_t[size] : nullptr), size(size) {}
  View view() const { return {data.get(), size}; }
  Room room() { return {data.get(), size}; }
};

constexpr int kNearestCache = 3, kSecondCache = 2;

// Asks for the start of a range, so that it arrives while the one before is at work.
template <int kInto = kSecondCache>
void prefetch(View range) {
  constexpr size_t kLineBytes = 64;
  for (size_t at = 0; at < range.size && at < kPageBytes; at += kLineBytes) {
    __builtin_prefetch(range.data + at, 0, kInto);
  }
}

// Finding a page costs more than copying from it, unless many are looked for at once.
inline void prefetch_ends(View range) {
  __builtin_prefetch(range.data, 0, 1);
  __builtin_prefetch(range.data + range.size - (range.size > 0), 0, 1);
}

// memcpy, but defined for the null pointers of empty buffers.
inline void copy_bytes(void* to, const void* from, size_t size) {
  if (size) std::memcpy(to, from, size);
}

}  // namespace tfra

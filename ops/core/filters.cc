#include "filters.h"

#include <algorithm>

#include "guard.h"

namespace tfra {
namespace {

constexpr int64_t kShuffle = 2;
constexpr int64_t kFletcher32 = 3;

// A width that is known when compiling lets the loop be vectorized.
template <class Width>
void interleave(const uint8_t* __restrict in, uint8_t* __restrict out, size_t items, Width width) {
  for (size_t item = 0; item < items; ++item) {
    for (size_t byte = 0; byte < width; ++byte) out[item * width + byte] = in[byte * items + item];
  }
}

void unshuffle(View in, const FilterValues& values, Room out) {
  require(values.size() == 1 && values[0], "the shuffle filter has no item size");
  const size_t width = values[0], items = in.size / width;
  uint8_t* to = out.data;
  if (width == 1) {
    copy_bytes(to, in.data, items);
  } else if (width == 2) {
    interleave(in.data, to, items, std::integral_constant<size_t, 2>());
  } else if (width == 4) {
    interleave(in.data, to, items, std::integral_constant<size_t, 4>());
  } else if (width == 8) {
    interleave(in.data, to, items, std::integral_constant<size_t, 8>());
  } else {
    interleave(in.data, to, items, width);
  }
  copy_bytes(to + items * width, in.data + items * width, in.size - items * width);
}

auto decoder(int64_t id) {
  switch (id) {
    case 1:
      return decode_gzip;
    case kShuffle:
      return unshuffle;
    case 32000:
      return decode_lzf;
    case 32001:
      return decode_blosc;
    case 32004:
      return decode_lz4;
    case 32008:
      return decode_bitshuffle;
    case 32015:
      return decode_zstd;
    case 32026:
      return decode_blosc2;
  }
  throw Damaged("filter " + std::to_string(id) + " is unknown");
}

// Sums of big-endian 16-bit words, in one's complement: 65535 stands for every multiple but 0.
uint32_t fletcher32(View in) {
  constexpr size_t kBytesBeforeOverflow = 1 << 20;
  const auto reduce = [](uint64_t sum) { return sum ? (sum - 1) % 65535 + 1 : 0; };
  uint64_t low = 0, high = 0;
  for (size_t at = 0; at < in.size;) {
    for (const size_t end = std::min(in.size, at + kBytesBeforeOverflow); at < end; at += 2) {
      low += in.data[at] << 8 | (at + 1 < in.size ? in.data[at + 1] : 0);
      high += low;
    }
    low = reduce(low);
    high = reduce(high);
  }
  return high << 16 | low;
}

View without_checksum(View chunk) {
  require(chunk.size >= 4, "the fletcher32 checksum is missing");
  const auto stored = chunk.little<uint32_t>(chunk.size - 4);
  chunk.size -= 4;
  const uint32_t sum = fletcher32(chunk);
  // HDF5 before 1.6.3 stored each half with its bytes swapped.
  const uint32_t swapped = (sum & 0x00FF00FF) << 8 | (sum >> 8 & 0x00FF00FF);
  require(stored == sum || stored == swapped, "the fletcher32 checksum does not match");
  return chunk;
}

// Holds a chunk between two filters. Allocating would be a large part of a small chunk's cost.
class Scratch {
 public:
  static constexpr size_t kSmallBytes = 16 << 10;

  Room room(size_t size) {
    // At the end of the array, so that the sanitizers see an overrun.
    if (size <= sizeof small_) return {std::end(small_) - size, size};
    return (large_ = Buffer(size)).room();
  }
  View copy_of(View bytes) {
    const Room copy = room(bytes.size);
    guarded_copy(copy.data, bytes);
    return copy.view();
  }

 private:
  Buffer large_;
  uint8_t small_[kSmallBytes];
};

}  // namespace

void decode_chunk(View stored, const std::vector<Filter>& filters, uint32_t skipped, Room out) {
  require(out.size <= kMaxChunkBytes && filters.size() <= 32, "the chunk claims more than 4 GiB");
  const auto applied = [&](size_t i) { return !(skipped >> i & 1); };
  Scratch one, other, *holding = &one, *spare = &other;
  View chunk = holding->copy_of(stored);  // A fault must not strike inside a codec.
  for (size_t i = filters.size(); i-- > 0;) {
    if (!applied(i)) continue;
    if (filters[i].id == kFletcher32) {
      chunk = without_checksum(chunk);
      continue;
    }
    size_t checksums = 0;
    for (size_t j = 0; j < i; ++j) checksums += applied(j) && filters[j].id == kFletcher32;
    const size_t size = filters[i].id == kShuffle ? chunk.size : out.size + 4 * checksums;
    // A codec is slow enough to hide the wait for `out`'s memory, which unshuffling is not.
    const bool goes_out = size == out.size && (i == 0 || size <= Scratch::kSmallBytes);
    if (goes_out && chunk.data == out.data) chunk = holding->copy_of(chunk);
    const Room next = goes_out ? out : spare->room(size);
    decoder(filters[i].id)(chunk, filters[i].values, next);
    chunk = next.view();
    std::swap(holding, spare);
  }
  require(chunk.size == out.size, "the chunk has the wrong size");
  if (chunk.data != out.data) copy_bytes(out.data, chunk.data, out.size);
}

}  // namespace tfra

// The plugins' own HDF5 entry points trust lengths in the chunk and share global state, so the
// framing is read here and only the bounded decoders are called.
#include "codecs.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <string_view>

#include "libraries.h"

namespace tfra {
namespace {

using Decoder = std::unique_ptr<void, void (*)(void*)>;

Decoder new_decoder(const char* library, const char* create, const char* destroy) {
  Decoder decoder(function<void*()>(library, create)(), function<void(void*)>(library, destroy));
  if (!decoder) throw std::bad_alloc();
  return decoder;
}

void zstd_block(View in, uint8_t* out, size_t size) {
  static const auto decompress =
      function<size_t(void*, void*, size_t, const void*, size_t)>("zstd", "ZSTD_decompressDCtx");
  thread_local const Decoder decoder = new_decoder("zstd", "ZSTD_createDCtx", "ZSTD_freeDCtx");
  require(decompress(decoder.get(), out, size, in.data, in.size) == size,
          "the zstd data is damaged");
}

void lz4_block(View in, uint8_t* out, size_t size) {
  static const auto decompress =
      function<int(const void*, void*, int, int)>("lz4", "LZ4_decompress_safe");
  require(in.size <= INT_MAX && size <= INT_MAX &&
              decompress(in.data, out, in.size, size) == static_cast<int>(size),
          "the lz4 data is damaged");
}

// Takes a block, which starts with its length, off the front of `in`.
View next_block(View& in) {
  const View block = in.part(4, in.big32(0));
  in = in.from(4 + block.size);
  return block;
}

// The size of the N-dimensional array in a Blosc2 frame, or nothing if it holds plain bytes.
// Offsets are those of the frame format's header, which is fixed-width MessagePack.
std::optional<uint64_t> blosc2_array_size(View frame) {
  const int layers = __builtin_bswap16(frame.little<uint16_t>(92));
  View entry = frame.from(94);
  for (int layer = 0; layer < layers; ++layer) {
    const View name = entry.part(1, entry.little<uint8_t>(0) & 0x1F);
    const std::string_view text(reinterpret_cast<const char*>(name.data), name.size);
    if (text == "b2nd" || text == "caterva") {
      const View meta = frame.from(entry.big32(name.size + 2)).from(5);
      const int rank = meta.little<uint8_t>(2);
      require(rank <= 16, "the blosc2 header gives too many dimensions");
      uint64_t size = frame.big32(48), chunk_size = size;
      for (int axis = 0; axis < rank; ++axis) {
        // The library divides by the extents of chunks and blocks without looking at them.
        const uint64_t extent = meta.big64(5 + 9 * axis);
        const uint64_t chunk = meta.big32(6 + 9 * rank + 5 * axis);
        const uint64_t block = meta.big32(7 + 14 * rank + 5 * axis);
        require(extent && block && block <= chunk, "the blosc2 header is damaged");
        chunk_size = times(chunk_size, chunk);  // It may be larger than the array.
        size = times(size, extent);
      }
      require(chunk_size <= INT_MAX, "the blosc2 header is damaged");
      return size;
    }
    entry = entry.from(name.size + 6);
  }
  return std::nullopt;
}

}  // namespace

void decode_gzip(View in, const FilterValues&, Room out) {
  static const auto inflate = function<int(void*, const void*, size_t, void*, size_t, size_t*)>(
      "deflate", "libdeflate_zlib_decompress");
  thread_local const Decoder decoder =
      new_decoder("deflate", "libdeflate_alloc_decompressor", "libdeflate_free_decompressor");
  require(inflate(decoder.get(), in.data, in.size, out.data, out.size, nullptr) == 0,
          "the gzip data is damaged");
}

void decode_lzf(View in, const FilterValues&, Room out) {
  static const auto decompress =
      function<unsigned(const void*, unsigned, void*, unsigned)>("lzf", "lzf_decompress");
  // This build of liblzf looks at up to two bytes past a token that is cut off.
  Buffer padded(in.size + 8);
  copy_bytes(padded.data.get(), in.data, in.size);
  std::memset(padded.data.get() + in.size, 0, 8);
  require(in.size && decompress(padded.data.get(), in.size, out.data, out.size) == out.size,
          "the lzf data is damaged");
}

void decode_zstd(View in, const FilterValues&, Room out) { zstd_block(in, out.data, out.size); }

void decode_lz4(View in, const FilterValues&, Room out) {
  const size_t block_size = in.big32(8);
  require(in.big64(0) == out.size && block_size, "the lz4 header gives a wrong size");
  in = in.from(12);
  for (size_t done = 0; done < out.size; done += block_size) {
    const size_t size = std::min(block_size, out.size - done);
    const View block = next_block(in);
    if (block.size == size) {  // stored as it was
      copy_bytes(out.data + done, block.data, size);
    } else {
      lz4_block(block, out.data + done, size);
    }
  }
}

void decode_bitshuffle(View in, const FilterValues& values, Room out) {
  static const auto untranspose =
      function<int64_t(const void*, void*, size_t, size_t)>("bshuf", "bshuf_untrans_bit_elem");
  static const auto default_block = function<size_t(size_t)>("bshuf", "bshuf_default_block_size");
  enum { kPlain = 0, kLz4 = 2, kZstd = 3 };
  const auto value = [&](size_t i) -> size_t { return i < values.size() ? values[i] : 0; };
  const size_t item_size = value(2), compressor = value(4);
  require(item_size && out.size % item_size == 0, "bitshuffle has a wrong item size");
  require(compressor == kPlain || compressor == kLz4 || compressor == kZstd,
          "bitshuffle names an unknown compressor");
  size_t block_items = value(3);
  if (compressor != kPlain) {
    require(in.big64(0) == out.size, "the bitshuffle header gives a wrong size");
    block_items = in.big32(8) / item_size;
    in = in.from(12);
  }
  if (!block_items) block_items = default_block(item_size);
  require(block_items && block_items % 8 == 0, "bitshuffle has a wrong block size");

  // Bits are transposed eight items at a time. What is left over is stored as it was.
  const size_t transposed = out.size / item_size / 8 * 8 * item_size;
  Buffer scratch(std::min(block_items * item_size, transposed));
  for (size_t done = 0; done < transposed; done += scratch.size) {
    const size_t size = std::min(scratch.size, transposed - done);
    if (compressor == kPlain) {
      copy_bytes(scratch.data.get(), in.part(0, size).data, size);
      in = in.from(size);
    } else {
      (compressor == kLz4 ? lz4_block : zstd_block)(next_block(in), scratch.data.get(), size);
    }
    require(untranspose(scratch.data.get(), out.data + done, size / item_size, item_size) >= 0,
            "the bitshuffle data is damaged");
  }
  const View rest = in.part(0, out.size - transposed);
  copy_bytes(out.data + transposed, rest.data, rest.size);
}

void decode_blosc(View in, const FilterValues&, Room out) {
  static const auto validate =
      function<int(const void*, size_t, size_t*)>("blosc", "blosc_cbuffer_validate");
  static const auto decompress =
      function<int(const void*, void*, size_t, int)>("blosc", "blosc_decompress_ctx");
  size_t size = 0;
  require(validate(in.data, in.size, &size) == 0 && size == out.size &&
              decompress(in.data, out.data, size, 1) == static_cast<int64_t>(size),
          "the blosc data is damaged");
}

void decode_blosc2(View in, const FilterValues&, Room out) {
  [[maybe_unused]] static const bool started = (function<void()>("blosc2", "blosc2_init")(), true);
  static const auto open_frame =
      function<void*(const void*, int64_t, bool)>("blosc2", "blosc2_schunk_from_buffer");
  static const auto close_frame = function<int(void*)>("blosc2", "blosc2_schunk_free");
  static const auto copy_frame =
      function<int(void*, int64_t, void*, int32_t)>("blosc2", "blosc2_schunk_decompress_chunk");
  static const auto open_array = function<int(void*, void**)>("blosc2", "b2nd_from_schunk");
  static const auto close_array = function<int(void*)>("blosc2", "b2nd_free");
  static const auto copy_array = function<int(void*, void*, int64_t)>("blosc2", "b2nd_to_cbuffer");

  const std::optional<uint64_t> array_size = blosc2_array_size(in);
  require(in.big64(16) <= in.size && in.big32(11) <= in.size && in.big64(39) <= in.size &&
              out.size <= INT_MAX && array_size.value_or(in.big64(30)) == out.size,
          "the blosc2 header gives a wrong size");
  void* frame = open_frame(in.data, in.size, false);
  require(frame, "the blosc2 data is damaged");
  void* array = nullptr;
  bool whole = false;
  if (array_size && open_array(frame, &array) >= 0) {
    whole = copy_array(array, out.data, out.size) >= 0;
    close_array(array);  // and with it the frame
  } else {
    whole = !array_size && copy_frame(frame, 0, out.data, out.size) == int(out.size);
    close_frame(frame);
  }
  require(whole, "the blosc2 data is damaged");
}

}  // namespace tfra

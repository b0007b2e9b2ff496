#include "tfrecord.h"

#include "guard.h"
#include "libraries.h"

namespace tfra {

uint32_t crc32c(uint32_t so_far, View bytes) {
  static const auto extend =
      function<uint32_t(uint32_t, const uint8_t*, size_t)>("crc32c", "crc32c_extend");
  return extend(so_far, bytes.data, bytes.size);
}

uint32_t masked_crc(View bytes) {
  const uint32_t crc = crc32c(0, bytes);
  return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

uint64_t frame_size(View mapped) {
  constexpr uint64_t kFraming = kFrameHeaderBytes + kFrameFooterBytes;
  uint8_t bytes[kFrameHeaderBytes];
  const View header{bytes, kFrameHeaderBytes};
  require(mapped.size >= kFrameHeaderBytes, "the record is cut off");
  guarded_copy(bytes, mapped.part(0, kFrameHeaderBytes));
  require(masked_crc(header.part(0, 8)) == header.little<uint32_t>(8),
          "the checksum of the record's length does not match");
  const auto length = header.little<uint64_t>(0);
  require(mapped.size >= kFraming && length <= mapped.size - kFraming, "the record is cut off");
  return length + kFraming;
}

uint64_t payload_size(View mapped) {
  require(frame_size(mapped) == mapped.size, "the record is not where it was indexed");
  return mapped.size - kFrameHeaderBytes - kFrameFooterBytes;
}

void copy_payload(View mapped, uint8_t* to) {
  const View payload =
      mapped.part(kFrameHeaderBytes, mapped.size - kFrameHeaderBytes - kFrameFooterBytes);
  uint32_t stored;
  guarded([&] {
    copy_bytes(to, payload.data, payload.size);
    std::memcpy(&stored, payload.data + payload.size, sizeof stored);
  });
  require(masked_crc({to, payload.size}) == stored, "the record's checksum does not match");
}

}  // namespace tfra

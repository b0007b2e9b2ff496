// TFRecord framing: a length, its checksum, the payload, and the payload's checksum.
#pragma once

#include "basics.h"

namespace tfra {

constexpr uint64_t kFrameHeaderBytes = 12;
constexpr uint64_t kFrameFooterBytes = 4;

uint32_t crc32c(uint32_t so_far, View bytes);
uint32_t masked_crc(View bytes);

// The size of the whole frame that starts `mapped`, once its header is verified.
uint64_t frame_size(View mapped);

// The size of the payload in a frame that is exactly `mapped`.
uint64_t payload_size(View mapped);

// Copies that payload out and verifies the copy.
void copy_payload(View mapped, uint8_t* to);

}  // namespace tfra

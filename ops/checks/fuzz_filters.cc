// The input is the decoded size (2 bytes), the number of filters (1), each filter's id (2), number
// of values (1) and values (4 each), and then the stored chunk.
#include "harness.h"

namespace {

template <class T>
T take(tfra::View& input) {
  const T value = input.little<T>(0);
  input = input.from(sizeof value);
  return value;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const bool found = tfra::find_codecs();
  tfra::expect(found, "no codecs.txt here");
  try {
    tfra::View input{data, size};
    const uint64_t decoded_size = take<uint16_t>(input);
    std::vector<tfra::Filter> filters(take<uint8_t>(input) % 4);
    for (tfra::Filter& filter : filters) {
      filter.id = take<uint16_t>(input);
      filter.values.resize(take<uint8_t>(input));
      for (uint32_t& value : filter.values) value = take<uint32_t>(input);
    }
    tfra::decode_chunk(input, filters, 0, tfra::Buffer(decoded_size).room());
  } catch (const tfra::Damaged&) {
  }
  return 0;
}

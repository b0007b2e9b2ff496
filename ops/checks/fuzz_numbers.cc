// The input is a field. Any number that is found in it must be the one that the C library finds.
#include "../core/numbers.h"
#include "harness.h"

namespace {

template <class Number>
void compare(std::string_view text, Number expected) {
  const auto found = tfra::parse_number<Number>(text);
  tfra::expect(!found || !std::memcmp(&*found, &expected, sizeof expected), "another number");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::string terminated(text);
  compare<int32_t>(text, std::strtol(terminated.c_str(), nullptr, 10));
  compare<int64_t>(text, std::strtoll(terminated.c_str(), nullptr, 10));
  compare<float>(text, std::strtof(terminated.c_str(), nullptr));
  compare<double>(text, std::strtod(terminated.c_str(), nullptr));
  return 0;
}

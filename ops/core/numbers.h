// Numbers in text, spelled in any way that tf.data takes.
#pragma once

#include <optional>
#include <string_view>

namespace tfra {

// For int32_t, int64_t, float and double. Spaces may surround the number.
template <class Number>
std::optional<Number> parse_number(std::string_view text);

}  // namespace tfra

// Reads small files whole, as TensorFlow's ReadFile does.
#pragma once

#include <string_view>

#include "basics.h"

namespace tfra {

// It throws std::system_error, whose text starts with the name.
void read_whole_file(std::string_view name, std::string& content);

}  // namespace tfra

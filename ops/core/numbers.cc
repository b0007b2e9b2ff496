#include "numbers.h"

#include <locale.h>

#include <charconv>
#include <cstdlib>

#include "basics.h"

namespace tfra {
namespace {

bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) {
  if (text.size() > 1 && text[0] == '+' && is_digit(text[1])) text.remove_prefix(1);
  Integer value;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The usual spelling, such as -12.75. A double holds 15 digits and their power of ten exactly, so
// their quotient is rounded once.
std::optional<double> parse_short_decimal(std::string_view text) {
  const bool is_negative = text[0] == '-';
  int64_t digits = 0, divisor = 1;
  int count = 0;
  bool has_point = false;
  for (const char byte : text.substr(is_negative)) {
    if (byte == '.' && !has_point) {
      has_point = true;
      continue;
    }
    if (!is_digit(byte) || ++count > 15) return std::nullopt;
    digits = digits * 10 + (byte - '0');
    if (has_point) divisor *= 10;
  }
  if (!count) return std::nullopt;
  const double size = static_cast<double>(digits) / static_cast<double>(divisor);
  return is_negative ? -size : size;
}

// Only then can rounding first to a double, and then to a float, go the wrong way.
bool is_halfway_between_floats(double value) {
  constexpr uint64_t kHalf = uint64_t{1} << 28;
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits % (2 * kHalf) == kHalf;
}

template <class Real>
std::optional<Real> parse_real(std::string_view text) {
  const auto quick = parse_short_decimal(text);
  if (quick && !is_halfway_between_floats(*quick)) return static_cast<Real>(*quick);
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* end;
  Real value;
  if constexpr (std::is_same_v<Real, float>) {
    value = strtof_l(terminated.c_str(), &end, c_locale);
  } else {
    value = strtod_l(terminated.c_str(), &end, c_locale);
  }
  if (end != terminated.c_str() + terminated.size()) return std::nullopt;
  return value;
}

}  // namespace

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  text = trimmed(text);
  if (text.empty()) return std::nullopt;
  if constexpr (std::is_integral_v<Number>) {
    return parse_integer<Number>(text);
  } else {
    return parse_real<Number>(text);
  }
}

template std::optional<int32_t> parse_number(std::string_view);
template std::optional<int64_t> parse_number(std::string_view);
template std::optional<float> parse_number(std::string_view);
template std::optional<double> parse_number(std::string_view);

}  // namespace tfra

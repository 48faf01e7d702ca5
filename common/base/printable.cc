#include "common/base/printable.h"

#include <array>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace allstop {
namespace {

struct Character {
  char32_t code = 0;
  size_t length = 0;  // Zero if the bytes are not UTF-8.
};

Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead >= 0xF0 ? 4 : (lead >= 0xE0 ? 3 : 2);
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return {};
  char32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest[length] || code > 0x10FFFF || surrogate) return {};
  return {code, length};
}

}  // namespace

bool IsUtf8(absl::string_view text) {
  while (!text.empty()) {
    const size_t length = FirstCharacter(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Printable(absl::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const auto [code, length] = FirstCharacter(text);
    const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    if (!control) {
      safe.append(text.data(), length);
    } else if (code == '\n') {
      safe += "\\n";
    } else {
      absl::StrAppend(&safe, "\\x", absl::Hex(static_cast<uint8_t>(text[0]), absl::kZeroPad2));
    }
    text.remove_prefix(control ? 1 : length);
  }
  return safe;
}

std::string Quote(absl::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat("'", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

std::string Count(size_t count, absl::string_view singular, absl::string_view plural) {
  if (count == 1) return absl::StrCat("1 ", singular);
  return plural.empty() ? absl::StrCat(count, " ", singular, "s")
                        : absl::StrCat(count, " ", plural);
}

}  // namespace allstop

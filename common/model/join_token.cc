#include "common/model/join_token.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace allstop {
namespace {

constexpr char kTokenPrefix[] = "allstop1";

bool IsHex(const std::string& text, size_t length) {
  return text.size() == length && std::all_of(text.begin(), text.end(), absl::ascii_isxdigit);
}

}  // namespace

absl::StatusOr<JoinToken> JoinToken::Parse(absl::string_view text) {
  const std::vector<std::string> fields =
      absl::StrSplit(absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)), '.');
  if (fields[0] != kTokenPrefix) {
    return Invalid("that is not a token; one starts with ", kTokenPrefix, ".");
  }
  if (fields.size() != 3 || !IsHex(fields[1], kPinLength) || !IsHex(fields[2], kSecretLength)) {
    return Invalid("the token is damaged or cut short; copy it again");
  }
  return JoinToken{fields[1], fields[2]};
}

std::string JoinToken::ToString() const {
  return absl::StrCat(kTokenPrefix, ".", pin, ".", secret);
}

}  // namespace allstop

#pragma once

#include <string>

#include "common/base/status.h"

namespace allstop {

// "allstop1.PIN.SECRET". The pin lets a machine know the head, and the secret the head the machine.
struct JoinToken {
  static constexpr size_t kPinLength = 64;
  static constexpr size_t kSecretLength = 32;

  // An error never shows the text, which may be most of a secret.
  static absl::StatusOr<JoinToken> Parse(absl::string_view text);
  std::string ToString() const;

  // Both in lower-case hexadecimal. The pin is the SHA-256 of the CA's certificate.
  std::string pin;
  std::string secret;
};

}  // namespace allstop

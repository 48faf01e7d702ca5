// Making other people's bytes safe for terminals, logs and protobuf strings.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace allstop {

bool IsUtf8(absl::string_view text);

// Escapes control characters and bytes that are not UTF-8.
std::string Printable(absl::string_view text);

// Printable, shortened if it is very long, and in single quotes.
std::string Quote(absl::string_view text);

// "1 node", "2 nodes".
std::string Count(size_t count, absl::string_view singular, absl::string_view plural = "");

}  // namespace allstop

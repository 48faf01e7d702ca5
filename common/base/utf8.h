// The kernel's names are bytes, but protobuf refuses to parse a whole message if one `string` in it
// is not UTF-8. A name that has to be used again goes in a `bytes` field. These are for text that
// people read, which may quote such a name.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "common/base/protos.h"

namespace allstop {

// The text itself if it is UTF-8, or else its Printable form.
std::string AsUtf8(absl::string_view text);

// Parses a message that a program of ours wrote, applying AsUtf8 to each `string` that needs it.
[[nodiscard]] bool ParseMending(absl::string_view bytes, Message& message);

}  // namespace allstop

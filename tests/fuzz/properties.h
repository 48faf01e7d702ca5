// What has to hold of each parser for any input. The unit tests and libFuzzer both check it.
#pragma once

#include <string>
#include <vector>

#include "common/base/printable.h"
#include "common/base/status.h"

#define MUST_HOLD(condition)                                                             \
  do {                                                                                   \
    if (!(condition)) {                                                                  \
      return absl::InternalError(absl::StrCat(__FILE__ ":", __LINE__, ": " #condition)); \
    }                                                                                    \
  } while (false)

namespace allstop::fuzz {

// Whether the parser accepted the input, or else the property that failed.
using Verdict = absl::StatusOr<bool>;

struct Parser {
  std::string name;
  Verdict (*check)(absl::string_view input);
  // Good inputs, from which the others are made.
  std::vector<std::string> samples;
};

// Each list is one fuzz target.
std::vector<Parser> TextParsers();
std::vector<Parser> StructureParsers();

// A refusal says something, and is safe to print.
inline Verdict Refusal(const absl::Status& error) {
  MUST_HOLD(!error.message().empty());
  MUST_HOLD(Printable(error.message()) == error.message());
  return false;
}

}  // namespace allstop::fuzz

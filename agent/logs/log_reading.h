// Reads a part's output while its keeper may be writing more, and dropping the oldest.
#pragma once

#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::agent {

// One chunk of each stream that the question names, from its position, or from the oldest output
// that is kept if that is later. A chunk may be empty although its stream has more, if that is
// newer than what the other still has to give.
absl::StatusOr<wire::LogAnswer> ReadLog(const std::string& directory,
                                        const wire::LogQuestion& question);

}  // namespace allstop::agent

// A daemon's log, on standard error. Safe on any thread, and never blocks: a thread of its own
// writes the lines, and those for which it has no room are dropped and counted.
#pragma once

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace allstop {

enum class LogLevel { kInfo, kWarning, kError };

// Control characters in `text` are escaped.
void Log(LogLevel level, absl::string_view text);

// Waits a moment for the lines so far to be written. For a process that is about to end.
void FlushLog();

template <typename... Pieces>
void LogInfo(const Pieces&... pieces) {
  Log(LogLevel::kInfo, absl::StrCat(pieces...));
}

template <typename... Pieces>
void LogWarning(const Pieces&... pieces) {
  Log(LogLevel::kWarning, absl::StrCat(pieces...));
}

template <typename... Pieces>
void LogError(const Pieces&... pieces) {
  Log(LogLevel::kError, absl::StrCat(pieces...));
}

}  // namespace allstop

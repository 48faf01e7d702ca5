// A daemon's log, on standard error. Safe on any thread, and never blocks: a thread of its own
// writes the lines, and those for which it has no room are dropped and counted.
#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace allstop {

enum class LogLevel { kInfo, kWarning, kError };

// Control characters in `text` are escaped.
void Log(LogLevel level, absl::string_view text);

enum class LogFormat { kText, kJson };

// Those that are empty are left out.
struct LogFields {
  std::string event;
  std::string job;
  // A name or a host range.
  std::string node;
  std::string node_set;
  std::string actor;
};

// `always` fills in the fields that a line leaves empty. Call it before any other thread logs.
void ConfigureLog(LogFormat format, LogFields always = {});

void Log(LogLevel level, const LogFields& fields, absl::string_view text);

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

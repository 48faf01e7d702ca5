// Results go to standard output. Progress, notes and questions go to standard error.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::cli {

void Print(absl::string_view text);

// Protobuf's JSON mapping, default values included.
void PrintJson(const Message& message);
void PrintJsonLine(const Message& message);
std::string Json(const Message& message);
std::string JsonLine(const Message& message);

void NoteLine(absl::string_view text);

template <typename... Pieces>
void Note(const Pieces&... pieces) {
  NoteLine(absl::StrCat(pieces...));
}

bool ProgressIsLive();

// On a terminal, one line that is rewritten, with the time so far. Elsewhere, a line for each
// change.
void ShowProgress(const std::string& text, absl::Duration elapsed);

// For a terminal on standard error: lines below all other output, which replace the last ones. They
// have to be cleared before anything is written that does not go through this file.
void ShowLiveLines(const std::vector<std::string>& lines);
void ClearLiveLines();

// Whether `fd` is a terminal that can move its cursor.
bool IsScreen(int fd);

struct Window {
  size_t rows = 40;
  size_t columns = 80;
};
Window WindowOf(int fd);

// Printable, and no longer than `width`.
std::string Shortened(absl::string_view text, size_t width);

// Asks for a yes. With nobody to ask, it is a usage error that points to -y.
absl::Status Confirm(const std::string& question);

using Row = std::vector<std::string>;

// Aligned columns. Cells are made printable.
std::string Table(const std::vector<Row>& rows, const std::string& indent = "");

// In the local time zone, to the second.
std::string ShowTime(absl::Time time);
std::string ShowBytes(int64_t bytes);

// Quoted, if a shell would need that.
std::string ShellWord(const std::string& word);

// A host range, cut short if it would not fit a column.
std::string ShowHosts(const std::vector<std::string>& names);

}  // namespace allstop::cli

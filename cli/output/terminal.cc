#include "cli/output/terminal.h"

#include <sys/ioctl.h>

#include <csignal>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "google/protobuf/util/json_util.h"

namespace allstop::cli {
namespace {

constexpr char kClearLine[] = "\r\033[K";

// What ShowProgress wrote last. On a terminal it is still on the cursor's line.
std::string& LastProgress() {
  static auto& text = *new std::string;
  return text;
}

bool& HasLiveLines() {
  static bool shown = false;
  return shown;
}

void Write(int fd, absl::string_view text) {
  ClearLiveLines();
  if (ProgressIsLive() && !std::exchange(LastProgress(), "").empty()) {
    WriteAll(STDERR_FILENO, kClearLine).IgnoreError();
  }
  WriteAll(fd, text).IgnoreError();
}

std::string ToJson(const Message& message, bool indented) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = indented;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  ALLSTOP_CHECK(google::protobuf::util::MessageToJsonString(message, &json, options).ok());
  return json;
}

}  // namespace

void Print(absl::string_view text) { Write(STDOUT_FILENO, text); }

std::string Json(const Message& message) { return ToJson(message, /*indented=*/true); }

void PrintJson(const Message& message) { Print(Json(message)); }

std::string JsonLine(const Message& message) { return ToJson(message, /*indented=*/false) + "\n"; }

void PrintJsonLine(const Message& message) { Print(JsonLine(message)); }

void NoteLine(absl::string_view text) {
  Write(STDERR_FILENO, absl::StrCat("allstop: ", Printable(text), "\n"));
}

bool ProgressIsLive() {
  static const bool live = IsScreen(STDERR_FILENO);
  return live;
}

void ShowProgress(const std::string& text, absl::Duration elapsed) {
  if (std::exchange(LastProgress(), text) != text && !ProgressIsLive()) return NoteLine(text);
  if (!ProgressIsLive()) return;
  const std::string line =
      absl::StrFormat("%5.1fs  %s", absl::ToDoubleSeconds(elapsed), Printable(text));
  WriteAll(STDERR_FILENO, kClearLine + line.substr(0, WindowOf(STDERR_FILENO).columns - 1))
      .IgnoreError();
}

void ShowLiveLines(const std::vector<std::string>& lines) {
  if (lines.empty()) return ClearLiveLines();
  const size_t count = std::min(lines.size(), WindowOf(STDERR_FILENO).rows / 2 + 1);
  // The terminal cuts long lines itself while it does not wrap. The cursor goes back to the first.
  std::string text = "\r\033[J\033[?7l";
  for (size_t i = 0; i < count; ++i) absl::StrAppend(&text, lines[i], "\033[m\r\n");
  absl::StrAppend(&text, "\033[?7h\033[", count, "A");
  WriteAll(STDERR_FILENO, text).IgnoreError();
  HasLiveLines() = true;
}

void ClearLiveLines() {
  if (std::exchange(HasLiveLines(), false)) WriteAll(STDERR_FILENO, "\r\033[J").IgnoreError();
}

Window WindowOf(int fd) {
  winsize window{};
  if (ioctl(fd, TIOCGWINSZ, &window) != 0 || window.ws_col == 0 || window.ws_row == 0) return {};
  return {window.ws_row, window.ws_col};
}

bool IsScreen(int fd) { return isatty(fd) == 1 && GetEnv("TERM") != "dumb"; }

std::string Shortened(absl::string_view text, size_t width) {
  const std::string whole = Printable(text);
  if (whole.size() <= width) return whole;
  size_t end = std::max<size_t>(width, 3) - 3;
  while (!IsUtf8(absl::string_view(whole).substr(0, end))) --end;
  return whole.substr(0, end) + "...";
}

absl::Status Confirm(const std::string& question) {
  if (isatty(STDIN_FILENO) != 1)
    return Invalid(question, " Pass -y to go ahead without a terminal.");
  Write(STDERR_FILENO, question + " [y/N] ");
  // A session takes Ctrl-C as an event, which nothing would see during this read.
  sigset_t interrupts;
  sigset_t before;
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGINT);
  sigaddset(&interrupts, SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &interrupts, &before);
  std::string answer;
  std::getline(std::cin, answer);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
  return answer == "y" || answer == "yes" ? absl::OkStatus() : Refused("nothing was changed");
}

std::string Table(const std::vector<Row>& rows, const std::string& indent) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on, without pushing the others' columns apart.
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], Printable(row[i]).size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "%-*s  ", static_cast<int>(widths[i]), Printable(row[i]));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string ShowTime(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::LocalTimeZone());
}

std::string ShowBytes(int64_t bytes) {
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) return absl::StrFormat("%.*f %s", amount < 10 ? 1 : 0, amount, unit);
    amount /= 1024;
  }
  return absl::StrFormat("%.1f TiB", amount);
}

std::string ShellWord(const std::string& word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/._-=:,+@%", c);
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

std::string ShowHosts(const std::vector<std::string>& names) {
  constexpr size_t kWidest = 40;
  std::string text = FormatHosts(names);
  if (text.size() <= kWidest || names.size() == 1) return text;
  const size_t comma = text.rfind(',', kWidest - 12);
  return absl::StrCat(text.substr(0, comma == std::string::npos ? kWidest - 12 : comma + 1),
                      "... (", names.size(), " nodes)");
}

}  // namespace allstop::cli

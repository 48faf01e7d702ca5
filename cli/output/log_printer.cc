#include "cli/output/log_printer.h"

#include <unistd.h>

#include <vector>

#include "absl/strings/match.h"
#include "cli/output/terminal.h"
#include "common/base/time.h"

namespace allstop::cli {
namespace {

constexpr size_t kLongestLine = 128 << 10;

// Where a bar's latest state begins. Some programs put the carriage return first, and some last.
size_t StartOfState(const std::string& bar) {
  const size_t last_text = bar.find_last_not_of('\r');
  return last_text == std::string::npos ? bar.size() : bar.rfind('\r', last_text) + 1;
}

}  // namespace

int LogPrinter::DescriptorOf(const Key& key) const {
  return format_.all_to_stderr || key.second == v1::LogPosition::STDERR ? STDERR_FILENO
                                                                        : STDOUT_FILENO;
}

std::string LogPrinter::LabelFor(const v1::StreamLogsResponse& response) const {
  std::string label;
  if (format_.timestamps) {
    label = response.has_time()
                ? absl::FormatTime("%Y-%m-%d %H:%M:%E3S ", FromProto(response.time()),
                                   absl::LocalTimeZone())
                : "- ";
  }
  return format_.prefix ? absl::StrCat(label, response.position().node(), ": ") : label;
}

void LogPrinter::Add(const v1::StreamLogsResponse& response) {
  const Key key(response.position().node(), response.position().stream());
  if (!format_.prefix && !format_.timestamps) return write_(DescriptorOf(key), response.data());
  const std::string label = LabelFor(response);
  const bool live = ProgressIsLive() && IsScreen(DescriptorOf(key));
  std::string out;
  for (absl::string_view rest = response.data(); !rest.empty();) {
    const absl::string_view piece = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(piece.size());
    Line& line = lines_.try_emplace(key, Line{.label = label}).first->second;
    line.text.append(piece.data(), piece.size());
    if (piece.back() != '\n' && absl::StrContains(piece, '\r')) line.is_bar = true;
    if (line.is_bar) line.label = label;
    if (line.is_bar && live && piece.back() != '\n') line.text.erase(0, StartOfState(line.text));
    if (piece.back() != '\n' && line.text.size() > kLongestLine) line.text += '\n';
    const bool ended = line.text.ends_with('\n');
    if (ended || (line.is_bar && !live)) Render(key, line, out);
    if (ended) lines_.erase(key);
  }
  Flush(key, out);
  if (ProgressIsLive()) ShowBars();
}

void LogPrinter::EndLine(const Key& key) {
  auto entry = lines_.extract(key);
  if (entry.empty() || (entry.mapped().text.empty() && open_ != key)) return;
  entry.mapped().text += '\n';
  std::string out;
  Render(key, entry.mapped(), out);
  Flush(key, out);
}

void LogPrinter::EndAllLines() {
  while (!lines_.empty()) EndLine(Key(lines_.begin()->first));
  ClearLiveLines();
}

// The label is repeated after each carriage return, which would otherwise write over it.
void LogPrinter::Render(const Key& key, Line& line, std::string& out) {
  if (open_ && open_ != key) {
    write_(DescriptorOf(*open_), "\n");
    last_ = '\n';
  }
  for (const char c : line.text) {
    if (c != '\r' && (last_ == '\n' || (last_ == '\r' && c != '\n'))) out += line.label;
    out += last_ = c;
  }
  open_ = last_ == '\n' ? std::nullopt : std::optional(key);
  line.text.clear();
}

void LogPrinter::Flush(const Key& key, const std::string& out) const {
  if (out.empty()) return;
  ClearLiveLines();
  write_(DescriptorOf(key), out);
}

void LogPrinter::ShowBars() const {
  std::vector<std::string> bars;
  for (const auto& [key, line] : lines_) {
    if (line.is_bar && !line.text.empty()) bars.push_back(line.label + line.text);
  }
  ShowLiveLines(bars);
}

}  // namespace allstop::cli

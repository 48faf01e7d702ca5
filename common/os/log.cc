#include "common/os/log.h"

#include <array>
#include <memory>
#include <utility>

#include <condition_variable>
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/base_sink.h"

namespace allstop {
namespace {

constexpr char kTextPattern[] = "%Y-%m-%dT%H:%M:%S.%eZ %l %v";
constexpr char kJsonPattern[] = R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})";

constexpr std::array kFields = {
    std::pair("event", &LogFields::event), std::pair("job", &LogFields::job),
    std::pair("node", &LogFields::node),   std::pair("node_set", &LogFields::node_set),
    std::pair("actor", &LogFields::actor),
};

constexpr size_t kMostWaitingBytes = 1 << 20;
constexpr std::chrono::milliseconds kFlushPatience(500);

// Standard error may be a pipe that nobody reads, or a file on a disk that hangs.
class QueuedSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void AwaitWritten() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kFlushPatience, [this] { return waiting_.empty() && !writing_; });
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (waiting_.size() < kMostWaitingBytes) {
      Append(message);
    } else {
      ++dropped_;
    }
    // Most keepers never log, and so never need the thread.
    if (!has_writer_) has_writer_ = StartThread([this] { WriteForever(); });
    changed_.notify_all();
  }

  void flush_() override {}

  void Append(const spdlog::details::log_msg& message) {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    waiting_.append(line.data(), line.size());
  }

  [[noreturn]] void WriteForever() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [this] { return !waiting_.empty(); });
      const std::string lines = std::exchange(waiting_, {});
      const int64_t dropped = std::exchange(dropped_, 0);
      writing_ = true;
      lock.unlock();
      // Keepers share the agent's pipe, where only a short write is never interleaved.
      for (absl::string_view rest = lines; !rest.empty();) {
        const absl::string_view line = rest.substr(0, rest.find('\n') + 1);
        WriteAll(STDERR_FILENO, line).IgnoreError();
        rest.remove_prefix(line.size());
      }
      if (dropped > 0) LogWarning(dropped, " lines were dropped while standard error was blocked");
      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

  std::condition_variable changed_;
  std::string waiting_;
  int64_t dropped_ = 0;
  bool has_writer_ = false;
  bool writing_ = false;
};

struct Output {
  Output() { logger.set_pattern(kTextPattern, spdlog::pattern_time_type::utc); }

  std::shared_ptr<QueuedSink> sink = std::make_shared<QueuedSink>();
  spdlog::logger logger{"", sink};
  bool json = false;
  LogFields always;
};

Output& TheOutput() {
  static auto* const output = new Output();
  return *output;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  if (level == LogLevel::kInfo) return spdlog::level::info;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::err;
}

// Printable comes first, so that the text is still harmless once a reader has decoded it.
std::string JsonString(absl::string_view text) {
  return '"' + absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

std::string TextValue(const std::string& value) {
  return value.find_first_of(" \"=:") == std::string::npos ? Printable(value) : JsonString(value);
}

}  // namespace

void ConfigureLog(LogFormat format, LogFields always) {
  Output& output = TheOutput();
  output.json = format == LogFormat::kJson;
  output.always = std::move(always);
  output.logger.set_pattern(output.json ? kJsonPattern : kTextPattern,
                            spdlog::pattern_time_type::utc);
}

void Log(LogLevel level, const LogFields& fields, absl::string_view text) {
  Output& output = TheOutput();
  std::string line;
  for (const auto& [name, member] : kFields) {
    const std::string& value = (fields.*member).empty() ? output.always.*member : fields.*member;
    if (value.empty()) continue;
    if (output.json) {
      absl::StrAppend(&line, "\"", name, "\":", JsonString(value), ",");
    } else {
      absl::StrAppend(&line, line.empty() ? "" : " ", name, "=", TextValue(value));
    }
  }
  if (output.json) {
    absl::StrAppend(&line, "\"message\":", JsonString(text));
  } else {
    absl::StrAppend(&line, line.empty() ? "" : ": ", Printable(text));
  }
  output.logger.log(ToSpdlog(level), spdlog::string_view_t(line));
}

void FlushLog() { TheOutput().sink->AwaitWritten(); }

void Log(LogLevel level, absl::string_view text) { Log(level, {}, text); }

}  // namespace allstop

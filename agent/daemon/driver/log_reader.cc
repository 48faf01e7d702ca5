#include "agent/daemon/driver/log_reader.h"

#include <sys/inotify.h>

#include <array>

#include "agent/daemon/driver/pinned_parts.h"
#include "agent/logs/log_reading.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// For a part that has no directory yet, or a machine that is out of inotify watches.
constexpr absl::Duration kUnwatchedRetry = absl::Milliseconds(20);

wire::Answer MakeAnswer(const absl::StatusOr<wire::LogAnswer>& chunk) {
  wire::Answer answer;
  if (chunk.ok()) {
    *answer.mutable_log() = *chunk;
  } else {
    answer.set_error(Printable(chunk.status().message()));
  }
  return answer;
}

bool HasOutput(const wire::LogAnswer& answer) {
  const auto has_more = [](const wire::LogAnswer& chunk) {
    return chunk.offset() < chunk.end_offset();
  };
  return has_more(answer) || has_more(answer.other());
}

}  // namespace

struct LogReader::Reading {
  Reading(Driver& driver, const wire::LogQuestion& asked, Driver::Reply reply_to)
      : question(asked), reply(std::move(reply_to)), part(driver, {asked.job_id()}) {}

  wire::LogQuestion question;
  Driver::Reply reply;
  PinnedParts part;
  bool under_way = false;
  // The count of writes when the log was last found to have nothing new.
  std::optional<int64_t> quiet_at;
  BootTime retry_at;
};

LogReader::LogReader(Driver& driver)
    : driver_(driver), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  if (inotify_.valid())
    inotify_watch_ = driver.loop().WhenReadable(inotify_.get(), [this] { OnWrites(); });
}

Subscription LogReader::Answer(const wire::LogQuestion& question, const Driver::Reply& reply) {
  if (const absl::Status status = CheckJobId(question.job_id()); !status.ok()) {
    reply(MakeAnswer(status));
    return {};
  }
  return driver_.Observe([this, reading = std::make_shared<Reading>(driver_, question, reply)] {
    ReadIfDue(reading);
  });
}

void LogReader::ReadIfDue(const std::shared_ptr<Reading>& reading) {
  // Whether more output may come depends on the part, which may be in the history.
  const std::optional<absl::Status> known = reading->part.Result();
  if (!known) return;
  if (!known->ok()) return reading->reply(MakeAnswer(*known));
  const Part* part = Find(driver_.state().parts, reading->question.job_id());
  const bool wait = reading->question.wait() && (part == nullptr || !part->gone());
  const bool quiet = reading->quiet_at == writes_ || BootNow() < reading->retry_at;
  if (reading->under_way || (wait && quiet)) return;
  reading->under_way = true;
  worker_.Submit([this, wait, weak = std::weak_ptr(reading), writes = writes_,
                  directory = driver_.config().PartDirectory(reading->question.job_id()),
                  question = reading->question] {
    // The watch comes before the read, so that no write falls in between.
    const bool watched =
        wait && inotify_add_watch(inotify_.get(), directory.c_str(), IN_MODIFY | IN_ONESHOT) >= 0;
    driver_.loop().Post([wait, weak, writes, watched, chunk = ReadLog(directory, question)] {
      const std::shared_ptr<Reading> alive = weak.lock();
      if (!alive) return;
      if (!wait || !chunk.ok() || HasOutput(*chunk)) return alive->reply(MakeAnswer(chunk));
      alive->under_way = false;
      alive->quiet_at = watched ? std::optional(writes) : std::nullopt;
      if (!watched) alive->retry_at = BootNow() + kUnwatchedRetry;
    });
  });
}

void LogReader::OnWrites() {
  std::array<char, 4096> events;
  if (read(inotify_.get(), events.data(), events.size()) > 0) ++writes_;
}

}  // namespace allstop::agent

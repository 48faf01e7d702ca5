#include "agent/power_off/power_switch.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/model/policy.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/process.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kProgramTimeout = absl::Minutes(2);
constexpr size_t kLongestOutput = 2048;
constexpr absl::Duration kFirstBackoff = absl::Seconds(1);
constexpr absl::Duration kLongestBackoff = absl::Minutes(1);

}  // namespace

void PowerSwitch::Set(std::optional<v1::FallbackPolicy::Action> action, const LeaseWatch& lease) {
  if (std::exchange(action_, action) == action) return;
  next_ = 0;
  backoff_ = kFirstBackoff;
  if (action) instance_id_ = lease.lease()->instance_id();
  child_ ? KillWithDescendants(child_->pidfd(), child_->pid()) : RunNext();
}

void PowerSwitch::RunNext() {
  timer_ = {};
  if (!action_) return;
  const auto& programs = programs_[*action_];
  if (programs.empty()) {
    return LogError("the fallback has this node ", OwnActionName(*action_), ", but the agent's ",
                    "config file has no [power_off] for that");
  }
  while (next_ < programs.size()) {
    Argv argv;
    for (const std::string& word : programs[next_++].argv()) {
      argv.push_back(absl::StrReplaceAll(word, {{"{instance}", instance_id_}}));
    }
    LogWarning("the fallback has this node ", OwnActionName(*action_),
               ", with: ", absl::StrJoin(argv, " "));
    // Not to standard error, which would hold the program up if nobody were reading it.
    output_ = MemoryFile("").value_or(Fd());
    absl::StatusOr<Child> child =
        Child::Spawn({.argv = argv, .descriptors = {-1, output_.get(), output_.get()}});
    if (!child.ok()) {
      LogError("cannot power off: ", child.status().message());
      continue;
    }
    child_ = *std::move(child);
    exit_watch_ = loop_.WhenReadable(child_->pidfd().get(), [this] { OnExit(); });
    timer_ = loop_.After(kProgramTimeout,
                         [this] { KillWithDescendants(child_->pidfd(), child_->pid()); });
    return;
  }
  next_ = 0;
  timer_ = loop_.After(backoff_, [this] { RunNext(); });
  backoff_ = std::min(2 * backoff_, kLongestBackoff);
}

void PowerSwitch::OnExit() {
  child_->Wait();
  if (const absl::Status error = child_->StartError(); !error.ok()) {
    LogError("cannot power off: ", error.message());
  }
  std::string said(kLongestOutput, '\0');
  said.resize(std::max<ssize_t>(0, pread(output_.get(), said.data(), said.size(), 0)));
  if (!said.empty()) LogWarning("the power-off program says: ", absl::StripAsciiWhitespace(said));
  exit_watch_ = {};
  child_.reset();
  RunNext();
}

}  // namespace allstop::agent

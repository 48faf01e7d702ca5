#include "tests/transcripts/runner/scene.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/start_check.h"

namespace allstop::transcripts {

absl::StatusOr<Lines> Scene::Run(Command command) {
  const std::string verb = command.Word();
  if (verb == "wait") {
    Wait(command.Duration());
  } else if (verb == "watch") {
    watched_.insert(command.OneOf({"releases", "terms", "epochs", "streams", "doubts"}));
  } else if (verb == "store") {
    using Writes = MemoryStore::Writes;
    const std::string how = command.OneOf({"works", "fails", "hangs", "unreadable"});
    store_.writes = how == "hangs" ? Writes::kHang : how == "fails" ? Writes::kFail : Writes::kWork;
    store_.unreadable = how == "unreadable";
  } else if (verb == "copy") {
    copy_ = store_.records;
  } else if (!Do(verb, command)) {
    return Invalid("no such command: ", verb);
  }
  RETURN_IF_ERROR(command.Finish());
  Settle("");
  RETURN_IF_ERROR(status_);
  return std::exchange(output_, {});
}

void Scene::CrashStore(Command& command) {
  store_.Crash(command.Flag("write-lands"));
  if (command.Flag("from-copy")) store_.records = copy_;
  if (command.Flag("wiped")) store_.records.clear();
}

void Scene::Say(const std::string& before, const std::string& node, const std::string& after) {
  auto line = std::ranges::find_if(said_, [&](const Line& other) {
    return !node.empty() && other.before == before && other.after == after &&
           std::ranges::count(other.nodes, node) == 0;
  });
  if (line == said_.end()) line = said_.insert(line, {before, {}, after});
  if (!node.empty()) line->nodes.push_back(node);
}

bool Scene::IsNews(const std::string& key, const std::string& text) {
  return std::exchange(noted_[key], text) != text;
}

// Times are cut to whole seconds, so that a tick more or less seldom changes a transcript.
void Scene::Wait(absl::Duration duration) {
  for (absl::Duration waited; waited < duration && status_.ok();) {
    waited += AwakeClock::kTick;
    now_.boot += AwakeClock::kTick;
    now_.wall += AwakeClock::kTick;
    Tick();
    Settle(absl::StrCat("+", absl::ToInt64Seconds(waited), "s "));
  }
}

void Scene::Settle(const std::string& prefix) {
  for (int rounds = 0; status_.ok() && Round(); ++rounds) {
    if (rounds == 1000) Require(absl::InternalError("the core never comes to rest"));
  }
  if (status_.ok()) AtRest();
  for (const Line& line : std::exchange(said_, {})) {
    const std::string nodes = line.nodes.empty() ? "" : FormatHosts(line.nodes);
    output_.push_back(absl::StrCat(prefix, line.before, nodes, line.after));
  }
}

std::string ShowCause(const v1::Cause& cause) {
  return absl::StrCat(ChoiceName(v1::Cause::Kind_Name(cause.kind())),
                      cause.node().empty() ? "" : " on ", cause.node());
}

std::string ShowOutcome(v1::Part::Outcome outcome, const v1::Receipt& receipt) {
  if (outcome != v1::Part::OUTCOME_UNSPECIFIED) return v1::Part::Outcome_Name(outcome);
  return receipt.has_start_time() ? "running" : "not started";
}

void ReadOutcome(Command& command, absl::Time time, wire::PartReport& report) {
  v1::Receipt& receipt = *report.mutable_receipt();
  receipt.clear_checks();
  const std::string what =
      command.OneOf({"gone", "alive", "unchecked", "uses-slurm", "not-started", "never-started"});
  if (what == "not-started") {
    receipt.clear_start_time();
  } else if (what == "never-started") {
    report.set_outcome(v1::Part::VERIFIED);
    receipt.Clear();
    AddCheck(receipt, kStartCheck, v1::Check::GONE, "there is no record");
    if (command.Flag("new-state")) *report.mutable_remembers_since() = ToProto(time);
  } else if (what == "uses-slurm") {
    receipt.add_resources()->mutable_slurm_steps()->set_id("7.0");
  } else if (what == "gone") {
    report.set_outcome(v1::Part::VERIFIED);
    *receipt.mutable_gone_time() = ToProto(time);
    if (const int code = command.Number("exit", -1); code >= 0) {
      receipt.set_ended_by_itself(true);
      receipt.set_exit_code(code);
    }
  } else {
    report.set_outcome(v1::Part::STUCK);
    const bool alive = what == "alive";
    AddCheck(receipt, alive ? "processes" : "gpu", alive ? v1::Check::ALIVE : v1::Check::UNKNOWN,
             alive ? "1 survivor" : "the driver does not answer");
    v1::Check& check = *receipt.mutable_checks(0);
    check.set_never_seen(command.Flag("never-seen"));
    check.set_permanent(command.Flag("permanent"));
    check.set_stranger(command.Flag("stranger"));
  }
}

}  // namespace allstop::transcripts

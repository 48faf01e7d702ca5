#include "common/model/outcome.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/printable.h"
#include "common/base/utf8.h"
#include "common/model/resources.h"

namespace allstop {
namespace {

int ExitCodeOf(const v1::Job& job, const std::vector<const v1::Part*>& parts) {
  if (job.state() == v1::Job::SUCCEEDED) return 0;
  const bool failed = job.state() == v1::Job::FAILED;
  for (const v1::Part* part : parts) {
    if (failed && part->node() != job.cause().node()) continue;
    if (part->receipt().exit_code() != 0) return part->receipt().exit_code();
  }
  for (const v1::OffNodePart& part : job.off_node_parts()) {
    if (failed && parts.empty() && part.receipt().exit_code() != 0)
      return part.receipt().exit_code();
  }
  return failed ? kOwnFailure : kTerminated;
}

void AddLine(Repeated<std::string>& lines, absl::string_view line) {
  std::string text = Printable(line.substr(0, 512));
  if (lines.size() < 16 && std::ranges::count(lines, text) == 0) lines.Add(std::move(text));
}

}  // namespace

void SetCommandsEnd(v1::Receipt& receipt, bool through_ssh) {
  receipt.set_ended_by_itself(!through_ssh);
  through_ssh ? receipt.clear_exit_code() : receipt.set_exit_code(0);
}

bool HasSurvivors(v1::Part::Outcome outcome, const v1::Receipt& receipt) {
  const auto& checks = receipt.checks();
  return outcome == v1::Part::STUCK &&
         std::any_of(checks.begin(), checks.end(),
                     [](const v1::Check& check) { return check.result() == v1::Check::ALIVE; });
}

bool HasLocalSurvivors(v1::Part::Outcome outcome, const v1::Receipt& receipt) {
  const auto& checks = receipt.checks();
  return outcome == v1::Part::STUCK &&
         std::any_of(checks.begin(), checks.end(), [](const v1::Check& check) {
           return check.result() == v1::Check::ALIVE && !check.off_node() && !check.stranger();
         });
}

bool MayHoldNode(v1::Part::Outcome outcome, const v1::Receipt& receipt) {
  if (outcome != v1::Part::STUCK) return false;
  bool waits = false;
  for (const v1::Check& check : receipt.checks()) {
    // A resource has no result for as long as one before it is alive or has yet to answer.
    if (check.result() == v1::Check::GONE || (waits && check.result() == 0)) continue;
    if (!check.off_node() && !check.stranger() && !check.never_seen() && !IsOfHooks(check)) {
      return true;
    }
    waits = waits || check.result() != v1::Check::UNKNOWN;
  }
  return false;
}

bool IsHarmlesslyStuck(v1::Part::Outcome outcome, const v1::Receipt& receipt) {
  return outcome == v1::Part::STUCK && !MayHoldNode(outcome, receipt);
}

bool HasBootCheck(const v1::Receipt& receipt) {
  return std::ranges::count(receipt.checks(), kBootCheck, &v1::Check::resource) > 0;
}

bool OffNodePartsAreGone(const v1::Job& job) {
  return std::all_of(job.off_node_parts().begin(), job.off_node_parts().end(),
                     [](const v1::OffNodePart& part) { return IsGone(part.outcome()); });
}

bool IsFinalOrStalled(const v1::Job& job) {
  if (job.state() != v1::Job::CANCELLING) return IsFinal(job.state());
  const bool alone = std::all_of(job.parts().begin(), job.parts().end(),
                                 [](const v1::Part& part) { return IsGone(part.outcome()); });
  for (const v1::OffNodePart& part : job.off_node_parts()) {
    const auto& checks = part.receipt().checks();
    const bool waits = !alone && TraitsOf(part.resource()).awaits_parts && !checks.empty() &&
                       checks[0].result() == v1::Check::GONE;
    if (!IsGone(part.outcome()) && part.outcome() != v1::Part::STUCK && !waits) return false;
  }
  return std::all_of(job.parts().begin(), job.parts().end(), [](const v1::Part& part) {
    const bool failed =
        part.outcome() == v1::Part::UNREACHABLE || part.outcome() == v1::Part::STUCK;
    return IsGone(part.outcome()) || (failed && !part.fence_pending());
  });
}

v1::Cause MakeCause(v1::Cause::Kind kind, const std::string& node, const std::string& reason,
                    absl::Time time) {
  v1::Cause cause;
  cause.set_kind(kind);
  cause.set_node(node);
  cause.set_reason(AsUtf8(reason));
  *cause.mutable_time() = ToProto(time);
  return cause;
}

std::optional<v1::Cause> FailureIn(const wire::PartReport& report, const std::string& node,
                                   absl::Time time) {
  const v1::Receipt& receipt = report.receipt();
  if (!receipt.ended_by_itself() || Completed(receipt)) return std::nullopt;
  // A rank often dies of its peers' cancel just before its own arrives. And a keeper that was hung
  // takes the agent's kill for the command's own end.
  const v1::Cause& cause = report.cancel().cause();
  const bool explains = IsWanted(cause) || (IsAboutANode(cause) && cause.node() == node);
  const auto& ended = receipt.has_signal_time() ? receipt.signal_time()
                      : receipt.has_kill_time() ? receipt.kill_time()
                                                : receipt.gone_time();
  if (explains && FromProto(cause.time()) < FromProto(ended)) return std::nullopt;
  const std::string exit = absl::StrCat("the command exited with ", receipt.exit_code(),
                                        receipt.out_of_memory() ? ", out of memory" : "");
  return MakeCause(v1::Cause::PART_FAILED, node, receipt.error().empty() ? exit : receipt.error(),
                   time);
}

bool IsAboutANode(const v1::Cause& cause) {
  return cause.kind() == v1::Cause::NODE_LOST || cause.kind() == v1::Cause::HEAD_LOST ||
         cause.kind() == v1::Cause::PREEMPTED || cause.kind() == v1::Cause::FENCING;
}

bool EndsOnlyOnePart(const v1::Cause& cause, const v1::JobSpec& spec) {
  return IsAboutANode(cause) && spec.on_node_lost() == v1::JobSpec::CONTINUE;
}

bool ShortenGrace(v1::StopPolicy& policy, const v1::StopPolicy& later) {
  if (!later.has_grace()) return false;
  if (policy.has_grace() && FromProto(policy.grace()) <= FromProto(later.grace())) return false;
  *policy.mutable_grace() = later.grace();
  return true;
}

bool HasAttestation(const v1::Receipt& receipt) {
  return std::ranges::count(receipt.checks(), kAttestationCheck, &v1::Check::resource) > 0;
}

void Conclude(v1::Job& job, const std::vector<const v1::Part*>& parts_by_rank, absl::Time time) {
  switch (job.cause().kind()) {
    case v1::Cause::COMPLETED:
      job.set_state(v1::Job::SUCCEEDED);
      break;
    case v1::Cause::PART_FAILED:
      job.set_state(v1::Job::FAILED);
      break;
    default:
      job.set_state(v1::Job::CANCELLED);
  }
  job.set_exit_code(ExitCodeOf(job, parts_by_rank));
  *job.mutable_end_time() = ToProto(time);
}

void AddCheck(v1::Receipt& receipt, const std::string& resource, v1::Check::Result result,
              const std::string& detail) {
  v1::Check& check = *receipt.add_checks();
  check.set_resource(resource);
  check.set_result(result);
  check.set_detail(AsUtf8(detail));
}

void AddWarning(v1::Receipt& receipt, absl::string_view warning) {
  AddLine(*receipt.mutable_warnings(), warning);
}

void AddHandedOver(v1::Receipt& receipt, absl::string_view work) {
  AddLine(*receipt.mutable_handed_over(), work);
}

std::string WithoutHookOutput(const std::string& text) {
  const size_t start = text.find(" hook exited with ");
  return start == std::string::npos ? text : text.substr(0, text.find(':', start));
}

void HideHookOutput(v1::Job& job) {
  const auto hide = [](v1::Receipt& receipt) {
    for (v1::Check& check : *receipt.mutable_checks()) {
      check.set_detail(WithoutHookOutput(check.detail()));
    }
    for (std::string& warning : *receipt.mutable_warnings()) warning = WithoutHookOutput(warning);
  };
  for (v1::Part& part : *job.mutable_parts()) {
    if (part.has_receipt()) hide(*part.mutable_receipt());
  }
  for (v1::OffNodePart& part : *job.mutable_off_node_parts()) {
    if (part.has_receipt()) hide(*part.mutable_receipt());
  }
}

bool MatchesLabels(const StringMap& labels, const StringMap& selector) {
  return std::all_of(selector.begin(), selector.end(), [&](const auto& wanted) {
    const auto label = labels.find(wanted.first);
    return label != labels.end() && label->second == wanted.second;
  });
}

}  // namespace allstop

#include "agent/keeper/core/process_evidence.h"

#include <utility>

#include "common/base/printable.h"

namespace allstop::agent {
namespace {

using Finding = std::variant<Question, Verdict>;
using Subreaper = ProcessEvidence::Subreaper;

Verdict Gone(std::string detail) { return {v1::Check::GONE, std::move(detail)}; }
Verdict Occupied() { return {v1::Check::ALIVE, "the part's cgroup has processes"}; }
Verdict Unknown(std::string detail, bool permanent = false) {
  return {v1::Check::UNKNOWN, std::move(detail), permanent};
}

// Each of the next three returns nothing if it has no objection to "gone".

std::optional<Finding> AskCgroup(const ProcessEvidence& evidence) {
  if (!evidence.has_cgroup) return std::nullopt;
  if (!evidence.cgroup_populated) return Question::kIsCgroupPopulated;
  const absl::StatusOr<bool>& populated = *evidence.cgroup_populated;
  if (!populated.ok()) return Unknown(MessageOf(populated.status()));
  if (!*populated) return std::nullopt;
  // The first process of a PID namespace keeps its cgroup populated for as long as a debugger keeps
  // one of its children from being reaped, although both are dead. A cgroup does not list a process
  // that is still releasing its memory and devices, so it takes the subreaper to rule that out.
  if (!evidence.killed) return Occupied();
  if (!evidence.subreaper) return Question::kHasSubreaperChildren;
  if (evidence.subreaper == Subreaper::kHasChildren) return Occupied();
  if (!evidence.members_unreaped) return Question::kAreMembersUnreaped;
  if (!*evidence.members_unreaped) return Occupied();
  if (evidence.subreaper == Subreaper::kLost) {
    return Unknown("the processes in the part's cgroup are dead, but have not been reaped");
  }
  return std::nullopt;
}

std::optional<Finding> AskOutsideCgroup(const ProcessEvidence& evidence) {
  const Verdict alive{.result = v1::Check::ALIVE,
                      .detail = evidence.has_cgroup ? "processes are left outside the part's cgroup"
                                                    : "the part has processes",
                      .has_escapees = true};
  if (!evidence.subreaper) return Question::kHasSubreaperChildren;
  if (evidence.subreaper == Subreaper::kHasChildren) return alive;
  if (!evidence.has_escapees) return Question::kAreThereEscapees;
  if (*evidence.has_escapees) return alive;
  if (!evidence.escapee_cgroups_removed) return Question::kAreEscapeeCgroupsRemoved;
  if (!*evidence.escapee_cgroups_removed) return alive;
  return std::nullopt;
}

// Finding nothing counts only if the search would have found what there is.
std::optional<Finding> DoubtTheSearch(const ProcessEvidence& evidence) {
  if (evidence.search_failed) {
    return Unknown("processes come and go too fast to be sure that none is the part's");
  }
  if (evidence.has_unmarked) {
    return Unknown("a process was outside the part's cgroup, where its orphans cannot be found",
                   /*permanent=*/true);
  }
  if (evidence.cgroup_out_of_sight) {
    return Unknown(
        "the part's keeper is dead, and its cgroup cannot be seen from the agent's new cgroup "
        "namespace",
        /*permanent=*/true);
  }
  return std::nullopt;
}

// That nobody objects is not enough. One witness has to vouch for the whole tree.
Finding FindProof(const ProcessEvidence& evidence) {
  if (evidence.members_unreaped.value_or(false)) {
    return Gone("no process in the part's cgroup has a live thread");
  }
  if (evidence.has_cgroup) {
    if (!evidence.cgroup_still_empty) return Question::kIsCgroupStillEmpty;
    if (!*evidence.cgroup_still_empty) return Occupied();
    return Gone(absl::StrCat("the kernel reports the part's cgroup empty",
                             evidence.keeper_replaced ? "; its first keeper was lost" : ""));
  }
  if (!evidence.begun) return Gone("the part has no process, and now never will");
  if (evidence.subreaper == Subreaper::kChildless) {
    return Gone("the part's subreaper has no child left");
  }
  if (evidence.has_caller_cgroup) {
    if (!evidence.caller_cgroup_empty) return Question::kIsCallerCgroupEmpty;
    if (*evidence.caller_cgroup_empty) {
      return Gone("the kernel reports the cgroup of `allstop exec` empty");
    }
  }
  return Unknown(
      "every known process is gone, but the part has no cgroup and its subreaper was killed",
      /*permanent=*/!evidence.has_caller_cgroup);
}

}  // namespace

v1::Check Verdict::AsCheck(const std::string& resource) const {
  v1::Check check;
  check.set_resource(resource);
  check.set_result(result);
  check.set_detail(Printable(detail));
  check.set_permanent(permanent);
  return check;
}

std::variant<Question, Verdict> Weigh(const ProcessEvidence& evidence) {
  for (const auto objector : {AskCgroup, AskOutsideCgroup, DoubtTheSearch}) {
    if (std::optional<Finding> objection = objector(evidence)) return *std::move(objection);
  }
  return FindProof(evidence);
}

Verdict Judge(const ProcessEvidence& evidence) {
  const Finding finding = Weigh(evidence);
  const Verdict* verdict = std::get_if<Verdict>(&finding);
  return verdict != nullptr ? *verdict : Unknown("the processes have not been looked at");
}

}  // namespace allstop::agent

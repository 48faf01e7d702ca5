// Whether a tree of processes is gone.
//
// There are two main witnesses, and each one that the tree has must see nothing: its cgroup, and
// its subreaper, which inherits the orphans. The subreaper catches a process that was allowed to
// move itself to another cgroup, and a search catches one that has also joined another PID
// namespace. With neither witness, nothing can be proved.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "allstop/v1/job.pb.h"
#include "common/base/status.h"

namespace allstop::agent {

// Some questions are slow to answer and some change things, so they are asked one at a time, and
// only as far as the verdict needs them.
enum class Question {
  kIsCgroupPopulated,
  kHasSubreaperChildren,
  // Whether every member of the cgroup is dead, and one of them still has children to reap.
  kAreMembersUnreaped,
  // Search for processes outside the cgroup, by descent and by their mark.
  kAreThereEscapees,
  // Try to remove the cgroups in which escapees were collected.
  kAreEscapeeCgroupsRemoved,
  // Try to remove the cgroup, since nothing can enter it afterwards.
  kIsCgroupStillEmpty,
  kIsCallerCgroupEmpty,
};

struct ProcessEvidence {
  // What the keeper knows without looking.

  bool has_cgroup = false;
  // The tree has no cgroup of its own, but the one of `allstop exec`, where it was born, is known.
  bool has_caller_cgroup = false;
  // Some process may once have been the tree's.
  bool begun = false;
  bool killed = false;
  bool keeper_replaced = false;
  // The cgroup's path means something else, or nothing, in this keeper's cgroup namespace.
  bool cgroup_out_of_sight = false;
  // The last search for escapees gave up.
  bool search_failed = false;
  // A process outside the cgroup could not be marked, so its orphans could not be found.
  bool has_unmarked = false;

  // The answers, in the order of the questions. One that is unset has not been asked.

  enum class Subreaper { kLost, kHasChildren, kChildless };

  std::optional<absl::StatusOr<bool>> cgroup_populated;
  std::optional<Subreaper> subreaper;
  std::optional<bool> members_unreaped;
  std::optional<bool> has_escapees;
  std::optional<bool> escapee_cgroups_removed;
  std::optional<bool> cgroup_still_empty;
  std::optional<bool> caller_cgroup_empty;
};

struct Verdict {
  bool gone() const { return result == v1::Check::GONE; }
  // Looking again is not expected to change it.
  bool concluded() const { return gone() || permanent; }
  v1::Check AsCheck(const std::string& resource) const;

  v1::Check::Result result = v1::Check::RESULT_UNSPECIFIED;
  std::string detail;
  bool permanent = false;
  // What is alive is outside the cgroup, where a kill of that does not reach it.
  bool has_escapees = false;
};

// Returns the verdict, or the question that has to be answered next.
std::variant<Question, Verdict> Weigh(const ProcessEvidence& evidence);

// Has `ask` add one answer after another to the evidence, until that is enough for a verdict.
template <typename Ask>
ProcessEvidence Gather(ProcessEvidence evidence, const Ask& ask) {
  for (auto next = Weigh(evidence); std::holds_alternative<Question>(next);
       next = Weigh(evidence)) {
    ask(std::get<Question>(next), evidence);
  }
  return evidence;
}

// Evidence that still lacks an answer gives UNKNOWN.
Verdict Judge(const ProcessEvidence& evidence);

}  // namespace allstop::agent

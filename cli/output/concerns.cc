#include "cli/output/concerns.h"

#include <map>
#include <set>

#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

using Lines = std::vector<std::string>;

void AddSets(const wire::Overview& overview, Lines& lines) {
  for (const v1::NodeSet& set : overview.node_sets()) {
    if (set.fence_blocked()) {
      lines.push_back(
          absl::StrCat("the fallback of ", set.name(), " waits for `allstop resume-fencing`"));
    }
    if (!set.provider_error().empty()) {
      lines.push_back(
          absl::StrCat("the provider of ", set.name(), " fails: ", set.provider_error()));
    }
  }
}

void AddJobs(const wire::Overview& overview, Lines& lines) {
  for (const v1::Job& job : overview.jobs()) {
    const size_t joined =
        ExpandHosts(job.spec().nodes()).value_or(std::vector<std::string>()).size();
    if (job.state() == v1::Job::RUNNING && AwaitsNodes(job.spec(), joined) &&
        Now().wall - FromProto(job.create_time()) > absl::Minutes(1)) {
      lines.push_back(absl::StrCat(job.id(), ": only ", joined, " of its ", job.spec().num_nodes(),
                                   " nodes have joined"));
    }
    const bool has_parts = !job.parts().empty() || !job.off_node_parts().empty();
    if (!has_parts || IsFinal(job.state()) || !IsFinalOrStalled(job)) continue;
    Repeated<v1::Job> one;
    *one.Add() = job;
    lines.push_back(
        absl::StrCat(job.id(), ": ", ProgressLine(one), "; see `allstop status ", job.id(), "`"));
  }
}

// On shared machines, and for the driver's own daemons, a holder outside any job is normal.
void AddStrays(const wire::Overview& overview, Lines& lines) {
  std::map<std::string, const v1::FallbackPolicy*> policies;
  for (const v1::NodeSet& set : overview.node_sets()) {
    for (const v1::Member& member : set.members()) policies[member.name()] = &set.policy();
  }
  std::set<std::string> nodes;
  std::vector<const v1::Holder*> strays;
  for (const v1::Holder& holder : overview.holders()) {
    const auto* policy = Find(policies, holder.node());
    if (!holder.job_id().empty() || policy == nullptr ||
        (*policy)->strays() == v1::FallbackPolicy::NAME ||
        IsAllowedStray((*policy)->allowed_strays(), holder.process_name()) ||
        holder.process_name().starts_with("nvidia-")) {
      continue;
    }
    nodes.insert(holder.node());
    strays.push_back(&holder);
  }
  if (strays.empty()) return;
  const std::string range = FormatHosts({nodes.begin(), nodes.end()});
  const std::string shown = ShowHosts({nodes.begin(), nodes.end()});
  lines.push_back(absl::StrCat(shown, ": ",
                               strays.size() == 1 ? ShowHolder(*strays[0]) + " belongs"
                                                  : Count(strays.size(), "GPU holder") + " belong",
                               " to no job; see `allstop free --nodes ",
                               shown == range ? ShellWord(range) : "RANGE", "`"));
}

// A drained node has been seen to by a person already.
void AddNodes(const wire::Overview& overview, Lines& lines) {
  std::map<std::string, std::vector<std::string>> by_problem;
  for (const v1::Node& node : overview.nodes()) {
    const bool in_repair = node.has_drain() && !node.quarantined() && !node.fence_pending();
    if (node.fence_pending()) {
      by_problem["to be powered off" + (node.problem().empty() ? "" : ": " + node.problem())]
          .push_back(node.name());
    } else if (!in_repair && (!node.problem().empty() || power::IsOff(node.power()))) {
      by_problem[node.problem().empty() ? "powered off" : node.problem()].push_back(node.name());
    }
  }
  for (const auto& [problem, names] : by_problem)
    lines.push_back(absl::StrCat(ShowHosts(names), ": ", problem));
}

}  // namespace

std::vector<std::string> FindConcerns(const wire::Overview& overview) {
  Lines lines;
  AddSets(overview, lines);
  AddStrays(overview, lines);
  AddJobs(overview, lines);
  AddNodes(overview, lines);
  return lines;
}

}  // namespace allstop::cli

#include "common/model/protection.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/policy.h"

namespace allstop {
namespace {

// The members for which `check` has failed, as a host range.
std::string FailingIn(const v1::NodeSet& set, const Repeated<v1::Finding>& findings,
                      const std::string& check) {
  std::set<std::string> failing;
  for (const v1::Finding& finding : findings) {
    if (finding.severity() == v1::Finding::FAILURE && finding.check() == check) {
      failing.insert(finding.node());
    }
  }
  std::vector<std::string> members;
  for (const v1::Member& member : set.members()) {
    if (failing.contains(member.name())) members.push_back(member.name());
  }
  return FormatHosts(members);
}

std::vector<std::string> GapsOf(const v1::NodeSet& set, const Repeated<v1::Finding>& findings) {
  const v1::FallbackPolicy::Action action = set.policy().action();
  std::vector<std::string> gaps;
  if (const std::string nodes = FailingIn(set, findings, "agent"); !nodes.empty()) {
    gaps.push_back(absl::StrCat("the agent of ", nodes, " is away or has something stuck"));
  }
  if (const std::string nodes = FailingIn(set, findings, "watchdog"); !nodes.empty()) {
    gaps.push_back(absl::StrCat("the watchdog of ", nodes, " does not work"));
  }
  if (!PowersOff(set.policy())) {
    gaps.emplace_back("nothing is ever powered off, so a node that hangs can keep its GPUs");
    return gaps;
  }
  if (const std::string nodes = FailingIn(set, findings, "power-off"); !nodes.empty()) {
    gaps.push_back(
        absl::StrCat(nodes, " may fail to ", OwnActionName(action), " without the head"));
  }
  if (const std::string nodes = FailingIn(set, findings, "provider"); !nodes.empty()) {
    gaps.push_back(absl::StrCat("the provider does not work for ", nodes));
  }
  if (!set.provider().empty()) {
    gaps.emplace_back("a node that hangs while the head is lost stays as it is");
  } else if (action == v1::FallbackPolicy::REBOOT) {
    gaps.emplace_back("without a provider, a node that hangs stays as it is");
  } else {
    gaps.emplace_back(
        "without a provider, a node that hangs stays on, and only an admin can confirm that one is "
        "off");
  }
  return gaps;
}

}  // namespace

std::string DescribeHeadLoss(const v1::FallbackPolicy& policy) {
  if (KeepsJobsWithoutHead(policy)) {
    return "keeps its jobs running without limit, so the Bounded promise is off";
  }
  const std::string kills = "kills its jobs after " + ShowDuration(LeaseWithSlack(policy));
  if (!PowersOff(policy)) return kills + " and stays on";
  const bool reboots = policy.action() == v1::FallbackPolicy::REBOOT;
  return absl::StrCat(kills, " and then ", reboots ? "reboots" : "powers itself off",
                      FencesWholeSet(policy) ? "" : " if anything has survived");
}

std::string DescribeProtection(const v1::NodeSet& set, const Repeated<v1::Finding>& findings) {
  const v1::FallbackPolicy& policy = set.policy();
  std::string sentence =
      absl::StrCat("While the set ", set.name(), " has a job, a node that loses the head ",
                   DescribeHeadLoss(policy));
  if (PowersOff(policy)) {
    const std::string nodes = FencesWholeSet(policy) ? "the whole set" : "that node";
    absl::StrAppend(&sentence, ", and if a node fails to free a job, the head ",
                    set.provider().empty()
                        ? absl::StrCat("tells ", nodes, " to ", OwnActionName(policy.action()))
                        : absl::StrCat(ActionName(policy.action()), "s ", nodes,
                                       " through the provider ", set.provider()));
  }
  return absl::StrCat(sentence, "; but ", absl::StrJoin(GapsOf(set, findings), ", and "), ".");
}

}  // namespace allstop

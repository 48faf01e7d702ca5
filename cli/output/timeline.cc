#include "cli/output/timeline.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/base/time.h"

namespace allstop::cli {
namespace {

constexpr size_t kMostTimelineRows = 16;

struct Happening {
  // Since the first step of the node's own ladder, since the nodes' clocks may differ.
  absl::Duration after;
  // The processes go between these two.
  std::string before_names;
  std::string after_names;
  int count = 0;
  std::vector<v1::Process> processes;
  std::vector<std::string> nodes;
};

std::set<std::string> NamesIn(const Happening& happening) {
  std::set<std::string> names;
  for (const v1::Process& process : happening.processes) names.insert(process.name());
  return names;
}

std::string Describe(const Happening& happening) {
  std::string who = absl::StrJoin(NamesIn(happening), ", ");
  const std::string many = Count(happening.count, "process", "processes");
  if (happening.count == 1 && happening.processes.size() == 1) {
    absl::StrAppend(&who, " (pid ", happening.processes[0].pid(), ")");
  } else if (happening.count > 0) {
    who = who.empty() ? many : absl::StrCat(who, " (", many, ")");
  }
  return happening.before_names + who + happening.after_names;
}

std::vector<Happening> HappeningsOf(const v1::Part& part) {
  const v1::Receipt& receipt = part.receipt();
  std::vector<Happening> all;
  if (receipt.out_of_memory()) {
    all.push_back(
        {.before_names = "the kernel's OOM killer ended the command", .nodes = {part.node()}});
  }
  if (!receipt.has_signal_time() && !receipt.has_kill_time()) return all;
  const absl::Time began =
      FromProto(receipt.has_signal_time() ? receipt.signal_time() : receipt.kill_time());
  const auto add = [&](const google::protobuf::Timestamp& time, const std::string& before,
                       const std::string& after, int count, const Repeated<v1::Process>& named) {
    all.push_back({FromProto(time) - began,
                   before,
                   after,
                   count,
                   std::vector(named.begin(), named.end()),
                   {part.node()}});
  };
  for (const v1::Moment& moment : receipt.timeline()) {
    const bool exited = moment.kind() == v1::Moment::EXITED;
    const std::string kind = moment.resource().substr(0, moment.resource().find(':'));
    std::string after = exited ? " exited" : kind.empty() ? "" : " through " + kind;
    if (moment.kind() == v1::Moment::SIGNALLED_BY_OTHERS) after = ", not from Allstop";
    add(moment.time(), exited ? "" : receipt.signal() + " to ", after, moment.count(),
        moment.processes());
  }
  if (receipt.has_kill_time() && receipt.killed_count() > 0) {
    add(receipt.kill_time(), "KILL to ", receipt.has_signal_time() ? ", as the grace ran out" : "",
        receipt.killed_count(), receipt.killed());
  }
  if (receipt.has_gone_time()) add(receipt.gone_time(), "all gone", "", 0, {});
  return all;
}

}  // namespace

std::string Timeline(const v1::Job& job) {
  // The nth happening of one sort on a node joins the nth of the others, at the latest one's time.
  std::vector<Happening> merged;
  std::map<std::pair<std::string, int>, size_t> places;
  for (const v1::Part& part : job.parts()) {
    std::map<std::string, int> seen;
    for (Happening& one : HappeningsOf(part)) {
      const std::string sort =
          one.before_names + absl::StrJoin(NamesIn(one), ",") + one.after_names;
      const auto [place, added] = places.try_emplace({sort, seen[sort]++}, merged.size());
      if (added) {
        merged.push_back(std::move(one));
        continue;
      }
      Happening& joint = merged[place->second];
      joint.after = std::max(joint.after, one.after);
      joint.count += one.count;
      joint.nodes.push_back(part.node());
    }
  }
  std::ranges::stable_sort(merged, {}, &Happening::after);
  std::vector<Row> rows;
  for (const Happening& one : merged) {
    if (rows.size() == kMostTimelineRows) {
      rows.push_back({"", "", "and more; see -o json"});
      break;
    }
    rows.push_back({absl::StrFormat("+%.1fs", absl::ToDoubleSeconds(one.after)),
                    ShowHosts(one.nodes), Describe(one)});
  }
  return rows.empty() ? "" : "  timeline:\n" + Table(rows, "    ");
}

}  // namespace allstop::cli

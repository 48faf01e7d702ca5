#include "cli/output/receipt.h"

#include <array>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/output/stray_rows.h"
#include "cli/output/terminal.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"

namespace allstop::cli {
namespace {

constexpr size_t kMostSurvivorLines = 8;
constexpr size_t kMostGroups = 12;
constexpr size_t kMostWarningLines = 8;
// Their details speak for themselves.
constexpr std::array<const char*, 5> kOwnChecks = {"processes", "start", kBootCheck, "power",
                                                   kAttestationCheck};

using Parts = std::vector<const v1::Part*>;

std::vector<std::string> NodesOf(const Parts& parts) {
  std::vector<std::string> nodes;
  for (const v1::Part* part : parts) nodes.push_back(part->node());
  return nodes;
}

std::string OutcomeName(const v1::Part& part) {
  if (part.outcome() != v1::Part::OUTCOME_UNSPECIFIED)
    return v1::Part::Outcome_Name(part.outcome());
  return part.receipt().has_start_time() ? "running" : "not started";
}

// What is gone is named by its kind alone, so that nodes can share a line.
std::string DescribeCheck(const v1::Check& check) {
  const std::string& name = check.resource();
  if (check.result() == v1::Check::GONE) return name.substr(0, name.find(':')) + " gone";
  return absl::StrCat(name, check.result() == v1::Check::UNKNOWN ? " is unknown: " : ": ",
                      check.detail());
}

// What there is to say about a part, apart from numbers.
std::string Remarks(const v1::Part& part) {
  const v1::Receipt& receipt = part.receipt();
  std::vector<std::string> remarks;
  if (!receipt.error().empty()) {
    remarks.push_back(receipt.error());
  } else if (receipt.ended_by_itself()) {
    remarks.push_back(absl::StrCat("exited with ", receipt.exit_code()));
  }
  if (receipt.out_of_memory()) remarks.emplace_back("out of memory");
  for (const v1::Check& check : receipt.checks()) {
    const bool plain = check.resource() == "processes" && check.result() != v1::Check::UNKNOWN;
    const bool own = std::count(kOwnChecks.begin(), kOwnChecks.end(), check.resource()) > 0;
    if (plain || (own && !receipt.error().empty())) continue;
    remarks.push_back(own ? check.detail() : DescribeCheck(check));
  }
  if (part.through_ssh()) remarks.emplace_back("through ssh");
  if (receipt.adopted()) remarks.emplace_back("adopted");
  if (part.has_lost()) remarks.push_back("lost: " + part.lost().reason());
  if (!IsGone(part.outcome()) && !part.node_problem().empty())
    remarks.push_back(part.node_problem());
  return absl::StrJoin(remarks, "; ");
}

// The rungs that a group of parts took, with their totals.
std::string Rungs(const Parts& parts) {
  size_t signalled = 0;
  size_t killed = 0;
  int64_t memory = 0;
  std::map<int, int64_t> gpu_memory;
  absl::Duration longest;
  for (const v1::Part* part : parts) {
    const v1::Receipt& receipt = part->receipt();
    signalled += receipt.signalled_count();
    killed += receipt.killed_count();
    memory += receipt.memory_released_bytes();
    for (const v1::GpuMemory& gpu : receipt.gpu_memory_released())
      gpu_memory[gpu.index()] += gpu.bytes();
    const auto& began = receipt.has_signal_time() ? receipt.signal_time() : receipt.kill_time();
    longest = std::max(longest, FromProto(receipt.gone_time()) - FromProto(began));
  }
  const v1::Receipt& sample = parts[0]->receipt();
  std::vector<std::string> rungs;
  if (sample.has_signal_time() && signalled > 0) {
    rungs.push_back(
        absl::StrCat(sample.signal(), " to ", Count(signalled, "process", "processes")));
  }
  if (sample.has_kill_time()) {
    rungs.push_back(rungs.empty() ? "KILL to " + Count(killed, "process", "processes")
                                  : absl::StrCat("KILL to ", killed));
  }
  if (!rungs.empty() && parts[0]->outcome() == v1::Part::VERIFIED) {
    rungs.push_back("gone after " + ShowDuration(longest));
    if (memory > 0) rungs.push_back(ShowBytes(memory) + " released");
  }
  for (const auto& [index, bytes] : gpu_memory) {
    rungs.push_back(
        absl::StrCat("gpu", index, " released", bytes > 0 ? " " + ShowBytes(bytes) : ""));
  }
  return absl::StrJoin(rungs, ", ");
}

std::vector<Row> OutcomeRows(const v1::Job& job) {
  // What is not gone comes first.
  std::map<std::tuple<bool, std::string, bool, bool, std::string>, Parts> groups;
  for (const v1::Part& part : job.parts()) {
    groups[{IsGone(part.outcome()), OutcomeName(part), part.receipt().has_kill_time(),
            part.receipt().has_signal_time(), Remarks(part)}]
        .push_back(&part);
  }
  std::vector<Row> rows;
  std::map<std::string, Parts> overflow;
  for (const auto& [key, parts] : groups) {
    if (rows.size() >= kMostGroups) {
      Parts& rest = overflow[OutcomeName(*parts[0])];
      rest.insert(rest.end(), parts.begin(), parts.end());
      continue;
    }
    const std::string& remarks = std::get<4>(key);
    const std::string rungs = Rungs(parts);
    rows.push_back({ShowHosts(NodesOf(parts)), OutcomeName(*parts[0]),
                    absl::StrCat(remarks, remarks.empty() || rungs.empty() ? "" : "; ", rungs)});
  }
  for (const auto& [outcome, parts] : overflow) {
    rows.push_back({ShowHosts(NodesOf(parts)), outcome, "see -o json"});
  }
  return rows;
}

std::string DescribeSurvivor(const v1::Process& process) {
  std::vector<std::string> facts;
  if (!process.resource().empty()) facts.push_back(process.resource());
  if (process.pid() != 0) {
    facts.push_back(absl::StrCat("pid ", process.pid(), " (", process.name(), ")"));
  } else if (!process.name().empty()) {
    facts.push_back(process.name());
  }
  if (!process.state().empty()) facts.push_back("state " + process.state());
  if (!process.wait_channel().empty()) facts.push_back("waiting in " + process.wait_channel());
  return absl::StrJoin(facts, ", ");
}

// Nodes whose receipts have the same line share a row.
void AddLines(const v1::Job& job, const char* label,
              const Repeated<std::string>& (v1::Receipt::*field)() const, std::vector<Row>& rows) {
  std::map<std::string, Parts> lines;
  for (const v1::Part& part : job.parts()) {
    for (const std::string& line : (part.receipt().*field)()) lines[line].push_back(&part);
  }
  size_t shown = 0;
  for (const auto& [line, parts] : lines) {
    if (shown++ == kMostWarningLines) return rows.push_back({label, "and more; see -o json"});
    rows.push_back({label, absl::StrCat(ShowHosts(NodesOf(parts)), ": ", line)});
  }
}

void AddWarnings(const v1::Job& job, std::vector<Row>& rows) {
  AddLines(job, "warning:", &v1::Receipt::warnings, rows);
  AddLines(job, "handed over:", &v1::Receipt::handed_over, rows);
}

void AddSurvivors(const v1::Job& job, std::vector<Row>& rows) {
  size_t total = 0;
  size_t shown = 0;
  for (const v1::Part& part : job.parts()) {
    if (part.outcome() != v1::Part::STUCK) continue;
    total += part.receipt().survivor_count();
    for (const v1::Process& process : part.receipt().survivors()) {
      if (shown == kMostSurvivorLines) break;
      ++shown;
      rows.push_back({"survivor:", absl::StrCat(part.node(), " ", DescribeSurvivor(process))});
    }
  }
  if (total > shown) rows.push_back({"survivor:", absl::StrCat("and ", total - shown, " more")});
}

void AddStrays(const v1::Job& job, std::vector<Row>& rows) {
  std::vector<v1::Holder> strays;
  for (const v1::Part& part : job.parts()) {
    for (const v1::Holder& stray : part.receipt().strays()) {
      strays.emplace_back(stray).set_node(part.node());
    }
  }
  AddStrayRows(std::move(strays), rows);
}

void AddNodeFacts(const v1::Job& job, std::vector<Row>& rows) {
  std::map<std::string, Parts> facts;
  for (const v1::Part& part : job.parts()) {
    if (part.reusable()) facts["reusable:"].push_back(&part);
    if (part.fence_pending()) facts["fence pending:"].push_back(&part);
    if (part.power() != v1::Node::ON && part.power() != v1::Node::POWER_UNSPECIFIED) {
      facts[ChoiceName(v1::Node::Power_Name(part.power())) + ":"].push_back(&part);
    }
  }
  for (const auto& [fact, parts] : facts) rows.push_back({fact, ShowHosts(NodesOf(parts))});
}

std::string OutcomeName(const v1::OffNodePart& part) {
  return part.outcome() == v1::Part::OUTCOME_UNSPECIFIED ? "held"
                                                         : v1::Part::Outcome_Name(part.outcome());
}

std::string Remarks(const v1::OffNodePart& part) {
  const v1::Receipt& receipt = part.receipt();
  std::vector<std::string> remarks;
  for (const v1::Check& check : receipt.checks()) remarks.push_back(check.detail());
  if (receipt.has_signal_time() || receipt.has_kill_time()) {
    const auto& began = receipt.has_signal_time() ? receipt.signal_time() : receipt.kill_time();
    const int pods = std::max(receipt.signalled_count(), receipt.killed_count());
    if (part.outcome() == v1::Part::VERIFIED) {
      remarks.push_back(
          absl::StrCat(Count(pods, "pod"), " deleted, gone after ",
                       ShowDuration(FromProto(receipt.gone_time()) - FromProto(began))));
    }
  }
  return absl::StrJoin(remarks, "; ");
}

// What is not gone comes first.
std::vector<Row> OffNodeRows(const v1::Job& job) {
  std::vector<Row> rows;
  for (const bool gone : {false, true}) {
    for (const v1::OffNodePart& part : job.off_node_parts()) {
      if (IsGone(part.outcome()) != gone) continue;
      rows.push_back({ShowResource(part.resource()), OutcomeName(part), Remarks(part)});
    }
  }
  if (rows.size() > kMostGroups) {
    const size_t more = rows.size() - kMostGroups;
    rows.resize(kMostGroups);
    rows.push_back({absl::StrCat("and ", more, " more"), "", "see -o json"});
  }
  return rows;
}

void AddOffNodeFacts(const v1::Job& job, std::vector<Row>& rows) {
  size_t total = 0;
  size_t shown = 0;
  std::set<std::string> warnings;
  for (const v1::OffNodePart& part : job.off_node_parts()) {
    warnings.insert(part.receipt().warnings().begin(), part.receipt().warnings().end());
    total += part.receipt().survivor_count();
    for (const v1::Process& pod : part.receipt().survivors()) {
      if (shown == kMostSurvivorLines) break;
      ++shown;
      rows.push_back({"survivor:", absl::StrCat(pod.resource(), ", ", pod.state())});
    }
  }
  if (total > shown) rows.push_back({"survivor:", absl::StrCat("and ", total - shown, " more")});
  for (const std::string& warning : warnings) rows.push_back({"warning:", warning});
}

std::string OffNodeHeadline(const v1::Job& job) {
  const auto& parts = job.off_node_parts();
  const auto gone = std::count_if(parts.begin(), parts.end(),
                                  [](const auto& part) { return IsGone(part.outcome()); });
  const std::string all = Count(parts.size(), "off-node resource");
  if (job.state() == v1::Job::RUNNING) return " with " + all;
  const std::string start = job.parts().empty() ? ": " : "; ";
  if (gone == parts.size()) return absl::StrCat(start, all, " gone");
  return absl::StrCat(start, parts.size() - gone, " of ", all, " NOT gone");
}

std::string Headline(const v1::Job& job) {
  if (job.expired()) {
    return absl::StrCat(job.id(), " is ", v1::Job::State_Name(job.state()),
                        ": gone everywhere; its receipts have expired");
  }
  const auto gone = std::count_if(job.parts().begin(), job.parts().end(),
                                  [](const v1::Part& part) { return IsGone(part.outcome()); });
  const std::string start = absl::StrCat(job.id(), " is ", v1::Job::State_Name(job.state()));
  const std::string nodes = Count(job.parts_size(), "node");
  if (job.state() == v1::Job::RUNNING && AwaitsNodes(job.spec(), job.parts_size())) {
    return absl::StrCat(start, ": ", job.parts_size(), " of its ", job.spec().num_nodes(),
                        " nodes have started");
  }
  const std::string end = job.off_node_parts().empty() ? "" : OffNodeHeadline(job);
  if (job.parts().empty()) return start + end;
  if (job.state() == v1::Job::RUNNING) return absl::StrCat(start, " on ", nodes, end);
  if (gone == job.parts_size()) return absl::StrCat(start, ": gone on ", gone, " of ", nodes, end);
  return absl::StrCat(start, ": NOT gone on ", job.parts_size() - gone, " of ", nodes, end);
}

}  // namespace

std::string Receipt(const v1::Job& job) {
  std::vector<Row> facts;
  AddSurvivors(job, facts);
  AddStrays(job, facts);
  AddWarnings(job, facts);
  AddOffNodeFacts(job, facts);
  if (job.has_cause()) facts.push_back({"cause:", DescribeCause(job.cause())});
  if (job.state() == v1::Job::CANCELLING && job.has_cancel_policy()) {
    facts.push_back({"grace:", ShowDuration(FromProto(job.cancel_policy().grace()))});
  }
  AddNodeFacts(job, facts);
  return absl::StrCat(Headline(job), "\n", Table(OutcomeRows(job), "  "),
                      Table(OffNodeRows(job), "  "), Table(facts, "  "));
}

std::string PartReceipt(const v1::Part& part) {
  v1::Job job;
  *job.add_parts() = part;
  std::vector<Row> facts;
  AddSurvivors(job, facts);
  AddStrays(job, facts);
  AddWarnings(job, facts);
  return absl::StrCat(Table(OutcomeRows(job), "  "), Table(facts, "  "));
}

std::string ProgressLine(const Repeated<v1::Job>& jobs) {
  size_t total = 0;
  size_t gone = 0;
  std::map<std::string, std::set<std::string>> rest;
  std::map<std::string, std::vector<std::string>> off_node;
  for (const v1::Job& job : jobs) {
    total += job.parts_size() + job.off_node_parts_size();
    for (const v1::OffNodePart& part : job.off_node_parts()) {
      if (IsGone(part.outcome())) {
        ++gone;
      } else {
        off_node[OutcomeName(part)].push_back(ShowResource(part.resource()));
      }
    }
    for (const v1::Part& part : job.parts()) {
      if (IsGone(part.outcome())) {
        ++gone;
      } else {
        rest[OutcomeName(part) + (part.fence_pending() ? ", fence pending," : "")].insert(
            part.node());
      }
    }
  }
  std::string line = absl::StrCat(gone, " of ", Count(total, "part"), " gone");
  for (const auto& [outcome, nodes] : rest) {
    absl::StrAppend(&line, "; ", outcome, " on ", ShowHosts({nodes.begin(), nodes.end()}));
  }
  for (const auto& [outcome, names] : off_node) {
    absl::StrAppend(&line, "; ", outcome, ": ", names[0],
                    names.size() > 1 ? absl::StrCat(" and ", names.size() - 1, " more") : "");
  }
  if (jobs.size() == 1 && (rest.contains("PENDING") || off_node.contains("PENDING"))) {
    absl::StrAppend(&line, "; the grace is ",
                    ShowDuration(FromProto(jobs[0].cancel_policy().grace())));
  }
  return line;
}

std::string DescribeCause(const v1::Cause& cause) {
  const std::map<v1::Cause::Kind, std::string> openings = {
      {v1::Cause::REQUESTED, "cancelled"},
      {v1::Cause::COMPLETED, cause.reason().empty() ? "the command exited with 0" : "done"},
      {v1::Cause::PART_FAILED, cause.node().empty() ? "failed" : "failed on " + cause.node()},
      {v1::Cause::NODE_LOST, cause.node() + " was lost"},
      {v1::Cause::HEAD_LOST, cause.node() + " lost the head"},
      {v1::Cause::PREEMPTED, cause.node() + " was preempted"},
      {v1::Cause::FENCING, cause.node() + " is being fenced"},
      {v1::Cause::TIME_LIMIT, "it reached its time limit"},
  };
  std::string text = openings.contains(cause.kind()) ? openings.at(cause.kind()) : "ended";
  if (!cause.actor().empty()) {
    absl::StrAppend(&text, cause.kind() == v1::Cause::NODE_LOST ? ", says " : " by ",
                    cause.actor());
  }
  if (cause.kind() == v1::Cause::REQUESTED && !cause.node().empty()) text += " on " + cause.node();
  if (!cause.reason().empty()) absl::StrAppend(&text, ": ", cause.reason());
  return text;
}

}  // namespace allstop::cli

#include "agent/daemon/core/relayed_job.h"

#include <algorithm>
#include <iterator>

#include "common/base/find.h"
#include "common/model/holders.h"
#include "common/model/host_range.h"
#include "common/model/natural_end.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/second_look.h"
#include "common/model/start_check.h"

namespace allstop::agent {
namespace {

// The order in which the reports came about is not known, so the most telling cause counts.
std::optional<v1::Cause> CauseOf(const v1::Job& job, const std::vector<const v1::Part*>& parts,
                                 const std::map<std::string, wire::PartReport>& reports,
                                 bool awaits_nodes, absl::Time now) {
  if (!awaits_nodes) {
    if (std::optional<v1::Cause> end = CauseOfNaturalEnd(parts, now)) return end;
  }
  std::optional<v1::Cause> cancelled;
  for (const auto& [node, report] : reports) {
    std::optional<v1::Cause> failure = FailureIn(report, node, now);
    if (failure && report.generation() == 0) return failure;
    const v1::Cause& cause = report.cancel().cause();
    if (!report.has_cancel() || EndsOnlyOnePart(cause, job.spec())) continue;
    if (!cancelled || FromProto(cause.time()) < FromProto(cancelled->time())) cancelled = cause;
  }
  return cancelled;
}

// A header lists the nodes that had been admitted when it was sent.
std::vector<std::string> NodesSoFar(const wire::JobHeader& header,
                                    const std::map<std::string, wire::PartReport>& reports) {
  std::vector<std::string> nodes =
      ExpandHosts(header.spec().nodes()).value_or(std::vector<std::string>());
  const std::set<std::string> listed(nodes.begin(), nodes.end());
  for (const auto& [node, report] : reports) {
    if (report.has_job() && report.generation() == 0 && !listed.contains(node))
      nodes.push_back(node);
  }
  return nodes;
}

std::set<std::string> NodesThroughSsh(const std::vector<std::string>& own,
                                      const std::map<std::string, wire::PartReport>& reports,
                                      std::set<std::string> named) {
  for (const auto& [node, report] : reports) {
    if (report.generation() > 0) named.insert(node);
    named.insert(report.ssh_nodes().begin(), report.ssh_nodes().end());
  }
  for (const std::string& node : own) named.erase(node);
  return named;
}

v1::Part::Outcome OutcomeIn(const wire::PartReport& report) {
  if (HasAttestation(report.receipt())) return v1::Part::ATTESTED;
  // Whether a second look matters depends on the cause of the whole job.
  return report.has_second_look() ? v1::Part::VERIFIED : report.outcome();
}

void DoubtDenial(v1::Part& part) {
  part.set_outcome(v1::Part::STUCK);
  *part.mutable_receipt() = DoubtedDenial(kStateIsNewerThanJob);
}

// Headers only grow, and a part that ended early has an old one.
void AddHeadResources(v1::Job& job, const std::map<std::string, wire::PartReport>& reports) {
  const Repeated<v1::Resource>* most = &wire::JobHeader::default_instance().head_resources();
  for (const auto& [node, report] : reports) {
    const Repeated<v1::Resource>& listed = report.job().head_resources();
    if (listed.size() > most->size()) most = &listed;
  }
  for (const v1::Resource& resource : *most) {
    v1::OffNodePart& part = *job.add_off_node_parts();
    *part.mutable_resource() = resource;
    if (job.has_cause()) part.set_outcome(v1::Part::STUCK);
    AddCheck(*part.mutable_receipt(), ShowResource(resource), v1::Check::UNKNOWN,
             "only the head can stop and check it");
    part.mutable_receipt()->mutable_checks(0)->set_off_node(true);
  }
}

}  // namespace

const wire::JobHeader* RelayedJob::header() const {
  const wire::JobHeader* found = nullptr;
  for (const auto& [node, report] : reports) {
    // A part with only remote commands begins when the job has all of its own nodes.
    if (report.has_job() && (found == nullptr || report.generation() > 0)) found = &report.job();
  }
  return found;
}

std::vector<std::string> RelayedJob::Add(const std::string& node, const wire::PartReport& report) {
  reports[node] = report;
  const bool ends = IsGone(report.outcome()) && ended.emplace(node, report.generation()).second;
  std::vector<std::string> to_ask;
  for (const std::string& other : report.ssh_nodes()) {
    const bool is_new = ssh_nodes.insert(other).second;
    const wire::PartReport* known = Find(reports, other);
    if (other == node || (known != nullptr && known->has_cancel()) || !(is_new || ends)) continue;
    // Without a cancel, a node whose part was gone can get another. So its word counts only if it
    // was given after the end of each part that has sent commands there.
    if (known != nullptr && IsGone(known->outcome()) && report.has_job()) reports.erase(other);
    to_ask.push_back(other);
  }
  return to_ask;
}

bool RelayedJob::IsLeftBehind(const std::string& id, const wire::Roster& roster) const {
  return std::ranges::count(roster.left_behind(), id) > 0 ||
         std::ranges::any_of(reports, [](const auto& one) { return one.second.left_behind(); });
}

void RelayedJob::AddCandidates(const std::string& ranges) {
  if (ranges.empty()) return;
  for (std::string& node : ExpandHosts(ranges).value_or(std::vector<std::string>())) {
    candidates.insert(std::move(node));
  }
}

v1::Job RelayedJob::View(const std::string& id, const std::set<std::string>& silent,
                         const wire::Roster& roster, absl::Time now) const {
  const wire::JobHeader& known = *header();
  v1::Job job;
  job.set_id(id);
  job.set_state(v1::Job::RUNNING);
  *job.mutable_spec() = known.spec();
  job.set_owner(known.owner());
  job.set_node_set(known.node_set());
  *job.mutable_create_time() = known.create_time();

  std::vector<std::string> nodes = NodesSoFar(known, reports);
  const bool awaits_nodes = AwaitsNodes(known.spec(), nodes.size());
  const auto has_cancel = [](const auto& report) { return report.second.has_cancel(); };
  // Any other node of the set may have been admitted, or still could be, until it has said
  // otherwise.
  bool unaccounted = awaits_nodes;
  if (awaits_nodes && std::any_of(reports.begin(), reports.end(), has_cancel)) {
    unaccounted = roster.addresses().empty() || roster.members_version() < members_version;
    const std::set<std::string> admitted(nodes.begin(), nodes.end());
    std::set<std::string> others = candidates;
    for (const auto& peer : roster.addresses()) others.insert(peer.first);
    for (const std::string& node : others) {
      const wire::PartReport* report = Find(reports, node);
      const bool out = report != nullptr && IsGone(report->outcome()) &&
                       !IsTooNewToDeny(*report, known.create_time());
      if (!admitted.contains(node) && !out) nodes.push_back(node);
    }
  }

  const size_t own_nodes = nodes.size();
  std::ranges::copy(NodesThroughSsh(nodes, reports, ssh_nodes), std::back_inserter(nodes));

  std::vector<const v1::Part*> parts;
  for (const std::string& node : nodes) {
    v1::Part& part = *job.add_parts();
    parts.push_back(&part);
    part.set_node(node);
    part.set_rank(job.parts_size() - 1);
    part.set_through_ssh(parts.size() > own_nodes);
    if (const std::string* address = Find(roster.addresses(), node))
      part.set_agent_address(*address);
    if (const wire::PartReport* report = Find(reports, node)) {
      part.set_outcome(OutcomeIn(*report));
      *part.mutable_receipt() = report->receipt();
      if (IsTooNewToDeny(*report, known.create_time())) DoubtDenial(part);
      if (report->generation() > 0) SetCommandsEnd(*part.mutable_receipt(), part.through_ssh());
      part.set_power(v1::Node::ON);
      if (report->has_cancel() && EndsOnlyOnePart(report->cancel().cause(), known.spec())) {
        *part.mutable_lost() = report->cancel().cause();
      } else if (report->has_cancel() && report->has_job() &&
                 report->cancel().cause().kind() != v1::Cause::COMPLETED) {
        *job.mutable_cancel_policy() = report->cancel().policy();
      }
    }
    const bool unknown = candidates.contains(node) && !roster.addresses().contains(node);
    if ((silent.contains(node) || unknown) && !IsGone(part.outcome()) &&
        part.outcome() != v1::Part::STUCK) {
      part.set_outcome(v1::Part::UNREACHABLE);
      part.clear_power();
      part.set_node_problem("its agent does not answer, and only the head can ask the provider");
    }
  }

  const std::optional<v1::Cause> cause =
      parts.empty() ? std::nullopt : CauseOf(job, parts, reports, awaits_nodes, now);
  if (cause) *job.mutable_cause() = *cause;
  AddHeadResources(job, reports);
  if (IsLeftBehind(id, roster)) {
    unaccounted = true;
    for (v1::Part& part : *job.mutable_parts()) {
      if (!IsGone(part.outcome())) continue;
      AddWarning(*part.mutable_receipt(),
                 "a resource of the job has outlasted its node, and only the head can settle it");
    }
  }
  if (!cause) return job;
  job.set_state(v1::Job::CANCELLING);
  for (v1::Part& part : *job.mutable_parts()) {
    if (part.outcome() == v1::Part::OUTCOME_UNSPECIFIED && job.has_cancel_policy()) {
      part.set_outcome(v1::Part::PENDING);
    }
    const wire::PartReport* report = Find(reports, part.node());
    if (report != nullptr && report->has_second_look() && AnswersForSuspects(*cause)) {
      // Only a cancel makes a node look.
      AwaitSecondLook(part, AnswersForSuspects(report->cancel().cause())
                                ? report->second_look()
                                : DoubtfulLook("`allstop cancel` has the node look for them"));
    }
  }
  if (!unaccounted && OffNodePartsAreGone(job) &&
      std::all_of(parts.begin(), parts.end(), [](auto* part) { return IsGone(part->outcome()); })) {
    Conclude(job, parts, now);
  }
  return job;
}

std::string SetNodesFor(const wire::PartReport& report, const wire::Roster& roster) {
  const v1::JobSpec& spec = report.job().spec();
  if (spec.num_nodes() < 2) return "";
  std::vector<std::string> nodes = ExpandHosts(spec.nodes()).value_or(std::vector<std::string>());
  if (!AwaitsNodes(spec, nodes.size())) return "";
  nodes.clear();
  for (const auto& peer : roster.addresses()) nodes.push_back(peer.first);
  return FormatHosts(std::move(nodes));
}

}  // namespace allstop::agent

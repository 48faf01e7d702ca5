#include "head/api/metrics.h"

#include <algorithm>

#include "common/base/version.h"
#include "common/metrics/endpoint.h"
#include "common/model/outcome.h"
#include "common/model/power.h"
#include "head/core/jobs/placement.h"
#include "head/core/jobs/strays.h"
#include "head/core/shared/nodes.h"
#include "head/core/state.h"
#include "head/core/views.h"

namespace allstop::head {
namespace {

using metrics::Labels;
using metrics::LabelValue;
using metrics::Page;
using metrics::Samples;

Labels LabelsOf(v1::Part::Outcome outcome) {
  return {{"outcome", LabelValue(v1::Part::Outcome_Name(outcome))}};
}

Labels LabelsOf(v1::Job::State state) {
  return {{"state", LabelValue(v1::Job::State_Name(state))}};
}

Labels LabelsOf(v1::Cause::Kind cause) {
  return {{"cause", LabelValue(v1::Cause::Kind_Name(cause))}};
}

Labels LabelsOf(v1::Event::Kind kind) { return {{"kind", LabelValue(v1::Event::Kind_Name(kind))}}; }

// A series that first appears with the value 1 hides that step from increase().
template <typename Enum>
Samples Zeros(std::initializer_list<Enum> values) {
  Samples samples;
  for (const Enum value : values) samples[LabelsOf(value)] = 0;
  return samples;
}

template <typename Enum>
Samples AllZeros() {
  Samples samples;
  const auto* descriptor = google::protobuf::GetEnumDescriptor<Enum>();
  for (int i = 1; i < descriptor->value_count(); ++i) {
    samples[LabelsOf(static_cast<Enum>(descriptor->value(i)->number()))] = 0;
  }
  return samples;
}

// What has happened since this head started, from its events.
class Totals {
 public:
  explicit Totals(Driver& driver)
      : core_(driver.core()), watch_(driver.Observe([this] { CatchUp(); })) {}

  void Write(Page& page) {
    CatchUp();
    page.Counters("allstop_head_events_total",
                  "Events, as allstop events shows them. One can cover many nodes.", events_);
    page.Counters("allstop_head_jobs_ended_total", "Jobs that reached a final state.", jobs_);
    page.Counters("allstop_head_job_causes_total", "Jobs that ended, by their cause.", causes_);
    page.Counters("allstop_head_parts_ended_total", "Parts of ended jobs, by their evidence.",
                  parts_);
    page.Histogram("allstop_head_cancel_duration_seconds",
                   "From the cause of a CANCELLED job to its last evidence, grace included.",
                   cancels_);
  }

 private:
  void CatchUp() {
    const State& state = core_.inspect();
    const std::deque<LoggedEvent>& events = state.events.recent();
    for (auto logged = events.rbegin(); logged != events.rend() && logged->revision > counted_;
         ++logged) {
      const v1::Event& event = logged->event;
      ++events_[LabelsOf(event.kind())];
      if (event.kind() != v1::Event::JOB_ENDED) continue;
      if (const Job* job = state.jobs.InMemory(event.job_id())) CountEnd(*job);
    }
    if (!events.empty()) counted_ = events.back().revision;
  }

  void CountEnd(const Job& job) {
    const v1::Job& ended = job.record->job();
    ++jobs_[LabelsOf(ended.state())];
    ++causes_[LabelsOf(ended.cause().kind())];
    for (const auto& [node, part] : job.parts) ++parts_[LabelsOf(part.status().outcome())];
    for (const v1::OffNodePart& part : ended.off_node_parts()) ++parts_[LabelsOf(part.outcome())];
    if (ended.state() == v1::Job::CANCELLED) {
      cancels_.Observe(FromProto(ended.end_time()) - FromProto(ended.cause().time()));
    }
  }

  const Core& core_;
  // Events that were loaded from the store have the revision 0.
  Revision counted_ = 0;
  Samples events_ = AllZeros<v1::Event::Kind>();
  Samples jobs_ = Zeros({v1::Job::CANCELLED, v1::Job::SUCCEEDED, v1::Job::FAILED});
  Samples causes_ = AllZeros<v1::Cause::Kind>();
  Samples parts_ = Zeros({v1::Part::VERIFIED, v1::Part::FENCED, v1::Part::ATTESTED});
  metrics::DurationHistogram cancels_;
  Subscription watch_;
};

absl::Duration TimePastGrace(const State& state, const v1::Job& job) {
  const v1::StopPolicy& policy =
      job.has_cancel_policy() ? job.cancel_policy() : job.spec().stop_policy();
  return state.wall - FromProto(job.cause().time()) - FromProto(policy.grace());
}

void WriteJobs(const State& state, Page& page) {
  Samples jobs = Zeros({v1::Job::RUNNING, v1::Job::CANCELLING});
  Samples parts = Zeros({v1::Part::PENDING, v1::Part::UNREACHABLE, v1::Part::STUCK});
  absl::Duration overdue;
  for (const auto& [id, job] : state.jobs.open()) {
    const v1::Job& stored = job.record->job();
    if (IsFinal(stored.state())) continue;
    ++jobs[LabelsOf(stored.state())];
    if (stored.has_cause()) overdue = std::max(overdue, TimePastGrace(state, stored));
    for (const auto& [node, part] : job.parts) {
      if (double* count = Find(parts, LabelsOf(OutcomeOf(part)))) ++*count;
    }
    for (const v1::OffNodePart& part : stored.off_node_parts()) {
      if (double* count = Find(parts, LabelsOf(part.outcome()))) ++*count;
    }
  }
  page.Gauges("allstop_head_jobs", "Jobs that have not ended.", jobs);
  page.Gauges("allstop_head_parts_unconfirmed", "Parts that should be gone, without evidence yet.",
              parts);
  page.Gauge("allstop_head_cancel_overdue_seconds",
             "How far past its grace the latest of the CANCELLING jobs is.",
             absl::ToDoubleSeconds(overdue));
}

template <typename Test>
double CountNodes(const State& state, const NodeSet& set, Test test) {
  return std::count_if(set.nodes.begin(), set.nodes.end(),
                       [&](const std::string& name) { return test(state.nodes.at(name)); });
}

absl::Duration OldestLease(const State& state, const NodeSet& set) {
  absl::Duration oldest;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (node.open_jobs.empty()) continue;
    oldest = std::max(oldest, state.now() - std::max(node.last_heard, set.patient_until));
  }
  return oldest;
}

bool HasProviderTrouble(const State& state, const Node& node) {
  const NodeWatch& watch = state.power.Of(node);
  return !watch.check_error.empty() || !watch.describe_error.empty() ||
         !watch.request_error.empty() || node.record->provider_doubted();
}

void WriteSets(const State& state, Page& page) {
  const auto per_set = [&](const char* name, const char* help,
                           const std::function<double(const NodeSet&)>& value) {
    Samples samples;
    for (const auto& [set_name, set] : state.sets) samples[{{"node_set", set_name}}] = value(set);
    page.Gauges(name, help, samples);
  };
  const auto nodes = [&](const char* name, const char* help,
                         const std::function<bool(const Node&)>& test) {
    per_set(name, help, [&](const NodeSet& set) { return CountNodes(state, set, test); });
  };
  nodes("allstop_head_nodes", "Nodes in the set.", [](const Node&) { return true; });
  nodes("allstop_head_nodes_connected", "Nodes whose heartbeats arrive.",
        [&](const Node& node) { return IsLive(state, node); });
  nodes("allstop_head_nodes_quarantined", "Nodes that take no jobs because something is stuck.",
        [&](const Node& node) { return IsQuarantined(state, node); });
  nodes("allstop_head_nodes_drained", "Nodes that an admin keeps new jobs off.",
        [](const Node& node) { return node.record->has_drain(); });
  nodes("allstop_head_nodes_with_strays", "Nodes where a process of no job holds a GPU.",
        [&](const Node& node) { return !StraysOn(state, node).empty(); });
  nodes("allstop_head_nodes_fencing", "Nodes whose power-off is decided and not yet confirmed.",
        [](const Node& node) { return node.record->has_fence(); });
  nodes("allstop_head_nodes_off", "Nodes that are known to be stopped or terminated.",
        [](const Node& node) { return power::IsOff(node.record->power()); });
  per_set(
      "allstop_head_lease_duration_seconds", "The set's lease, without slack.",
      [](const NodeSet& set) { return absl::ToDoubleSeconds(FromProto(set.policy().lease())); });
  per_set("allstop_head_lease_age_seconds",
          "The longest silence of a node with an unfinished part, not counting holds.",
          [&](const NodeSet& set) { return absl::ToDoubleSeconds(OldestLease(state, set)); });

  Samples providers;
  for (const auto& [name, set] : state.sets) {
    if (set.record->provider().empty()) continue;
    providers[{{"node_set", name}, {"provider", set.record->provider()}}] =
        CountNodes(state, set, [&](const Node& node) { return HasProviderTrouble(state, node); }) ==
        0;
  }
  page.Gauges("allstop_head_provider_healthy",
              "0 if the provider's latest check, look or power-off failed for some node, "
              "or it calls a live node off.",
              providers);
}

}  // namespace

absl::StatusOr<Subscription> ServeMetrics(Driver& driver, const std::string& listen) {
  if (listen.empty()) return Subscription();
  const auto totals = std::make_shared<Totals>(driver);
  return metrics::Serve(driver.loop(), listen, [&driver, totals](Page& page) {
    const State& state = driver.core().inspect();
    page.Gauges("allstop_head_build_info", "Always 1.", {{Labels{{"version", ReleaseName()}}, 1}});
    page.Gauge("allstop_head_leading", "0 while the head stands by.", driver.CheckLeads().ok());
    page.Gauge("allstop_head_store_healthy", "0 while writes to the store fail or hang.",
               state.journal.error().ok());
    page.Gauge("allstop_head_fencing_suspended",
               "1 from the fence limit or a restore until resume-fencing.",
               state.record->fencing_suspended());
    totals->Write(page);
    WriteJobs(state, page);
    WriteSets(state, page);
  });
}

}  // namespace allstop::head

#include "head/core/history/inbox.h"

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/jobs/admissions.h"
#include "head/core/jobs/orders.h"
#include "head/core/jobs/reports.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

void Pass(JobState& state, Node& node, const wire::LinkRequest& message) {
  if (message.has_report()) OnPartReport(state, node, message.report());
  if (message.has_admission_request()) OnAdmissionRequest(state, node, message.admission_request());
}

void Renew(JobState& state, Node& node, const wire::Heartbeat& heartbeat) {
  node.heartbeat = heartbeat;
  *Send(state, node.link).mutable_renewal() = MakeRenewal(state, *SetOf(state, node), node);
}

}  // namespace

void Inbox::OnHello(Node& node, const wire::Hello& hello) {
  NoteUnreadParts(node, false);
  const bool follows_store = hello.store_id() == state_.record->store_id();
  std::vector<const wire::PartReport*> ready;
  for (const wire::PartReport& report : hello.reports()) {
    if (state_.jobs.Knows(report.job_id())) {
      ready.push_back(&report);
      continue;
    }
    Defer(node, report);
    waiting_[node.link].of_hello.insert(report.job_id());
    waiting_[node.link].follows_store = follows_store;
  }
  if (std::ssize(ready) == hello.reports_size()) NoteHelloRead(state_, node, follows_store);
  for (const wire::PartReport* report : ready) OnPartReport(state_, node, *report);
  // Once such a job is in memory, it stays there until the agent has been told of its end.
  for (const std::string& id : hello.uncheckable_job_ids()) {
    if (state_.jobs.Knows(id)) {
      ReviewLeftover(state_, node, id);
    } else {
      Await(node, id);
    }
  }
}

void Inbox::OnMessage(Node& node, const wire::LinkRequest& message) {
  const std::string& id =
      message.has_report() ? message.report().job_id() : message.admission_request().job_id();
  if (state_.jobs.Knows(id)) {
    Pass(state_, node, message);
  } else if (message.has_report()) {
    Defer(node, message.report());
  } else {
    Await(node, id).push_back(message);
  }
}

void Inbox::OnHeartbeat(Node& node, const wire::Heartbeat& heartbeat) {
  Waiting* waiting = Find(waiting_, node.link);
  if (waiting == nullptr) return Renew(state_, node, heartbeat);
  if (!waiting->heartbeat) {
    waiting->renew_by = state_.now() + HeartbeatInterval(SetOf(state_, node)->policy()) / 2;
  }
  waiting->heartbeat = heartbeat;
  RenewWhenSafe(node, *waiting);
}

// An agent starts a part once it has a fresh renewal, since any cancel would have come before that.
// But the head cannot send a cancel that it has yet to read. So the renewal waits a little for the
// store. If that is not enough, the head hangs up: the welcome on the agent's next stream renews
// its lease, and lets nothing start.
void Inbox::RenewWhenSafe(Node& node, Waiting& waiting) {
  if (!waiting.heartbeat) return;
  if (waiting.unstarted.empty()) {
    Renew(state_, node, *std::exchange(waiting.heartbeat, std::nullopt));
  } else if (state_.now() >= waiting.renew_by) {
    CloseLink(state_, node, absl::AbortedError("a job could not be looked up in time"));
  }
}

// A store that has followed a node has each of its unfinished jobs in memory. Any other part there
// counts as gone, and has to be stopped even if the disk cannot tell more about it.
void Inbox::StopUnreadLeftovers(const Node& node, Waiting& waiting) {
  if (AwaitsFirstHello(node) || (!waiting.of_hello.empty() && !waiting.follows_store)) return;
  for (const std::string& id : waiting.not_gone) {
    const std::optional<absl::Status> result = history_.ResultFor(id);
    if (result && !result->ok() && waiting.stopped.insert(id).second) {
      OrderLeftoverStopped(state_, node, id, "of no unfinished job");
    }
  }
}

void Inbox::OnRead(const std::vector<std::string>& ids) {
  for (auto& [link, waiting] : waiting_) {
    const std::string* name = Find(state_.links, link);
    if (name == nullptr) continue;
    for (const std::string& id : ids) {
      if (waiting.by_id.contains(id) && state_.jobs.Knows(id))
        Deliver(state_.nodes.at(*name), waiting, id);
    }
    RenewWhenSafe(state_.nodes.at(*name), waiting);
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.by_id.empty(); });
}

void Inbox::Tick() {
  std::erase_if(waiting_, [&](const auto& entry) {
    if (state_.links.contains(entry.first)) return false;
    for (const auto& [id, messages] : entry.second.by_id) state_.jobs.look_ups().Unpin(id);
    return true;
  });
  for (auto& stream : waiting_) {
    Node& node = state_.nodes.at(state_.links.at(stream.first));
    StopUnreadLeftovers(node, stream.second);
    RenewWhenSafe(node, stream.second);
    // Reports wait for as long as it takes, but somebody is waiting for the answer to an admission.
    for (auto& [id, messages] : stream.second.by_id) {
      std::erase_if(messages, [&](const wire::LinkRequest& message) {
        if (!message.has_admission_request()) return false;
        const wire::AdmissionRequest& request = message.admission_request();
        const std::optional<absl::Status> failure = history_.ResultFor(request.job_id());
        if (failure) RefuseAdmission(state_, stream.first, request, *failure);
        return failure.has_value();
      });
    }
  }
}

std::vector<wire::LinkRequest>& Inbox::Await(const Node& node, const std::string& id) {
  const auto [entry, added] = waiting_[node.link].by_id.try_emplace(id);
  if (added) state_.jobs.Pin(id);
  return entry->second;
}

void Inbox::Defer(Node& node, const wire::PartReport& report) {
  const std::string& id = report.job_id();
  *Await(node, id).emplace_back().mutable_report() = report;
  Waiting& waiting = waiting_.at(node.link);
  if (!IsGone(report.outcome())) {
    waiting.not_gone.insert(id);
    NoteUnreadParts(node, true);
  }
  if (report.outcome() == v1::Part::OUTCOME_UNSPECIFIED && !report.receipt().has_start_time()) {
    waiting.unstarted.insert(id);
  } else {
    waiting.unstarted.erase(id);
  }
}

void Inbox::Deliver(Node& node, Waiting& waiting, const std::string& id) {
  waiting.unstarted.erase(id);
  waiting.not_gone.erase(id);
  NoteUnreadParts(node, !waiting.not_gone.empty());
  if (waiting.of_hello.erase(id) > 0 && waiting.of_hello.empty()) {
    NoteHelloRead(state_, node, waiting.follows_store);
  }
  const auto entry = waiting.by_id.extract(id);
  for (const wire::LinkRequest& message : entry.mapped()) Pass(state_, node, message);
  ReviewLeftover(state_, node, id);
  state_.jobs.look_ups().Unpin(id);
}

}  // namespace allstop::head

#include "head/core/history/inbox.h"

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "head/core/jobs/admissions.h"
#include "head/core/jobs/reports.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"

namespace allstop::head {
namespace {

void Pass(JobState& state, Node& node, const wire::LinkRequest& message) {
  if (message.has_report()) OnPartReport(state, node, message.report());
  if (message.has_admission_request()) OnAdmissionRequest(state, node, message.admission_request());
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
  for (const std::string& id : node.uncheckable) {
    if (!state_.jobs.Knows(id)) Await(node, id);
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

// An agent starts a part once it has a fresh renewal, since any cancel would have come before that.
// But the head cannot send a cancel that it has yet to read, and the renewal must not wait.
void Inbox::BeforeRenewal(const Node& node) {
  Waiting* waiting = Find(waiting_, node.link);
  if (waiting == nullptr) return;
  for (const std::string& id : std::exchange(waiting->unstarted, {})) {
    wire::PartOrder& order = *Send(state_, node.link).mutable_order();
    order.set_job_id(id);
    *order.mutable_cancel()->mutable_cause() =
        MakeCause(v1::Cause::NODE_LOST, node.name(),
                  "the head could not look the job up in time for its start", state_.wall);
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
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.by_id.empty(); });
}

void Inbox::Tick() {
  std::erase_if(waiting_, [&](const auto& entry) {
    if (state_.links.contains(entry.first)) return false;
    for (const auto& [id, messages] : entry.second.by_id) state_.jobs.look_ups().Unpin(id);
    return true;
  });
  // Reports wait for as long as it takes, but somebody is waiting for the answer to an admission.
  for (auto& stream : waiting_) {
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
  state_.jobs.look_ups().Unpin(id);
}

}  // namespace allstop::head

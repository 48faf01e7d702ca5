#include "agent/daemon/api/relay_answer.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "agent/daemon/core/relayed_job.h"
#include "agent/daemon/core/views.h"
#include "agent/daemon/driver/pinned_parts.h"
#include "common/model/abridge.h"

namespace allstop::agent {
namespace {

// A peer whose answer is larger than 64 MiB would pass for silent, about everyone's jobs. Past this
// size the reports go without their hooks and labels, which the caller would not get anyway.
constexpr size_t kWholeReportBytes = size_t{8} << 20;

// The jobs that a search finds are cancelled only after its answer, so that must not wait for a
// disk that hangs.
constexpr absl::Duration kSearchPatience = absl::Seconds(1);

wire::RelayResponse ReportOn(const State& state, const std::vector<std::string>& ids) {
  wire::RelayResponse response;
  response.set_members_version(state.roster->members_version());
  response.set_node_set_count(state.roster->node_set_count());
  response.set_head_holds_work(state.roster->head_holds_work());
  size_t bytes = 0;
  for (const std::string& id : ids) {
    const Part* part = Find(state.parts, id);
    if (part == nullptr) {
      // The job may be in a history that cannot be read, so this node does not count as searched.
      if (state.look_ups.Result(id) != absl::OkStatus()) response.add_headerless_job_ids(id);
      continue;
    }
    wire::PartReport report = ReportWithoutHead(state, *part);
    bytes += report.ByteSizeLong();
    if (bytes > kWholeReportBytes) {
      if (report.has_job()) DropBulk(*report.mutable_job()->mutable_spec());
      if (report.has_receipt()) DropBulk(*report.mutable_receipt());
    }
    if (response.set_nodes().empty()) response.set_set_nodes(SetNodesFor(report, *state.roster));
    *response.add_reports() = report;
  }
  for (const std::string& id : HeaderlessJobs(state)) response.add_headerless_job_ids(id);
  return response;
}

std::vector<std::string> JobsAskedAbout(const State& state, const wire::RelayRequest& request,
                                        const std::optional<JobSelector>& selector) {
  std::vector<std::string> ids(request.job_ids().begin(), request.job_ids().end());
  if (selector) {
    for (const std::string& id : SelectJobs(state, *selector)) ids.push_back(id);
  }
  return ids;
}

std::optional<JobSelector> SelectorOf(const State& state, const wire::RelayRequest& request) {
  if (request.label_selector().empty() && !request.has_filter()) return std::nullopt;
  auto selector = JobSelector::Make(request.filter(), request.label_selector(), state.now.wall);
  return selector.ok() ? std::optional(*std::move(selector)) : std::nullopt;
}

// Waits for the look-ups, then for news or the end of the wait, and for the store.
class PendingAnswer {
 public:
  PendingAnswer(Driver& driver, const wire::RelayRequest& request,
                const std::optional<JobSelector>& selector,
                std::function<void(const wire::RelayResponse&)> done)
      : driver_(driver),
        done_(std::move(done)),
        filtered_(request.has_filter() && selector),
        selector_(selector),
        parts_(driver, JobsAskedAbout(driver.state(), request, selector)),
        until_(driver.state().now.boot + FromProto(request.wait())),
        timer_(driver.loop().At(until_, [] {})) {
    if (request.has_cancel()) {
      for (const std::string& id : request.job_ids())
        driver.core().CancelWithoutHead(id, request.cancel());
    }
    if (request.has_label_cancel()) {
      kept_ = driver.core().CancelByLabel(request.label_cancel());
      patience_ = driver.loop().After(kSearchPatience, [this] {
        kept_.Update(absl::DeadlineExceededError("the store is slow"));
      });
    }
    BeginWaitIfLookedUp();
  }

  // For each round of events.
  void Advance() {
    if (!looked_up_) BeginWaitIfLookedUp();
    if (!looked_up_ || answered_) return;
    const State& state = driver_.state();
    const bool news =
        state.now.boot >= until_ || std::ranges::any_of(open_, [&](const auto& before) {
          return OutcomeWithoutHead(state, state.parts.at(before.first)) != before.second;
        });
    if (!news || (kept_.ok() && !state.journal.Settled(revision_))) return;
    answered_ = true;
    wire::RelayResponse response = ReportOn(state, parts_.job_ids());
    response.set_has_lost_part(selector_ && HasLostPart(state, *selector_));
    kept_.Update(state.journal.Stored(revision_) ? *looked_up_ : state.journal.error());
    response.set_store_error(MessageOf(kept_));
    response.set_filtered(filtered_);
    done_(response);
  }

 private:
  // A cancel is in the journal only once its job has been looked up.
  void BeginWaitIfLookedUp() {
    looked_up_ = parts_.Result();
    if (!looked_up_) return;
    const State& state = driver_.state();
    revision_ = state.journal.latest();
    bool all_gone = true;
    for (const std::string& id : parts_.job_ids()) {
      const Part* part = Find(state.parts, id);
      if (part != nullptr && OutcomeWithoutHead(state, *part) == v1::Part::VERIFIED) continue;
      all_gone = false;
      if (part != nullptr) open_[id] = OutcomeWithoutHead(state, *part);
    }
    if (all_gone) until_ = state.now.boot;
  }

  Driver& driver_;
  const std::function<void(const wire::RelayResponse&)> done_;
  const bool filtered_;
  const std::optional<JobSelector> selector_;
  PinnedParts parts_;
  BootTime until_;
  Subscription timer_;
  Subscription patience_;
  std::optional<absl::Status> looked_up_;
  Revision revision_ = 0;
  // Whether the cancel, if there is one, will outlast this agent.
  absl::Status kept_;
  // The parts that can still change, since Advance runs too often to look at all.
  std::map<std::string, v1::Part::Outcome> open_;
  bool answered_ = false;
};

}  // namespace

Subscription AnswerRelay(Driver& driver, const wire::RelayRequest& request,
                         std::function<void(const wire::RelayResponse&)> done) {
  const auto answer = std::make_shared<PendingAnswer>(
      driver, request, SelectorOf(driver.state(), request), std::move(done));
  return driver.Observe([answer] { answer->Advance(); });
}

}  // namespace allstop::agent

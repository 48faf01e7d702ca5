#include "agent/daemon/api/relay.h"

#include "agent/daemon/api/set_survey.h"
#include "agent/daemon/core/views.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
// A peer that hangs in mid-wait is noticed within this and Peers::kAnswerTime.
constexpr absl::Duration kLongestWait = absl::Seconds(1);
constexpr absl::Duration kAnswerTimePerNode = absl::Microseconds(300);
// A review looks at every node, so it must not follow each of thousands of answers.
constexpr absl::Duration kReviewPausePerNode = absl::Microseconds(10);

}  // namespace

Relay::Relay(Driver& driver, Peers& peers, Request request, Done done)
    : driver_(driver),
      peers_(peers),
      request_(std::move(request)),
      done_(std::move(done)),
      time_limit_(BootNow() + request_.time_limit) {
  if (Searches()) {
    for (std::string& id : std::exchange(request_.job_ids, {})) sought_.insert(std::move(id));
  }
  if (peers_.TakesAllHubs(CountNodesToAsk())) {
    Survey();
  } else {
    lacks_roster_ = roster().withheld() && roster().hubs().empty();
    Begin();
  }
}

// The caller may leave meanwhile, so this node takes the cancel at once.
void Relay::Survey() {
  const std::string& self = driver_.config().name;
  awaited_.insert(self);
  if (!Searches()) calls_[self] = peers_.Ask(self, Question(), [](const auto& /*answer*/) {});
  timer_ = SurveySet(driver_, peers_, request_.time_limit / 2,
                     [this](std::shared_ptr<const wire::Roster> whole) {
                       borrowed_ = std::move(whole);
                       lacks_roster_ = !borrowed_;
                       Begin();
                     });
}

// The nodes that may have a part. Until all of a job's parts are admitted, that is any.
std::set<std::string> Relay::NodesOf(const wire::JobHeader& job) {
  auto names = ExpandHosts(job.spec().nodes()).value_or(std::vector<std::string>());
  if (AwaitsNodes(job.spec(), names.size())) {
    for (const std::string& name : peers_.NamesIn(roster())) names.push_back(name);
  }
  return {names.begin(), names.end()};
}

size_t Relay::CountNodesToAsk() {
  const State& state = driver_.state();
  size_t count = Searches() ? SizeOfSet(state) : 0;
  for (const std::string& id : request_.job_ids) {
    if (count < SizeOfSet(state)) count += MostNodesOf(state, id);
  }
  return std::min(count, SizeOfSet(state));
}

void Relay::Begin() {
  answer_time_ = Peers::kAnswerTime + kAnswerTimePerNode * CountNodesToAsk();
  // A search and a first answer each get their time even if the caller does not want to wait. So do
  // the first answers of thousands of nodes, or no repeat would ever hear from all of them.
  absl::Duration allowed = request_.timeout;
  if (allowed == absl::ZeroDuration() || borrowed_)
    allowed = std::max(allowed, answer_time_ + kRetryDelay);
  if (Searches()) allowed = std::max(allowed, 2 * answer_time_ + kRetryDelay);
  deadline_ = std::min(BootNow() + allowed, time_limit_);
  if (!Searches()) return Follow();
  timer_ = driver_.loop().After(std::min((deadline_ - BootNow()) / 2, answer_time_),
                                [this] { Follow(); });
  Search();
}

size_t Relay::BytesFor(const Request& request, size_t nodes) {
  constexpr size_t kPerCall = 1024;
  constexpr size_t kPerJob = 256;
  size_t id_bytes = 0;
  for (const std::string& id : request.job_ids) id_bytes += id.size() + 2;
  return nodes * (kPerCall + id_bytes) + request.job_ids.size() * kPerJob;
}

bool Relay::MayKeep(const std::string& node, const wire::RelayResponse& response) {
  const size_t bytes = response.ByteSizeLong();
  size_t& kept = kept_[node];
  if (!request_.reserve || bytes <= kept) return true;
  const absl::Status status = request_.reserve(bytes - std::exchange(kept, bytes));
  if (!status.ok()) Refuse(status);
  return status.ok();
}

void Relay::NoteHeaderless(const std::string& node, const wire::RelayResponse& response) {
  for (auto& [id, nodes] : headerless_) nodes.erase(node);
  for (const std::string& id : response.headerless_job_ids()) headerless_[id].insert(node);
}

void Relay::Refuse(const absl::Status& why) {
  request_.refuse(why);
  timer_ = {};
  review_ = {};
  calls_.clear();
}

void Relay::Search() {
  wire::RelayRequest search;
  *search.mutable_label_selector() = request_.label_selector;
  if (request_.filter) *search.mutable_filter() = *request_.filter;
  if (request_.cancel && Selects()) {
    wire::LabelCancel& cancel = *search.mutable_label_cancel();
    if (request_.filter) *cancel.mutable_filter() = *request_.filter;
    *cancel.mutable_selector() = request_.label_selector;
    cancel.set_owner(request_.owner);
    *cancel.mutable_cancel() = *request_.cancel;
  }
  search.mutable_job_ids()->Add(sought_.begin(), sought_.end());
  for (const std::string& node : peers_.NamesIn(roster())) {
    awaited_.insert(node);
    unsearched_.insert(node);
    calls_[node] = peers_.Ask(
        node, search, [this, node](const auto& answer) { OnSearched(node, answer); }, answer_time_);
  }
}

void Relay::OnSearched(const std::string& node,
                       const absl::StatusOr<wire::RelayResponse>& response) {
  const bool by_id = !Selects();
  if (response.ok() && response->filtered() == request_.filter.has_value()) {
    // A node that could not keep a cancel by label may yet start a job that it is for.
    if (by_id || !request_.cancel || response->store_error().empty()) unsearched_.erase(node);
    NoteHeaderless(node, *response);
    if (response->has_lost_part()) with_lost_parts_.insert(node);
    if (response->members_version() > roster().members_version()) lacks_roster_ = true;
    if (response->head_holds_work() || response->node_set_count() > roster().node_set_count()) {
      head_knows_more_ = true;
    }
    for (const wire::PartReport& report : response->reports()) {
      if (by_id && !report.has_job()) continue;
      if (!request_.owner.empty() && report.job().owner() != request_.owner) {
        if (!by_id) continue;
        request_.job_ids.clear();
        return Refuse(NotYours(report.job_id(), report.job().owner()));
      }
      sought_.erase(report.job_id());
      if (nodes_of_.emplace(report.job_id(), NodesOf(report.job())).second) {
        request_.job_ids.push_back(report.job_id());
        jobs_[report.job_id()].reports[node] = report;
      }
    }
  }
  awaited_.erase(node);
  if (by_id && sought_.empty()) unsearched_.clear();
  if (awaited_.empty() || (by_id && sought_.empty()))
    timer_ = driver_.loop().After({}, [this] { Follow(); });
}

void Relay::Follow() {
  calls_.clear();
  awaited_.clear();
  timer_ = driver_.loop().At(deadline_, [this] { Finish(); });
  const State& state = driver_.state();
  for (const std::string& id : request_.job_ids) {
    const Part* own = Find(state.parts, id);
    if (own != nullptr && own->report().has_job()) nodes_of_[id] = NodesOf(own->report().job());
    const std::set<std::string>* nodes = Find(nodes_of_, id);
    if (nodes != nullptr) {
      awaited_.insert(nodes->begin(), nodes->end());
    } else {
      for (const std::string& node : peers_.NamesIn(roster())) awaited_.insert(node);
    }
    // This node stores the cancel even if it has no part, to tell a head that returns.
    awaited_.insert(state.settings.node);
  }
  if (borrowed_ && request_.job_ids.size() == 1) TakeLastWords(request_.job_ids[0]);
  for (const std::string& node : awaited_) Ask(node, /*wait=*/false);
  ReviewSoon();
}

// This node is asked in any case, since its store has to have the cancel.
void Relay::TakeLastWords(const std::string& job_id) {
  for (const auto& [node, report] : peers_.last_words().Of(job_id)) {
    if (node == driver_.config().name || awaited_.erase(node) == 0) continue;
    jobs_[job_id].Add(node, report);
    calls_[node] = {};
  }
}

wire::RelayRequest Relay::Question() const {
  wire::RelayRequest request;
  request.mutable_job_ids()->Add(request_.job_ids.begin(), request_.job_ids.end());
  if (request_.cancel) *request.mutable_cancel() = *request_.cancel;
  return request;
}

void Relay::Ask(const std::string& node, bool wait) {
  wire::RelayRequest request = Question();
  if (wait) *request.mutable_wait() = ToProto(kLongestWait);
  asked_at_[node] = BootNow();
  calls_[node] = peers_.Ask(
      node, request, [this, node](const auto& answer) { OnAnswer(node, answer); }, answer_time_);
}

void Relay::OnAnswer(const std::string& node, const absl::StatusOr<wire::RelayResponse>& response) {
  if (response.ok() && !MayKeep(node, *response)) return;
  awaited_.erase(node);
  asked_at_.erase(node);
  std::set<std::string> again;
  if (response.ok()) {
    silent_.erase(node);
    NoteHeaderless(node, *response);
    if (node == driver_.config().name) store_error_ = response->store_error();
    for (const wire::PartReport& report : response->reports()) {
      for (const std::string& other : jobs_[report.job_id()].Add(node, report)) again.insert(other);
      if (borrowed_) peers_.last_words().Keep(node, report);
      if (report.job().spec().num_nodes() > 1) {
        RelayedJob& job = jobs_[report.job_id()];
        job.AddCandidates(response->set_nodes());
        if (response->set_nodes().empty()) {
          job.members_version = std::max(job.members_version, response->members_version());
        }
      }
      if (!report.has_job() || nodes_of_.contains(report.job_id())) continue;
      for (const std::string& member : nodes_of_[report.job_id()] = NodesOf(report.job())) {
        if (!calls_.contains(member)) silent_.insert(member);  // It is not on the roster.
      }
    }
  } else {
    silent_.insert(node);
  }
  if (Concerns(node)) {
    calls_[node] = driver_.loop().After(response.ok() ? absl::ZeroDuration() : kRetryDelay,
                                        [this, node, ok = response.ok()] { Ask(node, ok); });
  }
  for (const std::string& other : again) {
    awaited_.insert(other);
    Ask(other, /*wait=*/false);
  }
  ReviewSoon();
}

// One review serves all the answers that come before it.
void Relay::ReviewSoon() {
  if (std::exchange(review_due_, true)) return;
  review_ = driver_.loop().After(kReviewPausePerNode * calls_.size(), [this] {
    review_due_ = false;
    Review();
  });
}

bool Relay::Concerns(const std::string& node) const {
  return std::any_of(request_.job_ids.begin(), request_.job_ids.end(), [&](const std::string& id) {
    const RelayedJob* job = Find(jobs_, id);
    const wire::PartReport* report = job == nullptr ? nullptr : Find(job->reports, node);
    const std::set<std::string>* nodes = Find(nodes_of_, id);
    const bool through_ssh = report != nullptr && report->generation() > 0;
    return (nodes == nullptr || nodes->contains(node) || through_ssh ||
            (job != nullptr && job->ssh_nodes.contains(node))) &&
           (report == nullptr || !IsGone(report->outcome()));
  });
}

bool Relay::heard_from_all() const {
  if (lacks_roster_ && std::ranges::any_of(request_.job_ids, [&](const auto& id) {
        return !nodes_of_.contains(id);
      })) {
    return false;
  }
  const auto concerns = [this](const std::string& node) { return Concerns(node); };
  return std::none_of(awaited_.begin(), awaited_.end(), concerns) &&
         std::none_of(silent_.begin(), silent_.end(), concerns);
}

// As with the head, a node has the ack timeout to answer a cancel.
std::set<std::string> Relay::Unreachable() {
  absl::Duration allowed = FromProto(driver_.state().lease.policy().ack_timeout());
  if (borrowed_ && peers_.IsCatchingUp()) allowed = absl::InfiniteDuration();
  std::set<std::string> nodes = silent_;
  if (!request_.cancel) return nodes;
  nodes.insert(awaited_.begin(), awaited_.end());
  std::erase_if(nodes, [&](const std::string& node) {
    return calls_.contains(node) && peers_.SilenceOf(node) < allowed;
  });
  return nodes;
}

void Relay::Review() {
  const bool first_round_over = std::none_of(
      awaited_.begin(), awaited_.end(),
      [&](const std::string& node) { return Concerns(node) || node == driver_.config().name; });
  if (!first_round_over) return;
  const v1::CancelJobsResponse summary = Summarize();
  const bool over = std::all_of(summary.jobs().begin(), summary.jobs().end(), [&](const auto& job) {
    return request_.return_when_stalled ? IsFinalOrStalled(job) : IsFinal(job.state());
  });
  if (over || request_.timeout == absl::ZeroDuration()) Finish();
}

v1::CancelJobsResponse Relay::Summarize() {
  const State& state = driver_.state();
  v1::CancelJobsResponse response;
  response.set_relay_node(state.settings.node);
  response.set_store_error(store_error_);
  std::set<std::string> unsearched = unsearched_;
  const std::set<std::string> unreachable = Unreachable();
  bool missing = false;
  response.mutable_not_found_job_ids()->Add(sought_.begin(), sought_.end());
  for (const std::string& id : request_.job_ids) {
    RelayedJob& job = jobs_[id];
    const Part* own = Find(state.parts, id);
    if (own != nullptr && own->report().has_job()) {
      job.reports[state.settings.node] = ReportWithoutHead(state, *own);
    }
    if (job.header() != nullptr) {
      *response.add_jobs() = job.View(id, unreachable, roster(), state.now.wall);
    } else {
      response.add_not_found_job_ids(id);
      missing = true;
    }
  }
  for (const std::string& id : response.not_found_job_ids()) {
    if (roster().head_has_clusters() || jobs_[id].IsLeftBehind(id, roster())) {
      unsearched.insert(kTheHead);
    }
  }
  if (Selects() && head_knows_more_) unsearched.insert(kTheHead);
  unsearched.insert(with_lost_parts_.begin(), with_lost_parts_.end());
  for (const auto& [id, nodes] : headerless_) {
    const bool may_be_meant = Selects() || std::ranges::count(response.not_found_job_ids(), id) > 0;
    if (may_be_meant && !nodes_of_.contains(id)) unsearched.insert(nodes.begin(), nodes.end());
  }
  if (lacks_roster_ && (Selects() || !response.not_found_job_ids().empty())) {
    unsearched.insert("the set " + roster().node_set());
  }
  if (missing) {
    unsearched.insert(silent_.begin(), silent_.end());
    unsearched.insert(awaited_.begin(), awaited_.end());
  }
  response.mutable_unsearched_nodes()->Add(unsearched.begin(), unsearched.end());
  return response;
}

void Relay::Finish() {
  // Among thousands, the last to be asked may never get to the end of their time.
  for (const auto& [node, asked_at] : asked_at_) {
    if (awaited_.contains(node) && BootNow() - asked_at >= Peers::kAnswerTime) {
      peers_.NoteSilent(node, asked_at);
    }
  }
  const v1::CancelJobsResponse response = Summarize();
  calls_.clear();
  timer_ = {};
  review_ = {};
  done_(response);
}

}  // namespace allstop::agent

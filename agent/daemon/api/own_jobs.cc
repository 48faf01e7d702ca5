#include "agent/daemon/api/own_jobs.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "agent/daemon/api/relay.h"
#include "agent/daemon/core/views.h"
#include "agent/daemon/driver/pinned_parts.h"
#include "common/model/cancel_request.h"
#include "common/model/history.h"
#include "common/model/job_selector.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"

namespace allstop::agent {
namespace {

using Done = std::function<void(const absl::StatusOr<std::string>&)>;
using JobIds = std::vector<std::string>;

constexpr size_t kJobsPerPage = 200;
// The caller repeats its request, so no wait has to be long.
constexpr absl::Duration kLongestOwnWait = absl::Seconds(5);
constexpr absl::Duration kHeadPatience = absl::Seconds(2);

// A mistyped name would select nothing, which reads as "all gone".
absl::Status CheckNamesAreOfSet(const JobSelector& selector, const wire::Roster& roster) {
  if (!selector.node_set().empty() && selector.node_set() != roster.node_set()) {
    return absl::NotFoundError(absl::StrCat("this node is in the set ", roster.node_set(),
                                            ", not in ", selector.node_set()));
  }
  for (const std::string& name : selector.nodes()) {
    if (roster.withheld() || roster.addresses().contains(name)) continue;
    return absl::NotFoundError(absl::StrCat("the set ", roster.node_set(), " has no node ", name));
  }
  return absl::OkStatus();
}

// One request goes through these steps: find the caller's jobs, cancel them if asked to, and
// describe them. The head does the last if it answers, since only it knows of fences and
// attestations.
class OwnJobsCall : public std::enable_shared_from_this<OwnJobsCall> {
 public:
  OwnJobsCall(Driver& driver, Peers& peers, CancelRetrier& retrier, LocalAccount account,
              wire::OwnJobsRequest request, Done done)
      : driver_(driver),
        peers_(peers),
        retrier_(retrier),
        account_(std::move(account)),
        request_(std::move(request)),
        done_(std::move(done)) {}

  OwnJobsCall(const OwnJobsCall&) = delete;
  OwnJobsCall& operator=(const OwnJobsCall&) = delete;

  ~OwnJobsCall() {
    if (!cancelling_ || cancelling_->heard_from_all()) return;
    for (const std::string& id : ids_) retrier_.Deliver(id);
  }

  void Start() {
    const absl::Status status = request_.has_list()   ? StartList()
                                : request_.has_wait() ? StartWait()
                                                      : StartCancel();
    if (!status.ok()) Finish(status);
  }

 private:
  bool IsOwn(const wire::AgentPartRecord& record) const {
    return record.report().has_job() &&
           (record.user().empty() ? account_.is_the_agents : record.user() == account_.name);
  }

  absl::Status StartWait() {
    ASSIGN_OR_RETURN(wait_, CheckTimeout(request_.wait(), kLongestOwnWait));
    or_stalled_ = request_.wait().return_when_stalled();
    ASSIGN_OR_RETURN(JobIds ids, CheckJobIds(request_.wait().job_ids()));
    FindAmong(std::move(ids));
    return absl::OkStatus();
  }

  absl::Status StartCancel() {
    const v1::CancelJobsRequest& request = request_.cancel();
    if (request.job_ids().empty()) {
      FindAmong({});
      return absl::OkStatus();
    }
    const absl::Time now = driver_.state().now.wall;
    ASSIGN_OR_RETURN(const wire::Cancel cancel, CheckCancel(request, account_.name, now));
    if (!request.dry_run()) {
      cancel_ = cancel;
      ASSIGN_OR_RETURN(wait_, CheckTimeout(request.timeout(), kLongestOwnWait));
    }
    or_stalled_ = request.return_when_stalled();
    ASSIGN_OR_RETURN(JobIds ids, CheckJobIds(request.job_ids()));
    FindAmong(std::move(ids));
    return absl::OkStatus();
  }

  // A page has the ids that follow its token, from memory and from the history.
  absl::Status StartList() {
    ASSIGN_OR_RETURN(selector_, JobSelector::Make(request_.list(), driver_.state().now.wall));
    RETURN_IF_ERROR(CheckNamesAreOfSet(*selector_, *driver_.state().roster));
    const std::string& after = request_.list().page_token();
    std::set<std::string> ids;
    for (const auto& [id, part] : driver_.state().parts) {
      if (id > after && IsOwn(*part.record)) ids.insert(id);
    }
    driver_.ReadStore(
        {.ranges = {HistoryAfter(after)}, .most_records = 5 * kJobsPerPage, .most_bytes = 1 << 20},
        [weak = weak_from_this(), ids](const absl::StatusOr<allstop::Page>& page) {
          if (const auto self = weak.lock()) self->OnPage(ids, page);
        });
    return absl::OkStatus();
  }

  void OnPage(std::set<std::string> ids, const absl::StatusOr<allstop::Page>& page) {
    if (!page.ok()) return Finish(page.status());
    for (const auto& [key, value] : page->records) {
      wire::AgentPartRecord record;
      if (const absl::Status read = ParseRecord(key, value, record); !read.ok())
        return Finish(read);
      if (IsOwn(record)) ids.insert(IdInKey(key));
    }
    if (page->resume_at && !page->records.empty())
      next_page_ = IdInKey(page->records.rbegin()->first);
    if (!next_page_.empty()) ids.erase(ids.upper_bound(next_page_), ids.end());
    JobIds first(ids.begin(), ids.end());
    if (first.size() > kJobsPerPage) {
      first.resize(kJobsPerPage);
      next_page_ = first.back();
    }
    FindAmong(std::move(first));
  }

  void FindAmong(JobIds ids) {
    parts_.emplace(driver_, std::move(ids));
    step_ = driver_.Observe([this] {
      if (const std::optional<absl::Status> known = parts_->Result()) {
        step_ =
            driver_.loop().After({}, [this, known] { known->ok() ? OnFound() : Finish(*known); });
      }
    });
    driver_.loop().Post([] {});  // This may come after the round's observers have run.
  }

  // A part whose record has been lost may be anyone's.
  bool MayHaveMissedAJob() const {
    const JobIds& asked = parts_->job_ids();
    return std::ranges::any_of(HeaderlessJobs(driver_.state()), [&](const std::string& id) {
      return asked.empty() || std::ranges::count(asked, id) > 0;
    });
  }

  void OnFound() {
    if (!selector_ && MayHaveMissedAJob()) {
      if (request_.has_wait())
        return Finish(SearchIncomplete("this node has lost the job's owner"));
      answer_.add_unsearched_nodes(driver_.state().settings.node);
    }
    for (const std::string& id : parts_->job_ids()) {
      const Part* part = Find(driver_.state().parts, id);
      if (part != nullptr && IsOwn(*part->record)) {
        ids_.push_back(id);
      } else if (!selector_) {
        answer_.add_not_found_job_ids(id);
      }
    }
    if (request_.has_wait() && !answer_.not_found_job_ids().empty()) {
      return Finish(absl::NotFoundError(absl::StrCat(
          account_.name,
          " has no such job on this node: ", absl::StrJoin(answer_.not_found_job_ids(), ", "))));
    }
    if (ids_.empty()) return Reply({});
    if (!cancel_) return AskHead();
    cancelling_.emplace(driver_, peers_, Relay::Request{.job_ids = ids_, .cancel = cancel_},
                        [this](const v1::CancelJobsResponse& result) {
                          answer_.set_store_error(result.store_error());
                          AskHead();
                        });
  }

  void AskHead() {
    if (!driver_.state().link.up()) return AskPeers();
    wire::DescribeJobsRequest request;
    request.mutable_wait()->mutable_job_ids()->Assign(ids_.begin(), ids_.end());
    *request.mutable_wait()->mutable_timeout() = ToProto(wait_);
    request.mutable_wait()->set_return_when_stalled(or_stalled_);
    call_ = driver_.heads().Unary<wire::DescribeJobsResponse>(
        request, wait_ + kHeadPatience,
        [this](const absl::StatusOr<wire::DescribeJobsResponse>& response) {
          response.ok() ? Reply(response->jobs()) : AskPeers();
        });
  }

  void AskPeers() {
    asking_.emplace(driver_, peers_,
                    Relay::Request{.job_ids = ids_,
                                   .cancel = cancel_,
                                   .timeout = wait_,
                                   .return_when_stalled = or_stalled_},
                    [this](const v1::CancelJobsResponse& result) {
                      answer_.set_relay_node(result.relay_node());
                      Reply(result.jobs());
                    });
  }

  void Reply(Repeated<v1::Job> jobs) {
    for (v1::Job& job : jobs) HideHookOutput(job);
    if (request_.has_cancel()) {
      *answer_.mutable_jobs() = std::move(jobs);
      return Finish(answer_.SerializeAsString());
    }
    if (request_.has_wait()) {
      v1::WaitJobsResponse response;
      *response.mutable_jobs() = std::move(jobs);
      response.set_relay_node(answer_.relay_node());
      return Finish(response.SerializeAsString());
    }
    v1::ListJobsResponse response;
    response.set_next_page_token(next_page_);
    for (v1::Job& job : jobs) {
      if (const Part* part = Find(driver_.state().parts, job.id()); part && job.abridged()) {
        *job.mutable_spec()->mutable_labels() = part->report().job().spec().labels();
      }
      const auto is_on = [&](const auto& nodes) {
        const auto is_there = [&](const v1::Part& part) { return nodes.contains(part.node()); };
        return RunsOnAny(job.spec(), nodes) || std::ranges::any_of(job.parts(), is_there);
      };
      if (job.expired() || !selector_->Matches(job, job.state(), is_on)) continue;
      for (v1::Part& part : *job.mutable_parts()) part.clear_receipt();
      *response.add_jobs() = std::move(job);
    }
    Finish(response.SerializeAsString());
  }

  // Later, since a relay must outlast its own callback.
  void Finish(absl::StatusOr<std::string> response) {
    step_ = driver_.loop().After(
        {}, [done = done_, response = std::move(response)] { done(response); });
  }

  Driver& driver_;
  Peers& peers_;
  CancelRetrier& retrier_;
  const LocalAccount account_;
  const wire::OwnJobsRequest request_;
  const Done done_;
  std::optional<JobSelector> selector_;
  std::optional<wire::Cancel> cancel_;
  absl::Duration wait_;
  bool or_stalled_ = false;
  std::string next_page_;
  std::optional<PinnedParts> parts_;
  // The caller's own, among `parts_`.
  JobIds ids_;
  v1::CancelJobsResponse answer_;
  std::optional<Relay> cancelling_;
  std::unique_ptr<rpc::ClientCall> call_;
  std::optional<Relay> asking_;
  Subscription step_;
};

}  // namespace

Subscription AnswerOwnJobs(Driver& driver, Peers& peers, CancelRetrier& retrier,
                           LocalAccount account, wire::OwnJobsRequest request, Done done) {
  const auto call = std::make_shared<OwnJobsCall>(driver, peers, retrier, std::move(account),
                                                  std::move(request), std::move(done));
  call->Start();
  return Owning(call);
}

}  // namespace allstop::agent

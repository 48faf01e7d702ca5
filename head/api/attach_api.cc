#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/os/background.h"
#include "head/api/api.h"
#include "head/core/attach.h"
#include "head/core/health.h"
#include "head/core/kubernetes.h"
#include "head/core/off_node.h"
#include "head/core/views.h"

namespace allstop::head {
namespace {

// Longer than an agent waits for a part to start, and then for its keeper.
constexpr absl::Duration kKeeperTimeout = absl::Seconds(60);
constexpr absl::Duration kHeaderTimeout = absl::Seconds(2);

constexpr char kNotStored[] = "this is in effect, but could not be stored yet";

// One request, in steps: find the Kubernetes Jobs, store them, and tell the agents.
class Attaching : public std::enable_shared_from_this<Attaching> {
 public:
  Attaching(Driver& driver, rpc::Call call, v1::AttachResourcesRequest request, AttachPlan plan)
      : driver_(driver),
        call_(std::move(call)),
        request_(std::move(request)),
        plan_(std::move(plan)) {}

  void PinNext() {
    if (pinned_.size() == plan_.kubernetes_jobs.size()) return FailOn(Store());
    const v1::KubernetesJob& target = plan_.kubernetes_jobs[pinned_.size()];
    InBackground(
        driver_.loop(),
        [cluster = driver_.clusters().at(target.cluster()), target] {
          return cluster->Look(target);
        },
        [weak = weak_from_this(), target](const absl::StatusOr<JobSnapshot>& seen) {
          if (const auto self = weak.lock()) self->FailOn(self->OnLooked(target, seen));
        });
  }

 private:
  const Job& job() const { return driver_.state().jobs.at(request_.job_id()); }

  void FailOn(const absl::Status& status) {
    if (!status.ok()) call_->Finish(status);
  }

  absl::Status OnLooked(const v1::KubernetesJob& target, const absl::StatusOr<JobSnapshot>& seen) {
    // Not UNAVAILABLE, which clients take for the head's own silence.
    if (!seen.ok()) {
      return Refused("cannot ask the cluster ", target.cluster(),
                     ", so nothing was attached: ", seen.status().message());
    }
    ASSIGN_OR_RETURN(pinned_.emplace_back(),
                     Pin(driver_.state(), request_.job_id(), target, *seen));
    sightings_.push_back(*seen);
    PinNext();
    return absl::OkStatus();
  }

  absl::Status Store() {
    RETURN_IF_ERROR(
        AttachPinned(driver_.state(), call_->caller().name, request_, pinned_).status());
    for (size_t i = 0; i < pinned_.size(); ++i) {
      NoteFirstSighting(driver_.state(), request_.job_id(), pinned_[i], sightings_[i]);
    }
    // By the next round the job's header has gone out, and the questions follow it.
    next_round_ = driver_.Observe([this] {
      const auto self = shared_from_this();
      next_round_ = {};
      AskAgents();
    });
    return absl::OkStatus();
  }

  void AskAgents() {
    const State& state = driver_.state();
    const std::set<std::string> chosen(plan_.nodes.begin(), plan_.nodes.end());
    for (const auto& [name, part] : job().parts) {
      if (chosen.contains(name)) {
        Ask(name, /*chosen=*/true);
      } else if (!pinned_.empty() && !IsGone(part.record.part().outcome()) &&
                 IsLive(state, state.nodes.at(name))) {
        Ask(name, /*chosen=*/false);  // Its answer shows that it has the header.
      }
    }
    Done();
  }

  void Ask(const std::string& node, bool chosen) {
    wire::Question question;
    question.mutable_attach()->set_job_id(request_.job_id());
    if (chosen) *question.mutable_attach()->mutable_resources() = plan_.for_parts;
    ++pending_;
    questions_.push_back(driver_.Ask(node, question, chosen ? kKeeperTimeout : kHeaderTimeout,
                                     [this, node, chosen](const auto& answer) {
                                       if (chosen)
                                         results_[MessageOf(answer.status())].push_back(node);
                                       Done();
                                     }));
  }

  void Done() {
    if (--pending_ > 0) return;
    const auto self = shared_from_this();  // Answering ends the call's hold on this.
    State& state = driver_.state();
    std::vector<std::string> attached;
    std::string failures;
    for (const auto& [error, nodes] : results_) {
      if (error.empty()) attached = nodes;
      if (!error.empty()) absl::StrAppend(&failures, FormatHosts(nodes), ": ", error, "; ");
    }
    if (!attached.empty())
      NoteAttached(state, job(), call_->caller().name, plan_.for_parts, attached);
    if (!failures.empty()) {
      return call_->Finish(
          Refused("not attached on ", failures,
                  attached.empty() ? "" : absl::StrCat("attached on ", FormatHosts(attached), "; "),
                  "it is safe to try again"));
    }
    v1::AttachResourcesResponse response;
    *response.mutable_job() = ShowChangedJob(call_, state, job());
    FailOn(AnswerNow(driver_, call_, ReplyIfStored(call_, response, kNotStored)));
  }

  Driver& driver_;
  rpc::Call call_;
  v1::AttachResourcesRequest request_;
  AttachPlan plan_;
  std::vector<v1::KubernetesJob> pinned_;
  std::vector<JobSnapshot> sightings_;
  Subscription next_round_;
  std::vector<Subscription> questions_;
  int pending_ = 1;
  // The chosen nodes, by their errors.
  std::map<std::string, std::vector<std::string>> results_;
};

absl::Status HandleAttach(Driver& driver, const rpc::Call& call,
                          const v1::AttachResourcesRequest& request) {
  RETURN_IF_ERROR(CheckMayHold(call, request.resources()));
  if (const Job* job = Find(driver.state().jobs, request.job_id())) {
    RETURN_IF_ERROR(CheckReach(*job, call->caller().name, ReachOf(call)));
    // Hooks run as the job's account.
    const std::string& account = job->record.job().command().user();
    if (ReachOf(call) == Reach::kOwnJobs && account != call->caller().name &&
        !(account == "root" && call->caller().allow_root)) {
      return absl::PermissionDeniedError("the job does not run as " + call->caller().name);
    }
  }
  ASSIGN_OR_RETURN(AttachPlan plan, PlanAttach(driver.state(), request));
  // Each node is sent the resources.
  RETURN_IF_ERROR(call->Hold(plan.nodes.size() * plan.for_parts.SpaceUsedExcludingSelfLong()));
  const auto attaching = std::make_shared<Attaching>(driver, call, request, std::move(plan));
  call->OnEnded([attaching] {});  // Keeps it for as long as the call lasts.
  attaching->PinNext();
  return absl::OkStatus();
}

absl::Status HandleConfirm(Driver& driver, const rpc::Call& call,
                           const v1::ConfirmGoneRequest& request) {
  State& state = driver.state();
  ASSIGN_OR_RETURN(const Job* job, ConfirmGone(state, call->caller().name, request, ReachOf(call)));
  v1::ConfirmGoneResponse response;
  *response.mutable_job() = ViewJob(state, *job);
  return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
}

}  // namespace

void ServeResources(rpc::Server& server, Driver& driver) {
  server.Handle<v1::AttachResourcesRequest>(std::bind_front(HandleAttach, std::ref(driver)));
  server.Handle<v1::ConfirmGoneRequest>(std::bind_front(HandleConfirm, std::ref(driver)));
}

}  // namespace allstop::head

#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/os/background.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

// Longer than an agent waits for a part to start, and then for its keeper.
constexpr absl::Duration kKeeperTimeout = absl::Seconds(60);
constexpr absl::Duration kHeaderTimeout = absl::Seconds(2);

constexpr char kAttachNotStored[] = "this is in effect, but could not be stored yet";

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
  void FailOn(const absl::Status& status) {
    if (!status.ok()) call_->Finish(status);
  }

  absl::Status OnLooked(const v1::KubernetesJob& target, const absl::StatusOr<JobSnapshot>& seen) {
    // Not UNAVAILABLE, which clients take for the head's own silence.
    if (!seen.ok()) {
      return Refused("cannot ask the cluster ", target.cluster(),
                     ", so nothing was attached: ", seen.status().message());
    }
    ASSIGN_OR_RETURN(pinned_.emplace_back(), driver_.core().Pin(request_.job_id(), target, *seen));

    PinNext();
    return absl::OkStatus();
  }

  absl::Status Store() {
    RETURN_IF_ERROR(driver_.core().AttachPinned(call_->caller().name, request_, pinned_));
    // By the next round the job's header has gone out, and the questions follow it.
    next_round_ = driver_.Observe([this] {
      const auto self = shared_from_this();
      next_round_ = {};
      AskAgents();
    });
    return absl::OkStatus();
  }

  void AskAgents() {
    const Core& core = driver_.core();
    const v1::Job job = core.GetJob(request_.job_id()).value();
    const std::set<std::string> chosen(plan_.nodes.begin(), plan_.nodes.end());
    for (const v1::Part& part : job.parts()) {
      const std::string& name = part.node();
      if (chosen.contains(name)) {
        Ask(name, /*chosen=*/true);
      } else if (!pinned_.empty() && !IsGone(part.outcome()) &&
                 core.StatusOf(name).value_or(NodeStatus()).live) {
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
    const auto self = shared_from_this();  // Once it is answered, the call lets go of this.
    Core& core = driver_.core();
    std::vector<std::string> attached;
    std::string failures;
    for (const auto& [error, nodes] : results_) {
      if (error.empty()) attached = nodes;
      if (!error.empty()) absl::StrAppend(&failures, FormatHosts(nodes), ": ", error, "; ");
    }
    if (!attached.empty()) {
      core.NoteAttached(call_->caller().name, request_.job_id(), plan_.for_parts, attached);
    }
    if (!failures.empty()) {
      return call_->Finish(
          Refused("not attached on ", failures,
                  attached.empty() ? "" : absl::StrCat("attached on ", FormatHosts(attached), "; "),
                  "it is safe to try again"));
    }
    v1::AttachResourcesResponse response;
    *response.mutable_job() = ShowChangedJob(call_, core, request_.job_id());
    FailOn(AnswerNow(driver_, call_, ReplyIfStored(call_, response, kAttachNotStored)));
  }

  Driver& driver_;
  rpc::Call call_;
  v1::AttachResourcesRequest request_;
  AttachPlan plan_;
  std::vector<PinnedJob> pinned_;

  Subscription next_round_;
  std::vector<Subscription> questions_;
  int pending_ = 1;
  // The chosen nodes, by their errors.
  std::map<std::string, std::vector<std::string>> results_;
};

absl::Status HandleAttach(Driver& driver, const rpc::Call& call,
                          const v1::AttachResourcesRequest& request) {
  RETURN_IF_ERROR(CheckMayGive(call, request.resources()));
  if (const absl::StatusOr<v1::Job> job = driver.core().GetJob(request.job_id()); job.ok()) {
    RETURN_IF_ERROR(CheckReach(*job, call->caller().name, ReachOf(call)));
    // Hooks run as the job's account.
    const std::string& account = job->command().user();
    if (ReachOf(call) == Reach::kOwnJobs && account != call->caller().name &&
        !(account == "root" && call->caller().allow_root)) {
      return absl::PermissionDeniedError("the job does not run as " + call->caller().name);
    }
  }
  ASSIGN_OR_RETURN(AttachPlan plan, driver.core().PlanAttach(request));
  // Each node is sent the resources.
  RETURN_IF_ERROR(call->Reserve(plan.nodes.size() * plan.for_parts.SpaceUsedExcludingSelfLong()));
  const auto attaching = std::make_shared<Attaching>(driver, call, request, std::move(plan));
  call->OnEnded([attaching] {});  // Keeps it for as long as the call lasts.
  attaching->PinNext();
  return absl::OkStatus();
}

absl::Status HandleConfirm(Driver& driver, const rpc::Call& call,
                           const v1::ConfirmGoneRequest& request) {
  Core& core = driver.core();
  RETURN_IF_ERROR(core.ConfirmGone(call->caller().name, request, ReachOf(call)));
  v1::ConfirmGoneResponse response;
  ASSIGN_OR_RETURN(*response.mutable_job(), core.GetJob(request.job_id()));
  return AnswerNow(driver, call, ReplyIfStored(call, response, kAttachNotStored));
}

}  // namespace

void ServeResources(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::AttachResourcesRequest>(server, driver, HandleAttach);
  ServeWithJob<v1::ConfirmGoneRequest>(server, driver, HandleConfirm);
}

}  // namespace allstop::head

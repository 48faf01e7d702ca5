#include "common/model/host_range.h"
#include "common/os/background.h"
#include "head/api/api.h"
#include "head/kubernetes/look.h"

namespace allstop::head {
namespace {

// Longer than an agent waits for a part to start, and then for its keeper.
constexpr absl::Duration kKeeperTimeout = absl::Seconds(60);
constexpr absl::Duration kHeaderTimeout = absl::Seconds(10);

constexpr char kAttachNotStored[] = "this is in effect, but could not be stored yet";

// One request, in steps: find the Kubernetes workloads, store them, tell the agents of them, and
// give the other resources to the keepers.
class Attaching : public std::enable_shared_from_this<Attaching> {
 public:
  Attaching(Driver& driver, rpc::Call call, v1::AttachResourcesRequest request, AttachPlan plan)
      : driver_(driver),
        call_(std::move(call)),
        request_(std::move(request)),
        plan_(std::move(plan)) {}

  void PinNext() {
    if (pinned_.size() == plan_.kubernetes_jobs.size()) return CallRoll();
    const v1::KubernetesJob& target = plan_.kubernetes_jobs[pinned_.size()];
    InBackground(
        driver_.loop(),
        [cluster = driver_.clusters().at(target.cluster()), target] {
          return LookAtWorkload(*cluster, target);
        },
        [weak = weak_from_this(), target](const absl::StatusOr<WorkloadSnapshot>& seen) {
          if (const auto self = weak.lock()) self->FailOn(self->OnLooked(target, seen));
        });
  }

 private:
  struct Replies {
    std::vector<std::string> agreed;
    // "NODES: ERROR; " for each error.
    std::string failures;
  };

  void FailOn(const absl::Status& status) {
    if (!status.ok()) call_->Finish(status);
  }

  absl::Status OnLooked(const v1::KubernetesJob& target,
                        const absl::StatusOr<WorkloadSnapshot>& seen) {
    // Not UNAVAILABLE, which clients take for the head's own silence.
    if (!seen.ok()) {
      return Refused("cannot ask the cluster ", target.cluster(),
                     ", so nothing was attached: ", seen.status().message());
    }
    ASSIGN_OR_RETURN(pinned_.emplace_back(), driver_.core().Pin(request_.job_id(), target, *seen));

    PinNext();
    return absl::OkStatus();
  }

  // An agent that has not heard of a workload would call the job gone without it, once the head is
  // lost. So a workload is attached only if all those agents are there to be told.
  void CallRoll() {
    AskAll(Witnesses(), {}, [this](const Replies& replies) {
      if (replies.failures.empty()) return FailOn(Store());
      call_->Finish(Refused(replies.failures, "nothing was attached, since a cancel without the ",
                            "head would miss it; try again, or attach it to a new job"));
    });
  }

  absl::Status Store() {
    RETURN_IF_ERROR(driver_.core().AttachPinned(call_->caller().name, request_, pinned_));
    // By the next round the job's header has gone out, and the questions follow it.
    next_round_ = driver_.Observe([this] {
      const auto self = shared_from_this();
      next_round_ = {};
      AskAll(Witnesses(), {}, [this](const Replies& replies) {
        if (replies.failures.empty()) return GiveToKeepers();
        call_->Finish(Refused(replies.failures, "the head holds the workload, but a cancel ",
                              "without the head may miss it; try again"));
      });
    });
    return absl::OkStatus();
  }

  void GiveToKeepers() {
    AskAll(plan_.nodes, plan_.for_parts, [this](const Replies& replies) {
      Core& core = driver_.core();
      const std::vector<std::string>& attached = replies.agreed;
      if (!attached.empty()) {
        core.NoteAttached(call_->caller().name, request_.job_id(), plan_.for_parts, attached);
      }
      if (!replies.failures.empty()) {
        return call_->Finish(Refused(
            "not attached on ", replies.failures,
            attached.empty() ? "" : absl::StrCat("attached on ", FormatHosts(attached), "; "),
            "it is safe to try again"));
      }
      v1::AttachResourcesResponse response;
      *response.mutable_job() = ShowChangedJob(call_, core, request_.job_id());
      FailOn(AnswerNow(driver_, call_, ReplyIfStored(call_, response, kAttachNotStored)));
    });
  }

  // A node that is off is told when it comes back.
  std::vector<std::string> Witnesses() {
    if (pinned_.empty()) return {};
    const Core& core = driver_.core();
    std::vector<std::string> nodes = core.WitnessesOf(request_.job_id());
    std::erase_if(nodes, [&](const std::string& node) {
      return core.StatusOf(node).value_or(NodeStatus()).off;
    });
    return nodes;
  }

  // Without resources, an agent answers once it has stored all that it was sent before.
  void AskAll(const std::vector<std::string>& nodes, const Repeated<v1::Resource>& resources,
              const std::function<void(const Replies&)>& done) {
    if (nodes.empty()) return done({});
    wire::Question question;
    question.mutable_attach()->set_job_id(request_.job_id());
    *question.mutable_attach()->mutable_resources() = resources;
    pending_ = nodes.size();
    nodes_by_error_.clear();
    for (const std::string& node : nodes) {
      const auto answered = [this, node, done](const auto& answer) {
        const auto self = shared_from_this();  // Once it is answered, the call lets go of this.
        nodes_by_error_[MessageOf(answer.status())].push_back(node);
        if (--pending_ == 0) done(Gather());
      };
      questions_.push_back(driver_.Ask(
          node, question, resources.empty() ? kHeaderTimeout : kKeeperTimeout, answered));
    }
  }

  Replies Gather() const {
    Replies replies;
    for (const auto& [error, nodes] : nodes_by_error_) {
      if (error.empty()) replies.agreed = nodes;
      if (!error.empty()) absl::StrAppend(&replies.failures, FormatHosts(nodes), ": ", error, "; ");
    }
    return replies;
  }

  Driver& driver_;
  rpc::Call call_;
  v1::AttachResourcesRequest request_;
  AttachPlan plan_;
  std::vector<PinnedJob> pinned_;

  Subscription next_round_;
  std::vector<Subscription> questions_;
  size_t pending_ = 0;
  std::map<std::string, std::vector<std::string>> nodes_by_error_;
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
  if (absl::StatusOr<v1::Job> job = core.GetJob(request.job_id());
      !absl::IsNotFound(job.status())) {
    ASSIGN_OR_RETURN(*response.mutable_job(), std::move(job));
  }
  return AnswerNow(driver, call, ReplyIfStored(call, response, kAttachNotStored));
}

}  // namespace

void ServeResources(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::AttachResourcesRequest>(server, driver, HandleAttach);
  ServeWithJob<v1::ConfirmGoneRequest>(server, driver, HandleConfirm);
}

}  // namespace allstop::head

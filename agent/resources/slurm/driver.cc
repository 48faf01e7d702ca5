// Slurm lists a step until each of its nodes has reported the tasks gone, whatever has become of
// srun. A step that is not listed is gone under two conditions. The list has to come from whoever
// keeps the job's steps, which is the controller or a step manager on one of the job's nodes. And
// the step's nodes have to be in order, since Slurm drops a step when it gives up on a node.
#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/search_path.h"
#include "agent/resources/shared/stamps.h"
#include "agent/resources/slurm/nodes.h"
#include "agent/resources/slurm/shim.h"
#include "agent/resources/slurm/slurm.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

// The controller serves a whole cluster, and every task of a large cancel asks it at once.
constexpr absl::Duration kLookInterval = absl::Milliseconds(500);
// Each scancel of a step fetches all of the cluster's jobs.
constexpr absl::Duration kKillInterval = absl::Seconds(3);

template <typename List>
bool Has(const List& list, const std::string& word) {
  return std::find(list.begin(), list.end(), word) != list.end();
}

// Takes the job's own settings for Slurm's commands out of the environment.
void UnsetVariables(std::initializer_list<const char*> prefixes) {
  const std::string kept = absl::StrCat(" ", kSlurmVariables, " SLURM_CLUSTERS ");
  for (const auto& [name, value] : OwnEnvironment()) {
    for (const char* prefix : prefixes) {
      if (absl::StartsWith(name, prefix) && !absl::StrContains(kept, " " + name + " ")) {
        unsetenv(name.c_str());
      }
    }
  }
}

class StepDriver {
 public:
  StepDriver(const wire::HelperRequest& request, wire::HelperResponse& response)
      : request_(request),
        which_(request.tracked().resource().slurm_steps()),
        step_(PlainSlurmId(which_.id())),
        allocation_(which_.has_id() ? step_.substr(0, step_.find('.'))
                                    : PlainSlurmId(GetEnv("SLURM_JOB_ID"))),
        allocated_nodes_(which_.has_id() ? "" : GetEnv("SLURM_JOB_NODELIST")),
        slurm_({request.tracked().program().begin(), request.tracked().program().end()}),
        killing_(request.rung() == wire::HelperRequest::KILL),
        response_(response) {}

  absl::Status Drive() {
    if (request_.rung() == wire::HelperRequest::ATTACH) return Attach();
    if (!memory_.ParseFromString(response_.memory())) memory_.Clear();
    if (request_.rung() == wire::HelperRequest::WATCH) return Watch();
    if (!killing_ && request_.rung() != wire::HelperRequest::SIGNAL) return absl::OkStatus();
    if (which_.has_id()) allocated_nodes_ = memory_.allocated_nodes();
    if (Since(memory_.look_time()) < kLookInterval && memory_.look_rung() == request_.rung() &&
        memory_.look_settled() == request_.settled()) {
      // A GONE that counts has to rest on a look of its own.
      wire::HelperResponse last;
      if (last.ParseFromString(memory_.look_response()) &&
          (last.check().result() != v1::Check::GONE || !request_.settled())) {
        response_.MergeFrom(last);
        return absl::OkStatus();
      }
    }
    response_.clear_memory();
    if (const absl::Status status = Advance(); !status.ok()) {
      Found(response_, v1::Check::UNKNOWN, status.message()).IgnoreError();
      // If one of Slurm's commands is not installed, no later look can do better.
      if (absl::IsNotFound(status)) response_.mutable_check()->set_permanent(true);
    }
    memory_.set_look_time(Stamp());
    memory_.set_look_rung(request_.rung());
    memory_.set_look_settled(request_.settled());
    memory_.set_look_response(response_.SerializeAsString());
    response_.set_memory(memory_.SerializeAsString());
    return absl::OkStatus();
  }

 private:
  // A job that has lost a node no longer lists it, so its nodes are noted now.
  absl::Status Attach() {
    RETURN_IF_ERROR(Look());
    if (!jobs_.empty()) memory_.set_allocated_nodes(Printable(jobs_[0].nodes));
    response_.set_memory(memory_.SerializeAsString());
    return absl::OkStatus();
  }

  absl::Status Watch() {
    RETURN_IF_ERROR(FindJobs());
    response_.set_memory(memory_.SerializeAsString());
    return absl::OkStatus();
  }

  absl::Status Advance() {
    RETURN_IF_ERROR(Look());
    if (request_.settled() && steps_.empty() && !allocation_.empty()) {
      for (const SlurmJob& job : unproven_) RETURN_IF_ERROR(LookThroughStepManager(job));
    }
    for (const SlurmStep& step : steps_) {
      nodes_.Remember(step.nodes);
      NameAlive(step.id, absl::StrCat("step ", step.id, " is on ", step.nodes));
      if ((killing_ || request_.settled()) && memory_.dying_time() == 0) {
        memory_.set_dying_time(Stamp());
      }
    }
    Signal();
    if (allocation_.empty()) EndOwnJobs();
    if (!alive_.empty()) {
      if (!trouble_.empty()) alive_.push_back(trouble_);
      return Found(response_, v1::Check::ALIVE, absl::StrJoin(alive_, "; "));
    }
    if (request_.settled()) {
      const absl::Status status = nodes_.Check(jobs_, allocated_nodes_);
      response_.mutable_check()->set_permanent(absl::IsDataLoss(status));
      RETURN_IF_ERROR(status);
    }
    return Found(response_, v1::Check::GONE,
                 "Slurm lists no such step, and has given up on none of its nodes");
  }

  bool IsTagged(const std::string& name) const {
    return absl::StrContains(name + " ", "@" + which_.tag() + " ") ||
           absl::StrContains(name, "@" + which_.tag() + "@");
  }

  void KeepOurs(const std::vector<SlurmStep>& steps) {
    for (const SlurmStep& step : steps) {
      if (which_.has_id() ? absl::EndsWith(step_, "." + step.Number())
                          : IsTagged(step.name_onwards)) {
        steps_.push_back(step);
      }
    }
  }

  absl::Status FindJobs() {
    if (allocation_.empty()) {
      ASSIGN_OR_RETURN(jobs_, slurm_.OwnJobs());
      std::erase_if(jobs_, [&](const SlurmJob& job) { return !IsTagged(job.name); });
      nodes_.FollowOwnJobs(jobs_, /*judge=*/!request_.settled());
    } else {
      ASSIGN_OR_RETURN(jobs_, slurm_.Job(allocation_, /*components=*/which_.has_tag()));
    }
    return absl::OkStatus();
  }

  absl::Status Look() {
    RETURN_IF_ERROR(FindJobs());
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver() || job.state == "PENDING") continue;
      ASSIGN_OR_RETURN(const std::vector<SlurmStep> steps, slurm_.Steps(job));
      KeepOurs(steps);
      // Beside a step manager, the controller keeps only steps such as "batch" and "extern". So any
      // step with a number shows that the list is from whoever keeps those.
      const auto numbered = [](const SlurmStep& step) {
        return absl::ascii_isdigit(step.Number()[0]);
      };
      if (std::none_of(steps.begin(), steps.end(), numbered)) unproven_.push_back(job);
    }
    return absl::OkStatus();
  }

  absl::Status LookThroughStepManager(const SlurmJob& job) {
    ASSIGN_OR_RETURN(const bool managed, slurm_.HasStepManager(job));
    if (!managed) return absl::OkStatus();
    if (job.state != "RUNNING") {
      return Refused("the step manager of job ", job.alias, " cannot be asked while the job is ",
                     job.state);
    }
    UnsetVariables({"SLURM_", "SRUN_"});  // srun would take them for options.
    const absl::StatusOr<std::vector<SlurmStep>> steps = slurm_.WitnessedSteps(job);
    if (!steps.ok()) {
      return Annotate(steps.status(), "the step manager of job " + job.alias + " does not answer");
    }
    KeepOurs(*steps);
    return absl::OkStatus();
  }

  // Only the next look decides, so a failure is just kept for the detail. Through the controller, a
  // node that hangs holds up neither the call nor the other nodes.
  absl::Status Cancel(const std::string& option, Argv ids) {
    if (ids.empty()) return absl::OkStatus();
    ids.insert(ids.begin(), {"--ctld", option});
    absl::Status status = slurm_.Ask("scancel", ids).status();
    if (!status.ok()) trouble_ = MessageOf(status);
    return status;
  }

  void Signal() {
    if (Since(memory_.kill_time()) >= kKillInterval) memory_.clear_killed();
    auto& done = killing_ ? *memory_.mutable_killed() : *memory_.mutable_signalled();
    Argv ids;
    for (const SlurmStep& step : steps_) {
      // The components of a heterogeneous step, JOB.STEP+N, are signalled as one.
      const std::string id = step.id.substr(0, step.id.find('+', step.id.find('.')));
      if (!Has(ids, id) && !Has(done, id)) ids.push_back(id);
    }
    if (ids.empty()) return;
    if (killing_) {
      if (!Cancel("--signal=KILL", ids).ok()) return;
      memory_.set_kill_time(Stamp());
    } else {
      // Even a call that fails may have reached some, and none may get it twice.
      Cancel("--signal=" + request_.policy().signal(), ids).IgnoreError();
      Cancel("--signal=CONT", ids).IgnoreError();
    }
    done.Add(ids.begin(), ids.end());
  }

  // The allocations that srun has made for itself. It gives them back, unless it is killed.
  void EndOwnJobs() {
    Argv pending;
    Argv running;
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver()) continue;
      NameAlive(job.id, absl::StrCat("job ", job.id, " is ", job.state));
      if (job.state != "COMPLETING") (job.state == "PENDING" ? pending : running).push_back(job.id);
    }
    Cancel("--state=PENDING", pending).IgnoreError();
    // Sooner, Slurm would signal the tasks again, and time their kill itself.
    if (killing_ || (request_.settled() && steps_.empty())) {
      Cancel("--quiet", running).IgnoreError();
    }
  }

  void NameAlive(const std::string& id, const std::string& what) {
    if (response_.survivors_size() == kMostSurvivors) return;
    alive_.push_back(what);
    v1::Process& survivor = *response_.add_survivors();
    survivor.set_name(Printable(what));
    survivor.set_resource("slurm-step:" + Printable(id));
  }

  const wire::HelperRequest& request_;
  const v1::SlurmSteps& which_;
  // Empty for steps that have a tag.
  const std::string step_;
  // Empty if srun makes its own.
  const std::string allocation_;
  std::string allocated_nodes_;
  const Slurm slurm_;
  const bool killing_;
  wire::HelperResponse& response_;
  wire::StepsMemory memory_;
  SlurmNodes nodes_{slurm_, memory_};
  // What this run has found.
  std::vector<SlurmJob> jobs_;
  std::vector<SlurmStep> steps_;
  // Jobs whose list of steps would look the same if it lacked a step manager's share.
  std::vector<SlurmJob> unproven_;
  std::vector<std::string> alive_;
  std::string trouble_;
};

absl::Status DriveSlurmSteps(const wire::HelperRequest& request, wire::HelperResponse& response) {
  // These are the user's default filters, and could hide a step.
  UnsetVariables({"SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_"});
  HideShims();
  return StepDriver(request, response).Drive();
}

const KindRegistration kRegistration({.id = v1::Resource::kSlurmSteps,
                                      .drive = DriveSlurmSteps,
                                      .shim = ShimSlurm});

}  // namespace
}  // namespace allstop::resources

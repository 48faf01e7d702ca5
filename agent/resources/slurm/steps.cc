// Slurm lists a step until each of its nodes has reported the tasks gone, whatever has become of
// srun. A step that is not listed is gone under two conditions. The list has to come from whoever
// keeps the job's steps, which is the controller or a step manager on one of the job's nodes. And
// the step's nodes have to be in order, since Slurm drops a step when it gives up on a node.
#include <algorithm>

#include "absl/strings/match.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/matching.h"
#include "agent/resources/shared/stamps.h"
#include "agent/resources/slurm/command_line.h"
#include "agent/resources/slurm/driver.h"
#include "agent/resources/slurm/shim.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

// Empty if srun makes its own.
std::string AllocationOf(const v1::SlurmSteps& which) {
  return PlainSlurmId(which.has_id() ? which.id().substr(0, which.id().find('.'))
                                     : GetEnv("SLURM_JOB_ID"));
}

class StepDriver : public SlurmDriver {
 public:
  StepDriver(const wire::HelperRequest& request, wire::HelperResponse& response)
      : SlurmDriver(request, response, Slurm::Label::kName,
                    AllocationOf(request.tracked().resource().slurm_steps()).empty()),
        which_(request.tracked().resource().slurm_steps()),
        step_(PlainSlurmId(which_.id())),
        allocation_(AllocationOf(which_)),
        allocated_nodes_(GetEnv("SLURM_JOB_NODELIST")) {}

 private:
  // A job that has lost a node no longer lists it, so its nodes are noted now.
  absl::Status Attach() override {
    RETURN_IF_ERROR(Look());
    // A job that is not listed may be hidden from this user, and its steps with it.
    if (jobs_.empty() && which_.has_id()) return Refused("Slurm lists no such job");
    if (!jobs_.empty()) memory_.set_allocated_nodes(Printable(jobs_[0].nodes));
    return absl::OkStatus();
  }

  absl::Status FindJobs() override {
    if (allocation_.empty()) return FindTaggedJobs(which_.tag());
    ASSIGN_OR_RETURN(jobs_, slurm_.Job(allocation_, /*components=*/which_.has_tag()));
    return absl::OkStatus();
  }

  absl::Status Advance() override {
    RETURN_IF_ERROR(Look());
    if (request_.settled() && steps_.empty() && !allocation_.empty()) {
      for (const SlurmJob& job : unproven_) RETURN_IF_ERROR(LookThroughStepManager(job));
    }
    for (const SlurmStep& step : steps_) {
      nodes_.Remember(step.nodes);
      NameAlive("slurm-step:" + step.id, absl::StrCat("step ", step.id, " is on ", step.nodes));
      if ((killing_ || request_.settled()) && memory_.dying_time() == 0) {
        memory_.set_dying_time(Stamp());
      }
    }
    Signal(steps_);
    if (allocation_.empty()) EndOwnJobs();
    // A site's plugin or wrapper may rewrite a step's name. Such a step is not signalled, since the
    // allocation can have others.
    if (request_.settled() && steps_.empty() && !orphan_.empty()) {
      return Refused("the step ", orphan_, " may be the part's, with its tag rewritten; if so, `",
                     "scancel ", orphan_, "` ends it");
    }
    return Judge(which_.has_id() ? memory_.allocated_nodes() : allocated_nodes_,
                 "Slurm lists no such step");
  }

  absl::StatusOr<std::vector<SlurmStep>> FindOwnSteps() override {
    RETURN_IF_ERROR(Look());
    return steps_;
  }

  bool OwnsAllSteps() const override { return allocation_.empty(); }

  void KeepOurs(const std::vector<SlurmStep>& steps) {
    for (const SlurmStep& step : steps) {
      if (which_.has_id() ? absl::EndsWith(step_, "." + step.Number())
                          : HasTag(step.name_onwards, which_.tag())) {
        steps_.push_back(step);
        NoteMatch(response_);
      } else if (which_.has_tag() && !allocation_.empty() && step.IsUntaggedOrphan()) {
        orphan_ = step.id;
      }
    }
  }

  absl::Status Look() {
    RETURN_IF_ERROR(FindJobs());
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver() || job.state == "PENDING") continue;
      ASSIGN_OR_RETURN(std::vector<SlurmStep> steps, slurm_.Steps(job.id));
      // One task of each array has the array's id as its own.
      std::erase_if(steps, [&](const SlurmStep& step) { return !step.IsOf(job); });
      KeepOurs(steps);
      // Beside a step manager, the controller keeps only steps such as "batch" and "extern". So any
      // step with a number shows that the list is from whoever keeps those.
      if (std::ranges::none_of(steps, &SlurmStep::IsNumbered)) unproven_.push_back(job);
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
    UnsetSlurmVariables({"SLURM_", "SRUN_"});  // srun would take them for options.
    const absl::StatusOr<std::vector<SlurmStep>> steps = slurm_.WitnessedSteps(job);
    if (!steps.ok()) {
      return Annotate(steps.status(), "the step manager of job " + job.alias + " does not answer");
    }
    KeepOurs(*steps);
    return absl::OkStatus();
  }

  // The allocations that srun has made for itself. It gives them back, unless it is killed.
  void EndOwnJobs() {
    WithdrawPendingJobs();
    Argv running;
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver()) continue;
      NameAlive("slurm-job:" + job.id, absl::StrCat("job ", job.id, " is ", job.state));
      if (job.state != "COMPLETING" && job.state != "PENDING") running.push_back(job.id);
    }
    // Sooner, Slurm would signal the tasks again, and time their kill itself.
    if (killing_ || (request_.settled() && steps_.empty())) Cancel({"--quiet"}, running);
  }

  const v1::SlurmSteps& which_;
  // Empty for steps that have a tag.
  const std::string step_;
  const std::string allocation_;
  const std::string allocated_nodes_;
  std::vector<SlurmStep> steps_;
  // The id of an untagged step that has lost its srun.
  std::string orphan_;
  // Jobs whose list of steps would look the same if it lacked a step manager's share.
  std::vector<SlurmJob> unproven_;
};

absl::Status DriveSteps(const wire::HelperRequest& request, wire::HelperResponse& response) {
  return StepDriver(request, response).Drive();
}

// srun forks a helper that cleans up after it, and that may outlive it. That has srun's arguments.
bool StartsUntaggedStep(const std::string& /*program*/, const Argv& arguments) {
  return ReadSrunLine(arguments, {}).launches && std::ranges::none_of(arguments, IsTaggedName) &&
         std::ranges::count(arguments, absl::StrCat("--job-name=", kOwnStepName)) == 0;
}

const KindRegistration kSteps({.id = v1::Resource::kSlurmSteps,
                               .drive = DriveSteps,
                               .shim = ShimSrun,
                               .starts_work = StartsUntaggedStep,
                               .notes_matches = true});

}  // namespace
}  // namespace allstop::resources

// Slurm calls a job over only when each of its nodes has reported it gone, or has been given up on.
//
// A plain scancel would send SIGTERM, and kill after the cluster's KillWait. So the job's steps and
// its script get the signal and the kill one by one, and scancel is only the last step.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/slurm/driver.h"
#include "agent/resources/slurm/shim.h"
#include "common/part/files.h"

namespace allstop::resources {
namespace {

// One task of an array, or all components of any other job.
struct RunningJob {
  // As scancel takes it.
  std::string id;
  // The component that has the script, if there is one.
  std::string script;
  SlurmStep script_step;
  // Those that srun has made.
  std::vector<SlurmStep> steps;
};

class JobDriver : public SlurmDriver {
 public:
  JobDriver(const wire::HelperRequest& request, wire::HelperResponse& response)
      : SlurmDriver(request, response, Slurm::Label::kComment, /*made_by_srun=*/false),
        which_(request.tracked().resource().slurm_jobs()) {}

 private:
  // An id that is not listed may be hidden from this user, or be given to a later job.
  absl::Status Attach() override {
    RETURN_IF_ERROR(FindJobs());
    return jobs_.empty() ? Refused("Slurm lists no such job") : absl::OkStatus();
  }

  absl::Status FindJobs() override {
    if (which_.has_id()) return FindNamedJobs(PlainSlurmId(which_.id()));
    RETURN_IF_ERROR(FindTaggedJobs(which_.tag()));
    for (const wire::Launch& launch : request_.tracked().launches()) {
      if (launch.id() == 0 || launch.submit_time() != 0) continue;
      const std::string mark = LaunchMark(launch.id());
      const auto has_mark = [&](const SlurmJob& job) { return absl::StrContains(job.label, mark); };
      if (std::ranges::count(memory_.launches(), launch.id()) > 0) continue;
      if (std::ranges::any_of(jobs_, has_mark)) {
        memory_.add_launches(launch.id());
      } else {
        awaits_submission_ = true;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Advance() override {
    RETURN_IF_ERROR(FindJobs());
    // This comes first, or they would take the place of those that end.
    WithdrawPendingJobs();
    ASSIGN_OR_RETURN(const std::vector<RunningJob> running, FindRunning());
    killing_ ? Kill(running) : SignalOnce(running);
    bool alive = false;
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver()) continue;
      NameAlive("slurm-job:" + job.alias, absl::StrCat("job ", job.alias, " is ", job.state));
      alive = true;
    }
    if (!alive && awaits_submission_ && request_.settled()) {
      return absl::DataLossError(
          "sbatch was ended before Slurm listed a job with its comment; that job may be on its "
          "way, or the cluster may have changed the comment");
    }
    return Judge("", "Slurm lists no such job that has not ended");
  }

  bool OwnsAllSteps() const override { return true; }

  // Under salloc, srun runs among the part's own processes, where its steps are followed.
  bool IsFollowedApart(const SlurmStep& step) const {
    return absl::StrContains(step.name_onwards, "@" + TagOf(request_.runtime_directory()) + ".");
  }

  // A script that runs steps would pass a signal on to their srun.
  absl::StatusOr<std::vector<SlurmStep>> FindOwnSteps() override {
    RETURN_IF_ERROR(FindJobs());
    ASSIGN_OR_RETURN(const std::vector<RunningJob> running, FindRunning());
    std::vector<SlurmStep> steps;
    for (const RunningJob& job : running) {
      if (job.steps.empty() && !job.script.empty()) steps.push_back(job.script_step);
      for (const SlurmStep& step : job.steps) {
        if (!IsFollowedApart(step)) steps.push_back(step);
      }
    }
    return steps;
  }

  absl::StatusOr<std::vector<RunningJob>> FindRunning() const {
    std::map<std::string, std::vector<SlurmStep>> listed;
    std::map<std::string, RunningJob> running;
    for (const SlurmJob& job : jobs_) {
      if (job.IsOver() || job.state == "PENDING" || job.state == "COMPLETING") continue;
      const bool task = absl::StrContains(job.alias, '_');
      const std::string asked = task ? job.Family() : job.id;
      if (!listed.contains(asked)) {
        ASSIGN_OR_RETURN(listed[asked], slurm_.Steps(asked));
      }
      RunningJob& one = running[task ? job.alias : job.Family()];
      // The components of a job have consecutive ids, and the first one's stands for all.
      if (one.id.empty() || job.id == job.Family()) one.id = task ? job.alias : job.id;
      for (const SlurmStep& step : listed[asked]) {
        if (!step.IsOf(job)) continue;
        if (step.Number() == "batch") {
          one.script = job.alias;
          one.script_step = step;
        }
        if (step.IsNumbered() && !step.IsAllstops()) one.steps.push_back(step);
      }
    }
    std::vector<RunningJob> all;
    all.reserve(running.size());
    for (auto& [name, one] : running) all.push_back(std::move(one));
    return all;
  }

  // Slurm signals a script together with its children, and an srun among those would kill its step
  // at once. So a script gets the signal only when the steps that had it first have ended.
  void SignalOnce(const std::vector<RunningJob>& running) {
    const std::set<std::string> begun(memory_.begun().begin(), memory_.begun().end());
    const auto had_signal = [&](const SlurmStep& step) { return WasSignalled(step); };
    std::vector<SlurmStep> steps;
    std::vector<SlurmStep> script_steps;
    std::vector<SlurmStep> waiting_scripts;
    Argv scripts;
    Argv idle;
    for (const RunningJob& job : running) {
      if (job.script.empty() && job.steps.empty() && request_.settled()) idle.push_back(job.id);
      if (!job.steps.empty() && !begun.contains(job.id)) memory_.add_begun(job.id);
      const bool steps_first =
          begun.contains(job.id) ? std::ranges::any_of(job.steps, had_signal) : !job.steps.empty();
      if (!steps_first && !job.script.empty() &&
          std::ranges::count(memory_.signalled(), job.script) == 0) {
        scripts.push_back(job.script);
        script_steps.push_back(job.script_step);
        memory_.add_signalled(job.script);
        continue;
      }
      if (steps_first && !job.script.empty()) waiting_scripts.push_back(job.script_step);
      for (const SlurmStep& step : job.steps) {
        if (!IsFollowedApart(step)) steps.push_back(step);
      }
    }
    SearchOnce(waiting_scripts);  // Such a script often ends with its steps.
    Signal(steps);
    const std::set<std::string> reached = SignalOnTheirNodes(script_steps);
    for (size_t i = scripts.size(); i-- > 0;) {
      if (reached.contains(script_steps[i].id))
        scripts.erase(scripts.begin() + static_cast<int>(i));
    }
    Cancel({"--full", "--signal=" + request_.policy().signal()}, scripts);
    Cancel({"--full", "--signal=CONT", "--quiet"}, scripts);
    Cancel({"--quiet"}, idle);
  }

  void Kill(const std::vector<RunningJob>& running) {
    std::vector<SlurmStep> steps;
    std::vector<SlurmStep> with_scripts;
    Argv scripts;
    Argv ids;
    for (const RunningJob& job : running) {
      steps.insert(steps.end(), job.steps.begin(), job.steps.end());
      ids.push_back(job.id);
      if (job.script.empty()) continue;
      scripts.push_back(job.script);
      with_scripts.push_back(job.script_step);
    }
    with_scripts.insert(with_scripts.end(), steps.begin(), steps.end());
    SearchOnce(with_scripts);
    // A script that outlived its steps would start more. After STOP, the controller marks the job
    // STOPPED even if it has ended meanwhile, and shows that in place of its end.
    Cancel({"--batch", "--signal=TSTP", "--quiet"}, steps.empty() ? Argv() : scripts);
    Signal(steps);
    Cancel({"--batch", "--signal=KILL", "--quiet"}, scripts);
    Cancel({"--quiet"}, ids);
  }

  const v1::SlurmJobs& which_;
  // An sbatch has not returned by itself, and its job has never been listed.
  bool awaits_submission_ = false;
};

absl::Status DriveJobs(const wire::HelperRequest& request, wire::HelperResponse& response) {
  return JobDriver(request, response).Drive();
}

const KindRegistration kJobs({.id = v1::Resource::kSlurmJobs,
                              .drive = DriveJobs,
                              .shim = ShimSbatchOrSalloc});

}  // namespace
}  // namespace allstop::resources

// What the drivers of steps and of whole jobs have in common. One object serves one run.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/resources/shared/driver.h"
#include "agent/resources/slurm/nodes.h"
#include "agent/resources/slurm/slurm.h"
#include "allstop/internal/v1/engine_memory.pb.h"

namespace allstop::resources {

class SlurmDriver {
 public:
  virtual ~SlurmDriver() = default;

  absl::Status Drive();

 protected:
  SlurmDriver(const wire::HelperRequest& request, wire::HelperResponse& response,
              Slurm::Label label, bool made_by_srun);

  virtual absl::Status Attach() = 0;
  // Fills in `jobs_`.
  virtual absl::Status FindJobs() = 0;
  // Takes the resource to the request's rung, and judges it.
  virtual absl::Status Advance() = 0;
  // Those whose processes are the resource's, with the scripts of whole jobs.
  virtual absl::StatusOr<std::vector<SlurmStep>> FindOwnSteps() = 0;

  // Whether all the steps of `jobs_` are the resource's, whoever has started them.
  virtual bool OwnsAllSteps() const = 0;

  static bool HasTag(const std::string& label, const std::string& tag);

  // These fill in `jobs_` with jobs that end with the part.
  absl::Status FindTaggedJobs(const std::string& tag);
  absl::Status FindNamedJobs(const std::string& id);

  // Only the next look decides, so a failure is just kept for the detail.
  void Cancel(Argv options, const Argv& ids);
  // Kills them, or gives the polite signal to those that have not had it.
  void Signal(const std::vector<SlurmStep>& steps);
  // Looks for launchers there, and sends the polite signal if Allstop is to choose its receivers.
  // Returns the ids of those that have got it, and need none from Slurm.
  std::set<std::string> SignalOnTheirNodes(const std::vector<SlurmStep>& steps);
  // Only looks, for steps that may end without having had that signal.
  void SearchOnce(std::vector<SlurmStep> steps);
  bool WasSignalled(const SlurmStep& step) const;
  void WithdrawPendingJobs();

  void NameAlive(const std::string& resource, const std::string& what);
  // The resource is gone unless something was named alive, or a node or a launcher is in doubt.
  // `allocated` is as for SlurmNodes::Check.
  absl::Status Judge(const std::string& allocated, const std::string& evidence);

  const wire::HelperRequest& request_;
  const bool killing_;
  wire::HelperResponse& response_;
  const Slurm slurm_;
  wire::StepsMemory memory_;
  SlurmNodes nodes_;
  std::vector<SlurmJob> jobs_;

 private:
  absl::Status Notify();
  std::set<std::string> VisitNodes(const std::vector<SlurmStep>& steps,
                                   const v1::StopPolicy& policy);
  // Takes the launchers that the command names for seen, since no look has ruled them out.
  void Presume(const char* variable);
  bool HasUnsearchedLaunch() const;
  bool HasRun(const SlurmJob& job) const;
  // For those that Slurm has ended before any look, as at their time limit.
  void PresumeLaunchersOfCutOffJobs();
  absl::Status CheckNoTagWasLost() const;
  bool RepeatLastAnswer();
  absl::Status FollowJobs(int64_t list_time);

  std::vector<std::string> alive_;
  std::string trouble_;
  // From then on, this run starts no step that only looks.
  BootTime looks_end_at_ = kNever;
};

}  // namespace allstop::resources

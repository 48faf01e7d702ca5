// What Slurm's own commands say about jobs, steps and nodes. Steps are always asked for by job,
// since only then does the controller refer to a step manager, or spare itself listing them all.
#pragma once

#include <string>
#include <vector>

#include "agent/resources/shared/cli.h"

namespace allstop::resources {

// With these, Slurm's commands find their controller.
inline constexpr char kSlurmVariables[] =
    "SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SLURM_SACK_SOCKET";

// One of Slurm's commands, from beside `srun` if it is there, and with the same options.
Cli SlurmCli(Argv srun, const std::string& command, BootTime deadline = Cli::Deadline());

// The id of a job or step as Slurm prints it, which is without leading zeros.
std::string PlainSlurmId(absl::string_view id);

// As a host range, whatever default filters the user has set. Empty if that cannot be found out.
std::string NodesOfSlurmJob(const Argv& srun, const std::string& id);

struct SlurmJob {
  // No other job has it. One task of each array has the array's id as its own.
  std::string id;
  // As squeue shows it, such as "36_3" for an array's task and "12+1" for a component.
  std::string alias;
  std::string state;
  std::string reason;
  std::string nodes;
  std::string name;

  bool IsOver() const;
};

struct SlurmStep {
  // As Slurm shows it, such as "36_3.0", "12.0+1" or "12.extern".
  std::string id;
  std::string nodes;
  // Its name, and whatever else scontrol prints after that.
  std::string name_onwards;

  // Such as "0" or "extern", without a heterogeneous step's component.
  std::string Number() const;
};

struct SlurmNode {
  std::string name;
  std::string state;
  // Why it is out of service.
  std::string reason;
};

class Slurm {
 public:
  explicit Slurm(Argv srun) : srun_(std::move(srun)) {}

  absl::StatusOr<std::string> Ask(const std::string& command, const Argv& arguments) const;

  // The job with this id or alias, and with `components` the rest of a heterogeneous job. Empty if
  // the controller has purged it.
  absl::StatusOr<std::vector<SlurmJob>> Job(const std::string& id, bool components) const;

  // Those that this account's srun can have made.
  absl::StatusOr<std::vector<SlurmJob>> OwnJobs() const;

  // If the job has a step manager that cannot be reached, its steps are left out without a word.
  absl::StatusOr<std::vector<SlurmStep>> Steps(const SlurmJob& job) const;

  absl::StatusOr<bool> HasStepManager(const SlurmJob& job) const;

  // Lists the steps from within a step of its own, which the answer has to include.
  absl::StatusOr<std::vector<SlurmStep>> WitnessedSteps(const SlurmJob& job) const;

  // These take host ranges. The first is PERMISSION_DENIED if the cluster keeps its nodes private.
  absl::StatusOr<std::vector<SlurmNode>> Nodes(const std::string& ranges) const;
  absl::StatusOr<std::vector<std::string>> HostNames(const std::string& ranges) const;

  // How long a node waits for killed tasks to exit, before it reports their step ended regardless.
  absl::StatusOr<absl::Duration> UnkillableStepTimeout() const;

 private:
  absl::StatusOr<std::vector<SlurmJob>> Jobs(Argv filters) const;
  absl::StatusOr<std::vector<Argv>> Table(const std::string& command, Argv arguments,
                                          size_t columns) const;

  const Argv srun_;
  const BootTime deadline_ = Cli::Deadline();
};

}  // namespace allstop::resources

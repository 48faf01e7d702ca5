// What Slurm's own commands say about jobs, steps and nodes. Steps are always asked for by job,
// since only then does the controller refer to a step manager, or spare itself listing them all.
#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <vector>

#include "agent/resources/shared/cli.h"

namespace allstop::resources {

// With these, Slurm's commands find their controller.
inline constexpr char kSlurmVariables[] =
    "SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SLURM_SACK_SOCKET";

// The name of the short steps that Allstop runs itself.
inline constexpr char kOwnStepName[] = "allstop-check";

// One of Slurm's commands, from beside `srun` if it is there, and with the same options.
Cli SlurmCli(Argv srun, const std::string& command, BootTime deadline = Cli::Deadline());

// The id of a job or step as Slurm prints it, which is without leading zeros.
std::string PlainSlurmId(absl::string_view id);

// Whether a name or a comment ends with a tag, and so with a dot and a fingerprint.
bool EndsWithTag(const std::string& label);

// Takes the job's own settings for Slurm's commands out of the environment.
void UnsetSlurmVariables(std::initializer_list<const char*> prefixes);

// As a host range, whatever default filters the user has set. Empty if the job has none.
absl::StatusOr<std::string> NodesOfSlurmJob(const Argv& srun, const std::string& id);

struct SlurmJob {
  // No other job has it. One task of each array has the array's id as its own.
  std::string id;
  // As squeue shows it, such as "36_3" for an array's task and "12+1" for a component.
  std::string alias;
  std::string state;
  std::string reason;
  std::string nodes;
  // Its name or its comment, whichever the shim has put tags into.
  std::string label;

  bool IsOver() const;
  // The id that it shares with the rest of its array or heterogeneous job.
  std::string Family() const { return alias.substr(0, alias.find_first_of("_+")); }
};

struct SlurmStep {
  // As Slurm shows it, such as "36_3.0", "12.0+1" or "12.extern".
  std::string id;
  std::string nodes;
  // Its name, and whatever else scontrol prints after that.
  std::string name_onwards;

  // Such as "0" or "extern", without a heterogeneous step's component.
  std::string Number() const;
  // Whether srun has made it, and not Slurm itself.
  bool IsNumbered() const;
  bool IsOf(const SlurmJob& job) const;
  bool IsAllstops() const;
  // Whether it has no tag, and its srun has run on this machine and is dead.
  bool IsUntaggedOrphan() const;
};

struct SlurmNode {
  std::string name;
  std::string state;
  // Why it is out of service.
  std::string reason;
  // It is down or does not respond, whatever word `state` has.
  bool lost = false;
};

class Slurm {
 public:
  // The field of squeue that a job's `label` is read from.
  enum class Label : char { kName = 'j', kComment = 'k' };

  explicit Slurm(Argv srun, Label label = Label::kName) : srun_(std::move(srun)), label_(label) {}

  absl::StatusOr<std::string> Ask(const std::string& command, const Argv& arguments) const;

  // The job with this id or alias, and with `components` the rest of a heterogeneous job. Empty if
  // the controller has purged it.
  absl::StatusOr<std::vector<SlurmJob>> Job(const std::string& id, bool components) const;

  // What scancel takes the id for: all of an array or a heterogeneous job, if it is theirs.
  absl::StatusOr<std::vector<SlurmJob>> Named(const std::string& id) const;

  // How often those have been requeued, in all.
  absl::StatusOr<int64_t> Restarts(const std::string& id) const;

  // Those that this account can have submitted.
  absl::StatusOr<std::vector<SlurmJob>> OwnJobs() const;

  // The ids of those that srun or salloc has made from one of the `sessions` since `time`, that
  // have not ended, and that have no tag in their name or comment.
  absl::StatusOr<Argv> UntaggedAllocations(const std::set<std::string>& sessions,
                                           absl::Time time) const;

  // For the id of an array, those of all its tasks. If a job has a step manager that cannot be
  // reached, its steps are left out without a word.
  absl::StatusOr<std::vector<SlurmStep>> Steps(const std::string& job_id) const;

  absl::StatusOr<bool> HasStepManager(const SlurmJob& job) const;

  // The start of a command line that runs a task on each of so many nodes, beside the job's steps.
  Argv OwnStep(const SlurmJob& job, size_t nodes) const;

  // Lists the steps from within a step of its own, which the answer has to include.
  absl::StatusOr<std::vector<SlurmStep>> WitnessedSteps(const SlurmJob& job) const;

  // These take host ranges. The first is PERMISSION_DENIED if the cluster keeps its nodes private.
  absl::StatusOr<std::vector<SlurmNode>> Nodes(const std::string& ranges) const;
  absl::StatusOr<std::vector<std::string>> HostNames(const std::string& ranges) const;

  // Those of the whole cluster that are out of service, unless they were so before `time`.
  absl::StatusOr<std::vector<SlurmNode>> NodesOutSince(absl::Time time) const;

  // Asks whether a job like this one could be given the same nodes again, which Slurm tells even
  // where it keeps its nodes private. DATA_LOSS if it says no.
  absl::Status CheckInService(const SlurmJob& job) const;

  // One that is in seconds, such as "MinJobAge".
  absl::StatusOr<absl::Duration> Setting(const std::string& name) const;

 private:
  absl::Status NoteLost(std::vector<SlurmNode>& nodes) const;
  absl::StatusOr<std::vector<SlurmJob>> Jobs(Argv filters) const;
  absl::StatusOr<std::vector<Argv>> Table(const std::string& command, Argv arguments,
                                          size_t columns) const;

  const Argv srun_;
  const Label label_;
  const BootTime deadline_ = Cli::Deadline();
};

}  // namespace allstop::resources

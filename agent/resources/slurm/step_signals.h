// Slurm can signal only all of a step's processes at once, and does not say what they are. To
// choose among them, and to see the launchers there, allstop-helper runs on the step's nodes, in a
// short step of its own:
//
//   allstop-helper signal-steps POLICY JOB_ID STEP...
//
// Each task prints which of the steps and which launchers it has found, and waits for a line. That
// is sent only if every node has answered, so that Slurm's own signal can take its place otherwise.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "agent/resources/slurm/slurm.h"
#include "allstop/v1/job.pb.h"

namespace allstop::resources {

inline constexpr char kSignalStepsMode[] = "signal-steps";

struct StepSignals {
  // The ids of the steps that need no other signal.
  std::set<std::string> reached;
  // How many processes have got it so far.
  int count = 0;
  // The names of the launchers that were at work in the steps, and whether every node has answered.
  std::set<std::string> launchers;
  bool searched = false;
};

// Starts the short step for steps of one job, and returns what waits for it. So those of several
// jobs can be under way at once. A policy without a signal only looks. Without a grace, the signal
// is a notice. With one, srun stays behind until the last wave has been sent.
std::function<StepSignals()> SignalOnNodes(const Slurm& slurm, const SlurmJob& job,
                                           const std::vector<SlurmStep>& steps,
                                           const v1::StopPolicy& policy);

// The task. Returns its exit code.
int SignalStepsHere(const Argv& arguments);

}  // namespace allstop::resources

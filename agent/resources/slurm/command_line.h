// What the shim makes of the arguments of srun and sbatch. Nothing here does I/O.
#pragma once

#include <string>

#include "agent/resources/shared/options.h"

namespace allstop::resources {

// The arguments of srun.
struct SrunLine {
  // False if it only prints something.
  bool launches = true;
  // The allocation to run in. Empty if srun makes its own.
  std::string job_id;
  std::string clusters;
  // The option with which the step cannot be followed.
  std::string unfollowed;
};

SrunLine ReadSrunLine(const Argv& arguments, const Environment& environment,
                      const IsSwitch& is_switch = nullptr);

struct NamedSteps {
  Argv arguments;
  // The SLURM_JOB_NAME that the tasks would have had. Empty unless it is the same for all.
  std::string job_name;
};

// Adds `suffix` to the name that each component of the step would have had, but not to what %x
// stands for in the names of its files.
NamedSteps NameSteps(const Argv& arguments, const Environment& environment,
                     absl::string_view suffix, const IsSwitch& is_switch = nullptr);

// What the receipt has to say. Empty if nothing is submitted.
std::string SbatchWarning(const Argv& arguments);

}  // namespace allstop::resources

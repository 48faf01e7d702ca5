// What the shim makes of the arguments of srun, sbatch and salloc. Nothing here does I/O.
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

// The arguments of sbatch or salloc.
struct JobLine {
  // False if it only prints something.
  bool submits = true;
  // The program stays for as long as the job does.
  bool waits = false;
  std::string clusters;
  std::string comment;
  // Where a comment that overrides the user's has to go among the arguments.
  size_t comment_place = 0;
  // The file that sbatch takes its script from, which may be /dev/stdin. Empty if there is none.
  std::string script;
  // sbatch looks for that file here first. Empty means the working directory.
  std::string directory;
};

// `script` is what that file holds, if it has been read.
JobLine ReadJobLine(absl::string_view program, const Argv& arguments,
                    const Environment& environment, absl::string_view script = "",
                    const IsSwitch& is_switch = nullptr);

// Ids are unique only within a cluster, so a job that may go to any of several cannot be followed.
bool AreSeveral(absl::string_view clusters);

}  // namespace allstop::resources

// What the shims make of their programs' arguments. Nothing here does I/O.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/os/subprocess.h"

namespace allstop::shims {

// The arguments of docker or podman.
struct EngineLine {
  enum class Action {
    kNothing,
    kCreate,
    kStart,
    kExec,
  };

  Action action = Action::kNothing;
  // Those of the global options that choose the engine, as --NAME or --NAME=VALUE, with paths made
  // absolute.
  Argv options;
  // For kCreate: the index at which options can be inserted.
  size_t after_verb = 0;
  // For kStart and kExec.
  std::vector<std::string> containers;
  // The client stays, and would pass a signal on to the container.
  bool proxies_signals = false;
  // The words of a command that starts what cannot be followed, such as "compose".
  std::string unfollowed;
};

EngineLine ReadEngineLine(bool podman, const Argv& arguments, const std::string& directory);

// The value of the last of `options` with this name: "true" if it has none, and empty if it is
// absent.
std::string OptionValue(const Argv& options, absl::string_view name);

// Where the engine is or may be, as far as options and variables say. Empty for this machine.
std::string RemoteHost(bool podman, const Argv& options, const Environment& environment);

// The same for one address.
std::string RemoteHost(absl::string_view address);

// The arguments of srun.
struct SrunLine {
  // It only prints something.
  bool launches = true;
  // The allocation to run in. Empty if srun makes its own.
  std::string job_id;
  std::string clusters;
  // The option with which the step cannot be followed.
  std::string unfollowed;
};

// Whether a long option of srun that is not known here takes no word after it. Releases and plugins
// add such options, and one that was thought to take a word would hide where the command begins.
using IsSwitch = std::function<bool(const std::string& name)>;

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

// For kubectl, sbatch and ssh: what the receipt has to say. Empty if nothing is started.
std::string WarningFor(absl::string_view program, const Argv& arguments);

}  // namespace allstop::shims

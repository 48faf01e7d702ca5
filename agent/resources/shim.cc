#include "agent/resources/shim.h"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/command_lines.h"
#include "agent/resources/container_engine.h"
#include "agent/resources/container_owners.h"
#include "agent/resources/search_path.h"
#include "agent/resources/slurm.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::shims {
namespace {

using resources::kPartLabelPrefix;

// What a CLI needs to find its server again. With all of the environment, no two calls would be
// equal. ALLSTOP_HOOK makes what a hook starts a holding of its own.
constexpr char kCommonVariables[] = "ALLSTOP_HOOK HOME LD_LIBRARY_PATH LOGNAME PATH USER";
constexpr char kEngineVariables[] =
    "ALL_PROXY CONTAINERS_CONF CONTAINERS_CONF_OVERRIDE CONTAINERS_STORAGE_CONF "
    "CONTAINER_CONNECTION "
    "CONTAINER_HOST CONTAINER_SSHKEY DBUS_SESSION_BUS_ADDRESS DOCKER_API_VERSION DOCKER_CERT_PATH "
    "DOCKER_CONFIG DOCKER_CONTEXT DOCKER_CUSTOM_HEADERS DOCKER_HOST DOCKER_TLS DOCKER_TLS_VERIFY "
    "HTTPS_PROXY HTTP_PROXY NO_PROXY PODMAN_CONNECTIONS_CONF SSH_AUTH_SOCK STORAGE_DRIVER "
    "STORAGE_OPTS XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR http_proxy https_proxy no_proxy";

std::string NameOf(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Tools such as tox pass on the PATH and little else.
std::vector<std::string> Doors() {
  std::vector<std::string> doors = OwnDoors();
  return doors.empty() ? RuntimeDirectoriesOnPath() : doors;
}

bool IsScript(const std::string& path) {
  const Fd file = Open(path, O_RDONLY).value_or(Fd());
  std::string start(2, '\0');
  return read(file.get(), start.data(), start.size()) == 2 && start == "#!";
}

Environment Pick(const char* names) {
  Environment picked;
  const std::string all = absl::StrCat(kCommonVariables, " ", names);
  for (const absl::string_view word : absl::StrSplit(all, ' ')) {
    const std::string name(word);
    std::string value = name == "PATH" ? PathWithoutNotes() : GetEnv(name.c_str());
    if (value.empty()) continue;
    if (absl::EndsWith(name, "_CONF") || name == "DOCKER_CONFIG" || name == "DOCKER_CERT_PATH") {
      value = AbsolutePath(value);
    }
    picked[name] = value;
  }
  return picked;
}

wire::TrackedResource MakeHolding(const Argv& program, const Environment& environment) {
  wire::TrackedResource holding;
  holding.mutable_program()->Add(program.begin(), program.end());
  *holding.mutable_exec_context() = MakeExecContext(environment, "/");
  return holding;
}

// Holdings that differ may still lead to one server. Each marks what it makes with this, so that
// nothing belongs to two of them and is signalled twice.
std::string Fingerprint(const wire::TrackedResource& holding) {
  const size_t hash = std::hash<std::string>()(holding.SerializeAsString());
  return absl::StrCat(absl::Hex(hash & 0xffffff, absl::kZeroPad6));
}

class Shim {
 public:
  Shim(std::string name, const NextProgram& next, Argv arguments)
      : name_(std::move(name)),
        real_(next.path),
        again_(next.again),
        arguments_(std::move(arguments)) {
    for (const std::string& door : Doors()) attachments_.emplace_back(door, wire::Attachment());
  }

  // Returns the arguments for the real program, once it may run.
  absl::StatusOr<Argv> Prepare() {
    if (attachments_.empty()) return arguments_;
    // A keeper takes a process with one of these names that it does not know for a bypassed shim.
    prctl(PR_SET_NAME, "allstop-shim");
    absl::Status closed;
    for (const auto& [door, nothing] : attachments_) closed.Update(Attach(door, nothing));

    if (name_ == "docker" || name_ == "podman") {
      RETURN_IF_ERROR(PrepareEngine());
    } else if (name_ == "srun") {
      PrepareSrun();
    } else {
      Warn(WarningFor(name_, arguments_));
    }
    for (auto& [door, attachment] : attachments_) {
      attachment.set_spare_caller(spare_);
      if (attachment.ByteSizeLong() == 0) continue;
      RETURN_IF_ERROR(closed);
      RETURN_IF_ERROR(Attach(door, attachment));
    }
    // Another job leaves a claimed container alone, so the keepers have to know of it first.
    for (const auto& [door, attachment] : attachments_) {
      if (!publication_.claims().empty()) Attach(door, publication_).IgnoreError();
    }
    // Their tasks inherit the environment, where no door is or after it has closed.
    if (name_ == "srun" || name_ == "sbatch") HideShims();
    return arguments_;
  }

  // NAME=VALUE, for after all of the environment. Empty if there is none.
  const std::string& last_variable() const { return last_variable_; }

 private:
  void Warn(const std::string& warning) {
    if (warning.empty()) return;
    for (auto& [door, attachment] : attachments_) attachment.add_warnings(warning);
  }

  void WarnUnfollowed(const std::string& words) {
    if (words.empty()) return;
    Warn(absl::StrCat("the job ran ", name_, " ", words, "; what it started is not followed"));
  }

  absl::Status PrepareEngine() {
    const EngineLine line = ReadEngineLine(name_ == "podman", arguments_, AbsolutePath("."));
    spare_ = line.proxies_signals;
    WarnUnfollowed(line.unfollowed);
    if (line.action == EngineLine::Action::kNothing || again_) return absl::OkStatus();
    // A wrapper would lead to another shim, which would attach the same containers again.
    if (IsScript(real_)) TakeShimsOffPath();
    Argv program = line.options;
    program.insert(program.begin(), real_);
    if (line.action == EngineLine::Action::kCreate) return Label(program, line);
    for (const std::string& container : line.containers) {
      RETURN_IF_ERROR(Follow(program, line, container));
    }
    return absl::OkStatus();
  }

  wire::TrackedResource EngineHolding(const Argv& program) const {
    const bool podman = name_ == "podman";
    Environment environment = Pick(kEngineVariables);
    const resources::EngineAddress address = resources::LocateEngine(podman, program);
    for (const auto& [name, value] : address.pins) environment[name] = value;
    wire::TrackedResource holding = MakeHolding(program, environment);
    v1::Containers& containers = *holding.mutable_resource()->mutable_containers();
    containers.set_engine(podman ? v1::Containers::PODMAN : v1::Containers::DOCKER);
    containers.set_remote_host(address.remote_host);
    return holding;
  }

  absl::Status Label(const Argv& program, const EngineLine& line) {
    const std::string first = kPartLabelPrefix + TagOf(attachments_[0].first) + "=";
    const auto is_label = [&](const auto& word) {
      return absl::StartsWith(word, "--label=" + first);
    };
    if (std::any_of(arguments_.begin(), arguments_.end(), is_label)) return absl::OkStatus();

    wire::TrackedResource holding = EngineHolding(program);
    const std::string fingerprint = Fingerprint(holding);
    // An engine that turns the user away could never be checked, and the part would never end.
    const absl::Status probe =
        resources::Cli(program).Ask({"ps", "--quiet", "--filter=label=" + first}).status();
    if (!absl::IsDeadlineExceeded(probe)) RETURN_IF_ERROR(probe);

    Argv added;
    Argv keepers;
    for (auto& [door, attachment] : attachments_) {
      keepers.push_back(resources::KeeperAt(door));
      holding.set_memory(resources::MemoryOfKeeper(keepers.back()));
      const std::string label = absl::StrCat(kPartLabelPrefix, TagOf(door), "=", fingerprint);
      holding.mutable_resource()->mutable_containers()->set_label(label);
      *attachment.add_tracked() = holding;
      added.push_back("--label=" + label);
    }
    added.push_back(
        absl::StrCat("--label=", resources::kKeepersLabel, "=", absl::StrJoin(keepers, "+")));
    if (const std::string job = GetEnv("ALLSTOP_JOB_ID"); !job.empty()) {
      added.push_back(absl::StrCat("--label=", resources::kJobLabel, "=", job));
      added.push_back("--env=ALLSTOP_JOB_ID=" + job);
    }
    arguments_.insert(arguments_.begin() + static_cast<int>(line.after_verb), added.begin(),
                      added.end());
    return absl::OkStatus();
  }

  // For a container that exists, and so cannot be labelled.
  absl::Status Follow(const Argv& program, const EngineLine& line, const std::string& container) {
    const auto found = resources::Inspect(resources::Cli(program), {container});
    const bool starts = line.action == EngineLine::Action::kStart;
    if (starts) RETURN_IF_ERROR(found.status());
    const resources::Container named = found.ok() ? found->front() : resources::Container();
    wire::ContainerClaim claim;
    for (auto& [door, attachment] : attachments_) {
      const bool labelled = named.HasLabel(kPartLabelPrefix + TagOf(door));
      if (!starts && !labelled) {
        attachment.add_warnings(absl::StrCat(
            "the job ran ", name_,
            " exec in a container that it did not create; that lasts as long as the container"));
      }
      if (!starts || named.Running()) continue;
      const std::string keeper = resources::KeeperAt(door);
      claim.add_keepers(keeper);
      if (labelled) continue;
      wire::TrackedResource& holding = *attachment.add_tracked() = EngineHolding(program);
      holding.mutable_resource()->mutable_containers()->set_name(named.id);
      holding.set_memory(resources::MemoryOfKeeper(keeper, &named));
    }
    if (claim.keepers().empty()) return absl::OkStatus();
    claim.set_id(named.id);
    *publication_.add_claims() = std::move(claim);
    return absl::OkStatus();
  }

  void PrepareSrun() {
    // On SIGTERM srun kills its step, which would get no grace.
    spare_ = again_;
    if (again_) return;
    // srun runs nothing without a command, and prints its version unless that option is swallowed.
    std::map<std::string, bool> answers;
    const IsSwitch is_switch = [&](const std::string& option) {
      if (!answers.contains(option)) {
        const auto said = resources::Cli({real_}).Ask({"--" + option, "--version"});
        answers[option] = absl::StartsWith(said.value_or(""), "slurm");
      }
      return answers[option];
    };
    const SrunLine line = ReadSrunLine(arguments_, OwnEnvironment(), is_switch);
    if (!line.launches) return;
    WarnUnfollowed(line.unfollowed);
    if (!line.unfollowed.empty()) return;
    Argv program = {real_};
    // Without these or a config, the check could never run. This asks the controller nothing.
    for (const std::string command : {"squeue", "scontrol"}) {
      const absl::Status probe = resources::SlurmCli(program, command).Ask({"--version"}).status();
      if (!probe.ok() && !absl::IsDeadlineExceeded(probe)) {
        return WarnUnfollowed("where " + command + " fails");
      }
    }

    if (!line.clusters.empty()) program.push_back("--clusters=" + line.clusters);
    Environment environment = Pick(kSlurmVariables);
    if (!line.job_id.empty()) environment["SLURM_JOB_ID"] = line.job_id;
    // A job that has lost a node no longer lists it, so its nodes are noted now.
    if (line.job_id == GetEnv("SLURM_JOB_ID")) {
      environment.merge(Pick("SLURM_JOB_NODELIST"));
    } else if (!line.job_id.empty()) {
      environment["SLURM_JOB_NODELIST"] = resources::NodesOfSlurmJob(program, line.job_id);
    }
    wire::TrackedResource holding = MakeHolding(program, environment);
    const std::string fingerprint = Fingerprint(holding);
    holding.set_watched(line.job_id.empty());
    std::string suffix;
    for (auto& [door, attachment] : attachments_) {
      const std::string tag = TagOf(door) + "." + fingerprint;
      holding.mutable_resource()->mutable_slurm_steps()->set_tag(tag);
      *attachment.add_tracked() = holding;
      suffix += "@" + tag;
    }
    spare_ = true;
    NamedSteps named = NameSteps(arguments_, OwnEnvironment(), suffix, is_switch);
    arguments_ = std::move(named.arguments);
    if (named.job_name.empty()) return;
    // srun sets SLURM_JOB_NAME to the tagged name with setenv, which replaces the first of two such
    // variables. It then copies all of its environment for the tasks, where the last one counts.
    setenv("SLURM_JOB_NAME", named.job_name.c_str(), /*replace=*/0);
    last_variable_ = "SLURM_JOB_NAME=" + named.job_name;
  }

  const std::string name_;
  const std::string real_;
  // This very call has been through a shim, and the program after that has handed it back.
  const bool again_;
  Argv arguments_;
  std::string last_variable_;
  wire::Attachment publication_;
  // By door.
  std::vector<std::pair<std::string, wire::Attachment>> attachments_;
  bool spare_ = false;
};

int Fail(int code, const std::string& message) {
  (void)std::fprintf(stderr, "allstop: %s\n", message.c_str());
  return code;
}

}  // namespace

bool IsShim(const std::string& argv0) {
  return std::find(kShimmedPrograms.begin(), kShimmedPrograms.end(), NameOf(argv0)) !=
         kShimmedPrograms.end();
}

int RunShim(Argv argv) {
  const std::string name = NameOf(argv[0]);
  const NextProgram next = FindNextProgram(name, {argv.begin() + 1, argv.end()});
  const std::string& real = next.path;
  if (real.empty()) return Fail(127, absl::StrCat("cannot find the real ", name, " on the PATH"));

  // While SIGCHLD is ignored, no child can be waited for.
  const auto on_child = signal(SIGCHLD, SIG_DFL);
  Shim shim(name, next, {argv.begin() + 1, argv.end()});
  absl::StatusOr<Argv> arguments = shim.Prepare();
  (void)signal(SIGCHLD, on_child);
  if (!arguments.ok()) {
    return Fail(kOwnFailure, absl::StrCat(name, " was not run, since what it starts could not be ",
                                          "stopped with the job: ", arguments.status().message()));
  }

  if (argv[0] != name) argv[0] = real;
  std::vector<char*> pointers = {argv[0].data()};
  for (std::string& argument : *arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  NoteCall(real, *arguments);
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  std::string last = shim.last_variable();
  if (!last.empty()) variables.push_back(last.data());
  variables.push_back(nullptr);
  // Like a shell, this runs a script without #! too.
  execvpe(real.c_str(), pointers.data(), variables.data());
  return Fail(126, MessageOf(ErrnoError("cannot run " + real)));
}

void HideShims() {
  TakeShimsOffPath();
  unsetenv(kRuntimeDirectoriesVariable);
}

}  // namespace allstop::shims

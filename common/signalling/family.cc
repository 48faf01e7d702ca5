#include "common/signalling/family.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/find.h"
#include "common/base/path.h"

namespace allstop {
namespace {

constexpr std::pair<SignalRole, const char*> kKnownPrograms[] = {
    {SignalRole::kInnerJob, "allstop allstop-helper allstop-keeper allstop-reaper signal-witness"},
    {SignalRole::kLauncher,
     "accelerate accelerate-launch accelerate.commands.launch deepspeed deepspeed.launcher.launch "
     "deepspeed.launcher.runner horovodrun hydra_pmi_proxy make mpiexec mpiexec.hydra "
     "mpiexec.openmpi mpirun mpirun.openmpi orted orterun prte prted prterun pt_elastic "
     "torch.distributed.launch "
     "torch.distributed.run torchrun"},
    {SignalRole::kWrapper,
     "allstop-shim appinit bwrap catatonit conda docker-init dumb-init mamba micromamba nsys pdsh "
     "pixi podman-init poetry runuser salloc screen script sshpass starter starter-suid strace su "
     "sudo time timeout tini tmux uv uvx"},
    {SignalRole::kHelper, "autossh pt_data_worker ssh ssh-agent"},
    {SignalRole::kShell, "ash bash csh dash fish ksh mksh parallel sh tcsh xargs zsh"},
};

// The kernel's name for a script may be the script's or its interpreter's.
std::vector<std::string> NamesOf(const SeenProcess& process) {
  std::vector<std::string> names = {process.stat.name};
  const std::vector<std::string>& words = process.command;
  if (words.empty()) return names;
  names.emplace_back(absl::StripPrefix(BaseName(words[0]), "-"));
  if (!names.back().starts_with("python") && names.back() != "perl") return names;
  // With -m, that word is the module.
  const auto script = std::find_if(words.begin() + 1, words.end(),
                                   [](const std::string& word) { return !word.starts_with('-'); });
  if (script != words.end()) names.push_back(BaseName(*script));
  return names;
}

const std::map<std::string, SignalRole>& RolesByName() {
  static const auto* const roles = [] {
    auto* all = new std::map<std::string, SignalRole>();
    for (const auto& [role, names] : kKnownPrograms) {
      for (const absl::string_view name : absl::StrSplit(names, ' ')) all->emplace(name, role);
    }
    return all;
  }();
  return *roles;
}

// PyTorch gives its workers handlers for these three, and for SIGTERM. A rank may have them too,
// from faulthandler, Open MPI or UCX, which also take SIGABRT or SIGILL. Its workers inherit those,
// and are then known by their parent, to which PyTorch gives a handler for SIGCHLD.
bool IsLoaderWorker(const SeenProcess& process, const SeenProcess* parent) {
  const SignalMask faults = MaskOf(SIGBUS) | MaskOf(SIGFPE) | MaskOf(SIGSEGV);
  if ((process.stat.caught & faults) != faults) return false;
  if ((process.stat.caught & (MaskOf(SIGILL) | MaskOf(SIGABRT))) == 0) return true;
  return process.stat.forked_without_exec && parent != nullptr && !WaitsForChild(*parent) &&
         (parent->stat.caught & MaskOf(SIGCHLD)) != 0;
}

}  // namespace

bool HandlesSignal(const ProcessStat& stat, int signal) {
  return ((stat.caught | stat.blocked) & ~stat.ignored & MaskOf(signal)) != 0;
}

bool WaitsForChild(const SeenProcess& process) {
  return process.wait_channel == "do_wait" || absl::StrContains(process.wait_channel, "sigsuspend");
}

bool RunsSameProgram(const SeenProcess& one, const SeenProcess& other) {
  return NamesOf(one).back() == NamesOf(other).back();
}

Family::Family(const std::vector<SeenProcess>& processes, int signal) : signal_(signal) {
  for (const SeenProcess& process : processes) by_pid_[process.pid] = &process;
  for (const auto& [pid, process] : by_pid_) {
    const SeenProcess* parent = ParentOf(*process);
    (parent == nullptr ? roots_ : children_[parent->pid]).push_back(process);
  }
  all_ = roots_;
  for (const SeenProcess* root : roots_) {
    for (const SeenProcess* below : DescendantsOf(*root)) all_.push_back(below);
  }
}

const SeenProcess* Family::Find(const ProcessId& id) const {
  const auto found = by_pid_.find(id.pid);
  return found != by_pid_.end() && found->second->id() == id ? found->second : nullptr;
}

// A parent that is younger than its child has only taken over the pid of the real one.
const SeenProcess* Family::ParentOf(const SeenProcess& process) const {
  const auto found = by_pid_.find(process.stat.parent);
  const bool known = found != by_pid_.end() && found->second != &process &&
                     found->second->stat.start_ticks <= process.stat.start_ticks;
  return known ? found->second : nullptr;
}

const Family::Processes& Family::ChildrenOf(const SeenProcess& process) const {
  static const Processes none;
  const Processes* children = allstop::Find(children_, process.pid);
  return children == nullptr ? none : *children;
}

Family::Processes Family::DescendantsOf(const SeenProcess& process) const {
  Processes found = ChildrenOf(process);
  for (size_t next = 0; next < found.size() && found.size() < by_pid_.size(); ++next) {
    const Processes& children = ChildrenOf(*found[next]);
    found.insert(found.end(), children.begin(), children.end());
  }
  return found;
}

Family::Processes Family::AncestorsOf(const SeenProcess& process) const {
  Processes found;
  for (const SeenProcess* above = ParentOf(process);
       above != nullptr && found.size() < by_pid_.size(); above = ParentOf(*above)) {
    found.push_back(above);
  }
  std::ranges::reverse(found);
  return found;
}

SignalRole Family::RoleOf(const SeenProcess& process) const {
  if (process.serves_files) return SignalRole::kHelper;
  for (const std::string& name : NamesOf(process)) {
    if (const SignalRole* role = allstop::Find(RolesByName(), name)) return *role;
  }
  // Without its command line, a script may have any name.
  const bool python = process.command.empty() || absl::StrContains(process.command[0], "python");
  return python && IsLoaderWorker(process, ParentOf(process)) ? SignalRole::kHelper
                                                              : SignalRole::kProgram;
}

// A shell blocks all signals while it starts a command, and never waits for one in that way.
bool Family::Handles(const SeenProcess& process) const {
  const bool catches = (process.stat.caught & MaskOf(signal_)) != 0;
  return HandlesSignal(process.stat, signal_) && (catches || RoleOf(process) != SignalRole::kShell);
}

// For the sake of such a trap, bash catches every signal that would end it, and then dies of it.
bool Family::HasExitTrap(const SeenProcess& process) const {
  const SignalMask faults = MaskOf(SIGILL) | MaskOf(SIGSEGV);
  return (process.stat.caught & faults) == faults && RoleOf(process) == SignalRole::kShell;
}

// A shell starts a command that ends with & with SIGINT and SIGQUIT ignored. The command may set a
// handler for the first, and bash ignores the second anyway. If the shell ignores SIGINT itself,
// all of its commands look alike.
bool Family::IsInForeground(const SeenProcess& child) const {
  const auto ignores = [](const SeenProcess& process, int signal) {
    return (process.stat.ignored & MaskOf(signal)) != 0;
  };
  const SeenProcess* shell = ParentOf(child);
  if (shell == nullptr || ignores(*shell, SIGINT) || !ignores(child, SIGQUIT)) return true;
  return RoleOf(child) == SignalRole::kShell && !ignores(child, SIGINT);
}

}  // namespace allstop

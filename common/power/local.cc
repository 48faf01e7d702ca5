#include "common/power/local.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/base/path.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"
#include "common/power/addresses.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

// Killing a part takes several steps, and one may hang. The next power-off carries on.
constexpr absl::Duration kPartsTimeout = absl::Milliseconds(500);

absl::StatusOr<std::string> DirectoryFor(const std::string& cluster, const std::string& name) {
  RETURN_IF_ERROR(CheckNodeName(name));
  return absl::StrCat(cluster, "/nodes/", name);
}

class LocalProvider : public Provider {
 public:
  explicit LocalProvider(std::string directory) : directory_(std::move(directory)) {}

  std::vector<absl::StatusOr<Instance>> Describe(const Ids& ids) const override {
    return ForEachAtOnce(ids, [this](const std::string& id) -> absl::StatusOr<Instance> {
      ASSIGN_OR_RETURN(const LocalMachine machine, LocalMachine::Find(directory_, id));
      ASSIGN_OR_RETURN(Instance instance, machine.Describe());
      if (IsOff(instance.power)) RETURN_IF_ERROR(machine.CheckOffIsProof());
      return instance;
    });
  }

  std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const override {
    return ForEachAtOnce(ids, [&](const std::string& id) -> absl::Status {
      ASSIGN_OR_RETURN(const LocalMachine machine, LocalMachine::Find(directory_, id));
      return action == v1::FallbackPolicy::REBOOT ? machine.Reboot() : machine.PowerOff(action);
    });
  }

  std::vector<absl::Status> Check(const Ids& ids, Action /*action*/) const override {
    std::vector<absl::Status> results;
    for (const absl::StatusOr<Instance>& instance : Describe(ids)) {
      results.push_back(instance.status());
    }
    return results;
  }

  absl::StatusOr<std::vector<std::string>> Addresses(const std::string& id) const override {
    ASSIGN_OR_RETURN(const Instance instance, Describe({id})[0]);
    if (instance.power != v1::Node::ON) {
      return NotRunning(ChoiceName(v1::Node::Power_Name(instance.power)));
    }
    return CanonicalAddresses({"127.0.0.1", "::1"});
  }

 private:
  std::string directory_;
};

}  // namespace

absl::StatusOr<LocalMachine> LocalMachine::Find(const std::string& cluster_directory,
                                                const std::string& name) {
  ASSIGN_OR_RETURN(const std::string directory, DirectoryFor(cluster_directory, name));
  const absl::StatusOr<std::string> cgroup = ReadWord(directory + "/cgroup");
  if (absl::IsNotFound(cgroup.status())) {
    if (Exists(SubreapersDirectory(directory))) return LocalMachine(directory, std::nullopt);
    return absl::NotFoundError(absl::StrCat(cluster_directory, " has no node ", Quote(name)));
  }
  RETURN_IF_ERROR(cgroup.status());
  return LocalMachine(directory, Cgroup(*cgroup));
}

absl::StatusOr<LocalMachine> LocalMachine::Create(const std::string& cluster_directory,
                                                  const std::string& name,
                                                  const std::optional<Cgroup>& cgroup) {
  ASSIGN_OR_RETURN(const std::string directory, DirectoryFor(cluster_directory, name));
  LocalMachine machine(directory, cgroup);
  RETURN_IF_ERROR(MakeDirectories(directory, 0755));
  RETURN_IF_ERROR(machine.SetSwitch(v1::Node::STOPPED));
  RETURN_IF_ERROR(cgroup ? ReplaceFile(directory + "/cgroup", cgroup->path() + "\n", 0644,
                                       Durability::kUntilReboot)
                         : MakeDirectories(SubreapersDirectory(directory)));
  return machine;
}

absl::StatusOr<Instance> LocalMachine::Describe() const {
  ASSIGN_OR_RETURN(v1::Node::Power power, ReadSwitch());
  if (IsOff(power)) {
    ASSIGN_OR_RETURN(const bool populated, Populated());
    if (populated) power = v1::Node::STOPPING;
  }
  return Instance{power, ReadWord(boot_id_file()).value_or("")};
}

absl::Status LocalMachine::PowerOn() const {
  if (cgroup_) {
    RETURN_IF_ERROR(cgroup_->Remove());
    RETURN_IF_ERROR(cgroup_->Create());
  }
  RETURN_IF_ERROR(parts_.NoteRealBoot());
  RETURN_IF_ERROR(
      ReplaceFile(boot_id_file(), RandomHex(16) + "\n", 0644, Durability::kUntilReboot));
  return SetSwitch(v1::Node::ON);
}

absl::Status LocalMachine::PowerOff(Action action) const {
  ASSIGN_OR_RETURN(const v1::Node::Power before, ReadSwitch());
  absl::Status status;
  if (before != v1::Node::TERMINATED) {
    status = SetSwitch(action == v1::FallbackPolicy::TERMINATE ? v1::Node::TERMINATED
                                                               : v1::Node::STOPPED);
  }
  // A real power cut stops everything at once. Frozen first, no process sees another die.
  const bool inside = HoldsCaller();
  if (!inside) cgroup_ ? cgroup_->Freeze() : subreapers_.Freeze();
  if (inside) status.Update(parts_.Kill(BootNow() + kPartsTimeout));
  status.Update(cgroup_ ? cgroup_->Kill() : subreapers_.Kill());
  if (!inside) status.Update(parts_.Kill(BootNow() + kPartsTimeout));
  return status;
}

absl::Status LocalMachine::PowerOffAndWait(absl::Duration timeout) const {
  const BootTime deadline = BootNow() + timeout;
  if (absl::IsDataLoss(ReadSwitch().status())) RETURN_IF_ERROR(SetSwitch(v1::Node::STOPPED));
  RETURN_IF_ERROR(PowerOff(v1::FallbackPolicy::STOP));
  for (absl::Duration pause = absl::Milliseconds(1); BootNow() < deadline;
       pause = std::min(2 * pause, absl::Milliseconds(100))) {
    // Seen empty first, so that the last round finds every part's cgroup ready to be removed.
    const absl::StatusOr<bool> populated = Populated();
    RETURN_IF_ERROR(PowerOff(v1::FallbackPolicy::STOP));
    if (!populated.value_or(false)) return populated.status();
    absl::SleepFor(pause);
  }
  return absl::DeadlineExceededError(
      absl::StrCat(directory_, " still has processes after SIGKILL"));
}

absl::Status LocalMachine::Reboot() const {
  const std::string cluster = DirectoryOf(DirectoryOf(directory_));
  SpawnOptions options{.argv = {SiblingProgram("allstop"), "local", "reboot", "--dir", cluster,
                                BaseName(directory_)}};
  if (cgroup_) {
    options.cgroup = DirectoryOf(cgroup_->path()) + "/power";
    RETURN_IF_ERROR(Cgroup(options.cgroup).Create());
  } else if (HoldsCaller()) {
    return Refused("a pretend machine without a cgroup cannot reboot itself");
  }
  ASSIGN_OR_RETURN(const Child child, Child::Spawn(options));
  const int exit_code = child.Wait();
  return exit_code == 0 ? absl::OkStatus() : Refused("`allstop local reboot` gave ", exit_code);
}

void LocalMachine::ForgetLost() const {
  subreapers_.ForgetLost();
  parts_.ForgetLost();
}

bool LocalMachine::HoldsCaller() const {
  if (!cgroup_) return subreapers_.ContainCaller();
  const absl::StatusOr<Cgroup> own = Cgroup::Own();
  return !own.ok() || absl::StartsWith(own->path() + "/", cgroup_->path() + "/");
}

// The parts come second: only once the keepers are gone are their records final.
absl::StatusOr<bool> LocalMachine::Populated() const {
  const absl::StatusOr<bool> daemons = cgroup_ ? cgroup_->Populated() : subreapers_.Populated();
  if (daemons.value_or(false)) return true;
  const absl::StatusOr<bool> parts = parts_.Populated();
  return daemons.ok() || parts.value_or(false) ? parts : daemons;
}

absl::StatusOr<v1::Node::Power> LocalMachine::ReadSwitch() const {
  ASSIGN_OR_RETURN(const std::string word, ReadWord(directory_ + "/power"));
  v1::Node::Power power{};
  if (v1::Node::Power_Parse(absl::AsciiStrToUpper(word), &power)) return power;
  return absl::DataLossError(absl::StrCat(directory_, "/power holds ", Quote(word)));
}

absl::Status LocalMachine::SetSwitch(v1::Node::Power power) const {
  return ReplaceFile(directory_ + "/power", ChoiceName(v1::Node::Power_Name(power)) + "\n", 0644,
                     Durability::kUntilReboot);
}

std::shared_ptr<const Provider> ReadLocalProvider(const Config& table) {
  return std::make_shared<LocalProvider>(table.Require("dir").Path("dir"));
}

}  // namespace allstop::power

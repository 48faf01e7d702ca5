#include "common/power/local_parts.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "common/base/protos.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/process_ids.h"

namespace allstop::power {
namespace {

constexpr char kRealBootFile[] = "/real_boot_id";

bool IsRunning(const ProcessId& id) { return !HasExited(OpenProcess(id)); }

}  // namespace

absl::Status LocalParts::NoteRealBoot() const {
  ASSIGN_OR_RETURN(const std::string boot, ReadFile(kKernelBootIdFile));
  return ReplaceFile(directory_ + kRealBootFile, boot, 0644, Durability::kUntilReboot);
}

absl::StatusOr<bool> LocalParts::Populated() const {
  ASSIGN_OR_RETURN(const std::vector<Part> parts, Unfinished());
  for (const Part& part : parts) {
    if (std::any_of(part.roots.begin(), part.roots.end(), IsRunning)) return true;
    for (const Cgroup& cgroup : part.cgroups) {
      ASSIGN_OR_RETURN(const bool populated, cgroup.Populated());
      if (populated) return true;
    }
  }
  for (const Part& part : parts) {
    if (!part.rests_on_reaper || Exists(Acquittal(part))) continue;
    return absl::UnknownError(absl::StrCat("the subreaper of the job ", part.job_id,
                                           " was killed, so processes may have got away"));
  }
  return false;
}

absl::Status LocalParts::CheckNoContainers() const {
  ASSIGN_OR_RETURN(const std::vector<Part> parts, Unfinished());
  const auto part = std::ranges::find_if(parts, &Part::has_containers);
  if (part == parts.end()) return absl::OkStatus();
  return Refused("a pretend power-off does not end the containers of the job ", part->job_id,
                 "; run `allstop local restart`, or stop them and run `allstop node confirm-off`");
}

absl::Status LocalParts::Kill(BootTime deadline) const {
  ASSIGN_OR_RETURN(const std::vector<Part> parts, Unfinished());
  absl::Status status;
  for (const Part& part : parts) {
    // The trees come first: what has left the cgroup may only be found through a parent in it.
    for (const ProcessId& root : part.roots) {
      if (!EmptyTree(root, deadline)) continue;
      if (part.rests_on_reaper && root == part.roots[0]) status.Update(Acquit(part));
      SendSignal(OpenProcess(root), SIGKILL);
    }
    for (const Cgroup& cgroup : part.cgroups) {
      const absl::Status killed = cgroup.KillAndWait(deadline - BootNow());
      if (!absl::IsDeadlineExceeded(killed)) status.Update(killed.ok() ? cgroup.Remove() : killed);
    }
  }
  return status;
}

void LocalParts::ForgetLost() const {
  // A keeper whose subreaper was killed is found only through its socket.
  const std::string home = directory_ + "/state/parts";
  for (const std::string& id : ListDirectory(home).value_or(std::vector<std::string>())) {
    const auto keeper = ConnectForPackets(KeeperSocketPath(absl::StrCat(home, "/", id)));
    const absl::StatusOr<ucred> peer = keeper.ok() ? PeerOf(*keeper) : keeper.status();
    if (peer.ok()) SendSignal(OpenProcess(IdOf(peer->pid).value_or(ProcessId())), SIGKILL);
  }
  for (const Part& part : Unfinished().value_or(std::vector<Part>())) {
    if (part.rests_on_reaper) Acquit(part).IgnoreError();
  }
}

absl::StatusOr<std::vector<LocalParts::Part>> LocalParts::Unfinished() const {
  std::vector<Part> parts;
  const std::string home = directory_ + "/state/parts";
  if (access((home + "/").c_str(), F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
    return parts;
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, ListDirectory(home));
  ASSIGN_OR_RETURN(const std::string boot, ReadWord(kKernelBootIdFile));
  if (ReadWord(directory_ + kRealBootFile).value_or(boot) != boot) return parts;

  for (const std::string& id : ids) {
    const std::string path = KeeperStatusPath(absl::StrCat(home, "/", id));
    const absl::StatusOr<std::string> bytes = ReadFile(path);
    if (absl::IsNotFound(bytes.status())) continue;
    RETURN_IF_ERROR(bytes.status());
    wire::KeeperStatus status;
    if (!status.ParseFromString(*bytes)) return absl::DataLossError(path + " is damaged");
    if (IsGone(status.outcome())) continue;

    ASSIGN_OR_RETURN(Part own, TreeOf(id, status));
    // A keeper whose part has been attested leaves its status as it is, but removes this file.
    own.has_containers = Exists(TrackedResourcesPath(absl::StrCat(home, "/", id))) &&
                         std::ranges::any_of(status.receipt().resources(), [](const auto& one) {
                           const ResourceTraits traits = TraitsOf(one);
                           return traits.role == ResourceTraits::Role::kWork && !traits.off_node;
                         });
    parts.push_back(std::move(own));
    for (const wire::KeeperStatus& command : status.remote_commands()) {
      ASSIGN_OR_RETURN(parts.emplace_back(), TreeOf(id, command));
    }
  }
  return parts;
}

absl::StatusOr<LocalParts::Part> LocalParts::TreeOf(const std::string& job_id,
                                                    const wire::KeeperStatus& status) const {
  Part part{.job_id = job_id};
  const std::string& cgroup = status.cgroup();
  if (!cgroup.empty() &&
      !(machine_cgroup_ && absl::StartsWith(cgroup, machine_cgroup_->path() + "/"))) {
    if (status.cgroup_namespace() != NamespaceOf(0, "cgroup")) {
      return Refused("the job ", job_id, " has its cgroup in another cgroup namespace");
    }
    part.cgroups = {Cgroup(cgroup), Cgroup(HooksCgroupOf(cgroup))};
  }
  if (status.has_subreaper()) {
    part.roots.push_back(FromProto(status.subreaper()));
    part.rests_on_reaper = status.has_reaper() && cgroup.empty();
  }
  if (status.leader_pid() != 0) {
    part.roots.push_back({status.leader_pid(), status.leader_start_ticks()});
  }
  for (const auto& escapee : status.escapees()) {
    part.roots.push_back({escapee.first, escapee.second});
  }
  return part;
}

std::string LocalParts::Acquittal(const Part& part) const {
  return absl::StrCat(directory_, "/emptied/", part.roots[0].pid, ".", part.roots[0].start_ticks);
}

absl::Status LocalParts::Acquit(const Part& part) const {
  RETURN_IF_ERROR(MakeDirectories(DirectoryOf(Acquittal(part))));
  return Open(Acquittal(part), O_WRONLY | O_CREAT).status();
}

}  // namespace allstop::power

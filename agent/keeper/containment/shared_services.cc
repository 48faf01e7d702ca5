#include "agent/keeper/containment/shared_services.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include <sys/stat.h>
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/proc.h"

namespace allstop::agent {
namespace {

bool IsPodmans(const std::string& name) {
  // pasta and passt are one program, which may become pasta.avx2. The last two hold a rootless
  // user's namespaces.
  const std::string stem = name.substr(0, name.find('.'));
  return stem == "pasta" || stem == "passt" || name == "slirp4netns" || name == "aardvark-dns" ||
         name == "catatonit" || name == "podman pause" || name == "podman";
}

bool ServesOneContainer(const std::string& name) {
  return name == "conmon" || name == "fuse-overlayfs" || name == "rootlessport";
}

std::vector<int> Descriptors(pid_t pid) { return ListProc(pid, "fd").value_or(std::vector<int>()); }

// As the kernel names them, such as "socket:[4711]".
std::set<std::string> FilesOf(pid_t pid) {
  std::set<std::string> files;
  for (const int number : Descriptors(pid))
    files.insert(ReadProcLink(pid, absl::StrCat("fd/", number)));
  return files;
}

// A pipe's name, and whether this is the end that writes.
using PipeEnd = std::pair<std::string, bool>;

std::set<PipeEnd> PipeEndsOf(pid_t pid, const std::vector<int>& descriptors) {
  std::set<PipeEnd> ends;
  for (const int number : descriptors) {
    const std::string file = ReadProcLink(pid, absl::StrCat("fd/", number));
    // The link's own mode tells how the descriptor was opened.
    struct stat link {};
    if (file.starts_with("pipe:") &&
        lstat(ProcPath(pid, absl::StrCat("fd/", number)).c_str(), &link) == 0) {
      ends.emplace(file, (link.st_mode & S_IWUSR) != 0);
    }
  }
  return ends;
}

struct NamedSockets {
  int listening = 0;
  int accepted = 0;
};

NamedSockets NamedSocketsOf(pid_t pid) {
  NamedSockets sockets;
  const std::set<std::string> files = FilesOf(pid);
  const std::string table = ReadProc(pid, "net/unix");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    // "Num RefCount Protocol Flags Type St Inode Path". A client's own end has no path.
    const std::vector<std::string> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() < 8 || !files.contains("socket:[" + fields[6] + "]")) continue;
    ++(fields[3] == "00010000" ? sockets.listening : sockets.accepted);
  }
  return sockets;
}

bool ListensOnTcp(pid_t pid) {
  const std::set<std::string> files = FilesOf(pid);
  for (const char* name : {"net/tcp", "net/tcp6"}) {
    const std::string table = ReadProc(pid, name);
    for (const absl::string_view line : absl::StrSplit(table, '\n')) {
      // The fourth field is the state, and the tenth the inode.
      const std::vector<std::string> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() >= 10 && fields[3] == "0A" && files.contains("socket:[" + fields[9] + "]"))
        return true;
    }
  }
  return false;
}

}  // namespace

bool MayBeSharedService(const std::string& name) {
  return name == "ssh" || ServesOneContainer(name) || (IsPodmans(name) && name != "podman");
}

std::optional<SharedService> IdentifySharedService(pid_t pid, bool uses_podman) {
  const std::optional<ProcessStat> stat = ReadProcessStat(pid);
  // A container may run programs of these names too.
  const std::string pid_namespace = NamespaceOf(pid, "pid");
  if (!stat || !MayBeSharedService(stat->name) ||
      (stat->name == "catatonit" && pid_namespace != NamespaceOf(0, "pid"))) {
    return std::nullopt;
  }
  const std::filesystem::path program = ReadProcLink(pid, "exe");
  // After an upgrade the link ends in " (deleted)".
  const std::string name =
      program.filename().string().substr(0, program.filename().string().find(' '));
  if (stat->name == "ssh") {
    const bool is_master =
        name == "ssh" && stat->session == pid && NamedSocketsOf(pid).listening > 0;
    return is_master ? std::optional(SharedService::kSshMaster) : std::nullopt;
  }
  if (ServesOneContainer(stat->name)) return SharedService::kOfAContainer;
  const bool only_podmans = name == "aardvark-dns" || name == "catatonit" || name == "podman";
  // pasta hides its program from its own user.
  const bool genuine = uses_podman ? program.empty() || IsPodmans(name)
                                   : only_podmans && program.string().starts_with("/usr/");
  // Given a command to run, pasta is that command's parent, and no service.
  if (!genuine || !ChildrenOf(pid).empty()) return std::nullopt;
  return SharedService::kOfPodman;
}

std::vector<pid_t> ProxiesOf(pid_t master, const std::vector<pid_t>& pids) {
  std::set<PipeEnd> transport = PipeEndsOf(master, Descriptors(master));
  // Its other pipes are the standard streams of its clients, which have them too.
  for (const pid_t pid : pids) {
    for (const PipeEnd& end : PipeEndsOf(pid, {0, 1, 2})) transport.erase(end);
  }
  const uint64_t born = IdOf(master).value_or(ProcessId()).start_ticks;
  std::vector<pid_t> proxies;
  for (const pid_t pid : pids) {
    std::set<bool> directions;
    for (const auto& [pipe, writes] : PipeEndsOf(pid, Descriptors(pid))) {
      if (transport.contains({pipe, !writes})) directions.insert(writes);
    }
    const std::optional<ProcessId> id = IdOf(pid);
    if (directions.size() == 2 && id && id->start_ticks <= born) proxies.push_back(pid);
  }
  return proxies;
}

bool IsPersistentMaster(pid_t ssh) {
  const std::string title = ReadProc(ssh, "cmdline");
  return title.starts_with("ssh: ") &&
         (absl::StrContains(title, " [mux]") || absl::StrContains(title, " [stopped mux]"));
}

bool HasClients(pid_t master) {
  const NamedSockets sockets = NamedSocketsOf(master);
  if (sockets.accepted > 0) return true;
  // `ssh -fN -L` leaves its forward with a master that persists, and hangs up.
  return IsPersistentMaster(master) && (sockets.listening > 1 || ListensOnTcp(master));
}

}  // namespace allstop::agent

#include "cli/local/layout.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "cli/commands/credentials.h"
#include "cli/commands/setup.h"
#include "common/base/path.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr char kCgroupPrefix[] = "allstop-local-";
// Without a cgroup, this file says that the cluster is up. It has the boot id of the real machine.
constexpr char kUpFile[] = "/head/up";

constexpr char kHeadConfig[] = R"(listen = $0
state_dir = "state"
$1$2
[authority]
key = "../ca/key.pem"
listen = $3

[providers.local]
type = "local"
dir = ".."
)";

constexpr char kAgentConfig[] = R"(name = $0
head = $1
listen = $2
state_dir = "state"
socket = "run/agent.sock"
boot_id_file = "boot_id"
$3$4
[power_off.provider]
type = "local"
dir = "../.."
)";

constexpr char kClientConfig[] = R"(head = $0
agents = $1
cache_dir = "cache"
$2
[providers.local]
type = "local"
dir = "."

[node_sets.local]
provider = "local"
nodes = [$3]
fallback = $4
)";

// Free ports below the kernel's range for outgoing connections, so that none of those can take the
// port of a daemon while it is down.
absl::StatusOr<std::vector<std::string>> FreeAddresses(size_t count) {
  constexpr int kFirst = 20000;
  constexpr int kPorts = 12000;
  const auto offset = static_cast<int>(std::random_device()() % kPorts);
  std::vector<std::string> addresses;
  for (int i = 0; i < kPorts && addresses.size() < count; ++i) {
    const int port = kFirst + (offset + i) % kPorts;
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    const Fd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      addresses.push_back(absl::StrCat("127.0.0.1:", port));
    }
  }
  if (addresses.size() < count) return Refused("loopback has too few free ports");
  return addresses;
}

absl::StatusOr<Cgroup> MakeCgroup() {
  ASSIGN_OR_RETURN(const Cgroup own, Cgroup::Own());
  if (!own.IsWritable()) return Refused(own.path(), " is not writable");
  const Cgroup group = own.Child(kCgroupPrefix + RandomHex(4));
  RETURN_IF_ERROR(group.Create());
  return group;
}

std::string CgroupKey(const std::optional<Cgroup>& group) {
  return group ? absl::StrCat("cgroup = ", TomlString(group->path()), "\n") : "";
}

std::vector<std::string> OwnEntries(size_t heads) {
  std::vector<std::string> entries = {"admin", "ca", "cache", "client.toml", "nodes"};
  for (size_t i = 0; i < heads; ++i) entries.push_back(HeadName(i));
  entries.emplace_back("local.toml");
  return entries;
}

absl::Status RemoveOldCluster(const std::string& directory) {
  ASSIGN_OR_RETURN(const Layout old, Layout::Load(directory));
  if (old.IsUp()) {
    return Refused("a cluster is up in ", directory, "; end it with `allstop local down --dir ",
                   directory, "`");
  }
  for (const std::string& entry : OwnEntries(old.head_addresses().size())) {
    std::error_code error;
    std::filesystem::remove_all(absl::StrCat(directory, "/", entry), error);
    if (error) return Refused("cannot remove ", directory, "/", entry, ": ", error.message());
  }
  return absl::OkStatus();
}

absl::Status MakeRoom(const std::string& directory, size_t heads) {
  if (Exists(directory + "/local.toml")) RETURN_IF_ERROR(RemoveOldCluster(directory));
  for (const std::string& entry : OwnEntries(heads)) {
    if (!Exists(absl::StrCat(directory, "/", entry))) continue;
    return Refused(directory, " already has ", Quote(entry), "; choose another directory");
  }
  return MakeDirectories(directory, 0755);
}

}  // namespace

std::string HeadName(size_t index) { return index == 0 ? "head" : absl::StrCat("head", index + 1); }

absl::StatusOr<Layout> Layout::Create(const LocalOptions& options) {
  Layout layout(AbsolutePath(options.directory));
  for (int i = 1; i <= options.nodes; ++i) layout.nodes_.push_back(absl::StrCat("node", i));
  layout.head_on_ = options.head_on;
  if (!options.head_on.empty() &&
      std::count(layout.nodes_.begin(), layout.nodes_.end(), options.head_on) == 0) {
    return Invalid("--head-on ", Quote(options.head_on), " is not one of ",
                   FoldHosts(layout.nodes_));
  }
  // Like its directory, a cluster's keys in etcd are new.
  ASSIGN_OR_RETURN(const std::string etcd_table,
                   options.etcd.Table(options.heads, "/allstop-local-" + RandomHex(4) + "/"));
  if (const absl::StatusOr<Cgroup> group = MakeCgroup(); group.ok()) {
    layout.cgroup_ = *group;
  } else if (options.containment == "cgroup") {
    return Annotate(group.status(), "--containment cgroup needs root, or a delegated cgroup");
  }
  absl::Status status = MakeRoom(layout.directory_, options.heads);
  if (status.ok()) status = layout.Write(options, etcd_table);
  if (status.ok()) return Load(layout.directory_);
  if (layout.cgroup_) layout.cgroup_->Remove().IgnoreError();
  return status;
}

absl::Status Layout::Write(const LocalOptions& options, const std::string& etcd_table) {
  ASSIGN_OR_RETURN(std::vector<std::string> addresses, FreeAddresses(nodes_.size() + 2));
  // As on real machines, the heads have the same ports on different hosts.
  std::vector<Address> hosts;
  for (int i = 1; i <= options.heads; ++i) hosts.push_back({absl::StrCat("127.0.0.", i)});
  const auto take_port = [&] {
    const int port = Address::Parse(addresses.back())->port;
    addresses.pop_back();
    return WithPort(hosts, port);
  };
  const std::vector<std::string> enrollment = take_port();
  head_addresses_ = take_port();
  const std::string head = HeadValue(head_addresses_);
  const std::string range = TomlString(FoldHosts(nodes_));
  RETURN_IF_ERROR(WriteIfMissing(
      directory_ + "/local.toml",
      absl::StrCat(
          CgroupKey(cgroup_), "head = ", head, "\nnodes = ", range, "\n",
          etcd_table.empty() ? "" : "etcd = true\n",
          head_on_.empty() ? "" : absl::StrCat("head_on = ", TomlString(head_on_), "\n"))));

  ASSIGN_OR_RETURN(const Authority authority, Authority::Open(directory_));
  const std::string placement =
      head_on_.empty()
          ? ""
          : absl::Substitute("node = \"$0\"\nboot_id_file = \"../nodes/$0/boot_id\"\n", head_on_);
  const std::vector<Daemon> heads = Heads();
  for (size_t i = 0; i < heads.size(); ++i) {
    const std::string home = DirectoryOf(heads[i].config);
    RETURN_IF_ERROR(authority.Equip(home, {Role::kHead, "head"}, {"localhost", hosts[i].host}));
    if (!cgroup_) RETURN_IF_ERROR(MakeDirectories(power::LocalMachine::SubreapersDirectory(home)));
    RETURN_IF_ERROR(WriteIfMissing(
        heads[i].config,
        absl::Substitute(kHeadConfig, TomlString(head_addresses_[i]), i == 0 ? placement : "",
                         TlsTable() + etcd_table, TomlString(enrollment[i]))));
  }

  // The way to an agent's socket is open to those who can enter the cluster.
  RETURN_IF_ERROR(MakeSharedDirectory(directory_ + "/nodes", 0755));
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const std::string& node = nodes_[i];
    ASSIGN_OR_RETURN(const auto machine,
                     power::LocalMachine::Create(directory_, node, CgroupAt(node)));
    RETURN_IF_ERROR(MakeSharedDirectory(machine.directory(), 0755));
    RETURN_IF_ERROR(MakeSharedDirectory(DirectoryOf(AgentSocket(node)), 0755));
    const std::string containment = absl::StrCat("containment = ", TomlString(options.containment),
                                                 "\n", CgroupKey(CgroupAt(node)));
    RETURN_IF_ERROR(authority.Equip(machine.directory(), {Role::kNode, node}));
    RETURN_IF_ERROR(WriteIfMissing(
        Agent(node).config, absl::Substitute(kAgentConfig, TomlString(node), head,
                                             TomlString(addresses[i]), containment, TlsTable())));
  }

  RETURN_IF_ERROR(authority.Equip(directory_ + "/admin", {Role::kAdmin, "admin"}));
  addresses.resize(std::min<size_t>(addresses.size(), 8));
  const std::string fallback = ActionName(options.policy.action());
  RETURN_IF_ERROR(WriteIfMissing(
      client_config(), absl::Substitute(kClientConfig, head, TomlStrings(addresses),
                                        TlsTable("admin/"), range, TomlString(fallback))));
  if (cgroup_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string boot, ReadFile(kKernelBootIdFile));
  return WriteIfMissing(directory_ + kUpFile, boot);
}

absl::StatusOr<Layout> Layout::Load(const std::string& directory) {
  Layout layout(AbsolutePath(directory));
  const std::string path = layout.directory_ + "/local.toml";
  if (!Exists(path))
    return Refused(layout.directory_, " has no local cluster; see `allstop local up`");
  ASSIGN_OR_RETURN(const Config file, Config::Load(path));
  if (const std::string group = file.Path("cgroup"); !group.empty()) {
    layout.cgroup_.emplace(group);
    // Everything in this group gets killed, so it had better be one that `local up` made.
    if (!absl::StartsWith(BaseName(group), kCgroupPrefix)) {
      file.Check("cgroup", Invalid("it is not a local cluster's"));
    }
  }
  layout.head_addresses_ = file.Require("head").HostPorts("head");
  layout.uses_etcd_ = file.Boolean("etcd", false);
  layout.head_on_ = file.String("head_on");
  const std::string nodes = file.Require("nodes").String("nodes");
  if (const absl::Status status = file.Finish(); !status.ok()) return Refused(status.message());
  ASSIGN_OR_RETURN(layout.nodes_, ExpandHosts(nodes));
  return layout;
}

bool Layout::IsUp() const {
  if (cgroup_) return Exists(cgroup_->path());
  const absl::StatusOr<std::string> boot = ReadWord(directory_ + kUpFile);
  return boot.ok() ? *boot == ReadWord(kKernelBootIdFile).value_or(*boot)
                   : !absl::IsNotFound(boot.status());
}

absl::Status Layout::MarkDown() const {
  if (cgroup_) return cgroup_->Remove();
  const std::string path = directory_ + kUpFile;
  if (unlink(path.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
  return ErrnoError("remove " + path);
}

std::vector<Daemon> Layout::Heads() const {
  std::vector<Daemon> heads;
  for (size_t i = 0; i < head_addresses_.size(); ++i) {
    const std::string name = HeadName(i);
    const std::string home = directory_ + "/" + name;
    const bool on_node = i == 0 && !head_on_.empty();
    heads.push_back(
        {"allstop-head", home + "/head.toml", home + "/head.log", home + "/state",
         CgroupAt(on_node ? head_on_ + "/head" : name),
         Subreapers(power::LocalMachine::SubreapersDirectory(on_node ? Home(head_on_) : home))});
  }
  return heads;
}

Daemon Layout::Agent(const std::string& node) const {
  const std::string home = Home(node);
  return {"allstop-agent",           home + "/agent.toml",
          home + "/agent.log",       home + "/state",
          CgroupAt(node + "/agent"), Subreapers(power::LocalMachine::SubreapersDirectory(home))};
}

std::optional<Cgroup> Layout::CgroupAt(const std::string& path) const {
  return cgroup_ ? std::optional(cgroup_->Child(path)) : std::nullopt;
}

}  // namespace allstop::cli

#include "agent/resources/gpu_sources/kernel_accounts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "agent/gpu_presence/kernel_gpus.h"
#include "agent/resources/claims/open_files.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/drm_clients.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop::resources {
namespace {

using agent::KernelGpu;

// Libraries open every GPU to see what it is, and a driver charges a few MiB for that.
constexpr int64_t kMoreThanALook = int64_t{16} << 20;
// A browser or a terminal stays below this, and a model or a scene does not.
constexpr int64_t kMoreThanAWindow = int64_t{2} << 30;

// What one process has open.
struct DeviceUse {
  bool has_kfd = false;
  bool is_service = false;
  std::set<dev_t> primary_nodes;
  // By render node.
  std::multimap<dev_t, DrmClient> clients;
};

struct DeviceUses {
  // The oldest process first, so that one which has opened a client precedes those that inherited
  // it.
  std::map<std::pair<uint64_t, pid_t>, DeviceUse> by_age;
  // Those that were seen not to have /dev/kfd open. Empty if there is no such file to have open.
  std::set<pid_t> without_kfd;
  absl::Status status;
};

// Zero unless it is a device. A container may have the file of a GPU under another name.
dev_t DeviceAt(const std::string& path) {
  return IdentifyFile(path).value_or(wire::FileId()).device_number();
}

DeviceUses FindDeviceUses(const std::vector<KernelGpu>& gpus) {
  DeviceUses uses;
  const dev_t kfd = DeviceAt("/dev/kfd");
  const auto visit = [&](const ProcessId& process) {
    DeviceUse use;
    const auto note = [&](const OpenFile& file) {
      const dev_t device = absl::StartsWith(file.path, "/dev/") ? DeviceAt(file.link) : 0;
      if (device == 0) return;
      if (device == kfd) use.has_kfd = true;
      for (const KernelGpu& gpu : gpus) {
        if (device == gpu.primary_node) use.primary_nodes.insert(device);
        if (device != gpu.primary_node && device != gpu.render_node) continue;
        const auto fdinfo = ReadFile(absl::StrReplaceAll(file.link, {{"/fd/", "/fdinfo/"}}));
        if (fdinfo.ok()) use.clients.emplace(gpu.render_node, ParseDrmClient(*fdinfo));
      }
    };
    // Mappings are left out. They have no account, and reading them each second would be slow.
    const Sight sight = VisitFiles(process.pid, note, /*enough=*/true);
    if (sight == Sight::kSeen && kfd != 0 && !use.has_kfd) uses.without_kfd.insert(process.pid);
    if (use.clients.empty()) return IsAlive(process);
    use.is_service = IsSystemService(process.pid);
    uses.by_age[{process.start_ticks, process.pid}] = std::move(use);
    return true;
  };
  const absl::StatusOr<bool> complete = WalkProcesses(visit);
  uses.status = complete.ok() ? CheckComplete({.restless = !*complete}) : complete.status();
  return uses;
}

// For each pid, its bytes on each GPU, by KFD's id. A process has a file for every GPU, so only
// those count on which it has memory or a queue.
using KfdAccounts = std::map<pid_t, std::map<std::string, int64_t>>;

absl::StatusOr<KfdAccounts> ReadKfdAccounts(const std::vector<KernelGpu>& gpus) {
  KfdAccounts accounts;
  if (std::ranges::all_of(gpus, &std::string::empty, &KernelGpu::kfd_id)) return accounts;
  const std::string top = absl::StrCat(agent::kKfdDirectory, "/proc/");
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(top));
  for (const std::string& name : names) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(name, &pid)) continue;
    std::map<std::string, int64_t>& account = accounts[pid];
    const std::string queues = top + name + "/queues/";
    for (const std::string& queue : ListDirectory(queues).value_or(std::vector<std::string>())) {
      if (const auto id = ReadWord(queues + queue + "/gpuid"); id.ok()) account[*id] = 0;
    }
    for (const KernelGpu& gpu : gpus) {
      const std::string path = absl::StrCat(top, name, "/vram_", gpu.kfd_id);
      const absl::StatusOr<std::string> text = ReadWord(path);
      if (!text.ok() && !Exists(path)) continue;
      RETURN_IF_ERROR(text.status());
      int64_t bytes = 0;
      if (!absl::SimpleAtoi(*text, &bytes)) return Refused(path, " has no number");
      if (bytes != 0) account[gpu.kfd_id] = bytes;
    }
  }
  return accounts;
}

// The sum of a process's clients on one GPU, but for those in `counted`, to which it adds them.
std::optional<DrmClient> SumOfClients(const DeviceUse& use, const KernelGpu& gpu,
                                      std::set<std::string>& counted) {
  std::optional<DrmClient> sum;
  for (const auto& [node, client] : use.clients) {
    if (node != gpu.render_node || (!client.id.empty() && !counted.insert(client.id).second))
      continue;
    if (!sum) sum.emplace();
    if (client.bytes) sum->bytes = sum->bytes.value_or(0) + *client.bytes;
    sum->all_bytes += client.all_bytes;
    sum->computes |= client.computes;
    sum->draws |= client.draws;
  }
  return sum;
}

bool ShowsADesktop(const KernelGpu& gpu, const DeviceUses& uses) {
  // A monitor that sleeps may seem unplugged, and a laptop's second GPU has none.
  return gpu.has_monitor ||
         (gpu.has_outputs && std::ranges::any_of(uses.by_age, [&](const auto& one) {
            return one.second.primary_nodes.contains(gpu.primary_node);
          }));
}

// On a desktop every window is a client, and windows come and go under the account of any job.
bool DoesWork(const DrmClient& client, const DeviceUse& use, const KernelGpu& gpu, bool desktop) {
  const bool has_memory = client.all_bytes >= kMoreThanALook;
  // Where the driver keeps no account, a job cannot be told from a monitor by what it has.
  const bool may_have_memory = client.bytes ? has_memory : !use.is_service;
  if (!desktop) return may_have_memory || client.computes || client.draws;
  if ((client.computes && !client.draws) || (use.has_kfd && has_memory && !client.draws))
    return true;
  return client.all_bytes >= kMoreThanAWindow && !use.primary_nodes.contains(gpu.primary_node);
}

// KFD keeps a dead process's memory under its pid for as long as a forked child has /dev/kfd open.
// That child has the DRM client which the same memory is charged to, and takes the line's place.
void DropLineKeptBy(const GpuUser& heir, std::vector<GpuUser>& users) {
  const auto kept = std::ranges::find_if(users, [&](const GpuUser& user) {
    return (user.foreign || !LiveProcess(user.pid)) && user.bytes <= heir.bytes;
  });
  if (kept != users.end()) users.erase(kept);
}

std::vector<GpuUser> UsersOf(const KernelGpu& gpu, const KfdAccounts& accounts,
                             const DeviceUses& uses) {
  std::vector<GpuUser> users;
  for (const auto& [pid, account] : accounts) {
    if (!account.contains(gpu.kfd_id)) continue;
    users.push_back(
        {.pid = pid, .bytes = account.at(gpu.kfd_id), .foreign = uses.without_kfd.contains(pid)});
  }
  const bool desktop = ShowsADesktop(gpu, uses);
  std::set<std::string> counted;
  for (const auto& [age, use] : uses.by_age) {
    const std::optional<DrmClient> client = SumOfClients(use, gpu, counted);
    if (!client) continue;
    const GpuUser user{.pid = age.second, .bytes = client->bytes};
    if (const auto line = std::ranges::find(users, user.pid, &GpuUser::pid); line != users.end()) {
      // What a process has through KFD is charged to its client too.
      if (!line->foreign) line->bytes = std::max(line->bytes, user.bytes);
    } else if (DoesWork(*client, use, gpu, desktop)) {
      const bool forked = ReadProcessStat(user.pid).value_or(ProcessStat()).forked_without_exec;
      if (use.has_kfd && forked && !accounts.contains(user.pid)) DropLineKeptBy(user, users);
      users.push_back(user);
    }
  }
  return users;
}

}  // namespace

std::vector<Gpu> ListKernelGpus(int first_index) {
  std::vector<Gpu> gpus;
  const std::vector<KernelGpu> devices = agent::FindKernelGpus();
  if (devices.empty()) return gpus;
  // In this order, each live process in KFD's accounts has opened /dev/kfd when it is looked at.
  const absl::StatusOr<KfdAccounts> accounts = ReadKfdAccounts(devices);
  const DeviceUses uses = FindDeviceUses(devices);
  gpus.reserve(devices.size());
  for (const KernelGpu& device : devices) {
    gpus.push_back(
        {.source = Gpu::Source::kKernel,
         .index = first_index++,
         .gpu_uuid = device.address,
         .uuid = device.address,
         .status = device.kfd_id.empty() || accounts.ok() ? uses.status : accounts.status(),
         .users = UsersOf(device, accounts.value_or(KfdAccounts()), uses)});
  }
  return gpus;
}

}  // namespace allstop::resources

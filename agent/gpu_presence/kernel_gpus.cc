#include "agent/gpu_presence/kernel_gpus.h"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/gpu_presence/census.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop::agent {
namespace {

constexpr char kDrmClass[] = "/sys/class/drm/";
constexpr char kAccelClass[] = "/sys/class/accel/";

// By the name of the render node, such as "renderD128".
using GpusByNode = std::map<std::string, KernelGpu>;

std::vector<std::string> EntriesOf(const std::string& directory) {
  return ListDirectory(directory).value_or(std::vector<std::string>());
}

std::string BusAddressOf(const std::string& node) {
  std::error_code ignored;
  return std::filesystem::read_symlink(node + "/device", ignored).filename();
}

dev_t NumberOf(const std::string& node) {
  const std::pair<std::string, std::string> halves =
      absl::StrSplit(ReadWord(node + "/dev").value_or(""), ':');
  uint32_t high = 0;
  uint32_t low = 0;
  const bool valid = absl::SimpleAtoi(halves.first, &high) && absl::SimpleAtoi(halves.second, &low);
  return valid ? makedev(high, low) : 0;
}

// /sys shows all of a machine's devices. A container lacks the files of those that it was not
// given, and a device cgroup refuses them with EPERM. A file's own permissions give EACCES.
bool IsWithinReach(const std::string& file) {
  return access(file.c_str(), R_OK) == 0 || errno == EACCES;
}

void AddRenderNodes(const std::string& device_class, const char* stem, const char* files,
                    GpusByNode& gpus) {
  for (const std::string& name : EntriesOf(device_class)) {
    if (!absl::StartsWith(name, stem)) continue;
    const std::string address = BusAddressOf(device_class + name);
    if (!IsAnotherMakersGpu(address) || !IsWithinReach(files + name)) continue;
    gpus[name] = {.address = address, .render_node = NumberOf(device_class + name)};
  }
}

// The file has a line "NAME NUMBER" for each.
uint32_t KfdProperty(const std::string& properties, absl::string_view name) {
  uint32_t value = 0;
  for (absl::string_view line : absl::StrSplit(properties, '\n')) {
    if (absl::ConsumePrefix(&line, absl::StrCat(name, " ")) && absl::SimpleAtoi(line, &value)) {
      return value;
    }
  }
  return 0;
}

// Only KFD knows which partitions exist. Their render nodes are not on the PCI bus.
void AddKfdNodes(GpusByNode& gpus) {
  const std::string nodes = absl::StrCat(kKfdDirectory, "/topology/nodes/");
  for (const std::string& number : EntriesOf(nodes)) {
    // A processor has the id 0, and a GPU that is out of reach does not give its id.
    const std::string id = ReadWord(nodes + number + "/gpu_id").value_or("0");
    if (id == "0") continue;
    const std::string properties = ReadFile(nodes + number + "/properties").value_or("");
    const std::string name = absl::StrCat("renderD", KfdProperty(properties, "drm_render_minor"));
    const uint32_t location = KfdProperty(properties, "location_id");
    gpus[name] = {.address = absl::StrFormat("%04x:%02x:%02x.%x", KfdProperty(properties, "domain"),
                                             location >> 8, location >> 3 & 0x1f, location & 7),
                  .kfd_id = id,
                  .render_node = NumberOf(kDrmClass + name)};
  }
}

// "card0" has an entry such as "card0-DP-1" for each of its connectors.
void NoteOutputs(std::vector<KernelGpu>& gpus) {
  for (const std::string& name : EntriesOf(kDrmClass)) {
    if (!absl::StartsWith(name, "card")) continue;
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(name, absl::MaxSplits('-', 1));
    const auto& [card, connector] = halves;
    const auto gpu = std::ranges::find(gpus, BusAddressOf(kDrmClass + card), &KernelGpu::address);
    if (gpu == gpus.end()) continue;
    if (connector.empty()) {
      gpu->primary_node = NumberOf(kDrmClass + card);
    } else if (!connector.starts_with("Virtual") && !connector.starts_with("Writeback")) {
      gpu->has_outputs = true;
      gpu->has_monitor |= ReadWord(kDrmClass + name + "/status").value_or("") == "connected";
    }
  }
}

}  // namespace

std::vector<KernelGpu> FindKernelGpus() {
  GpusByNode by_node;
  AddRenderNodes(kDrmClass, "renderD", "/dev/dri/", by_node);
  AddRenderNodes(kAccelClass, "accel", "/dev/accel/", by_node);
  AddKfdNodes(by_node);
  std::vector<KernelGpu> gpus;
  gpus.reserve(by_node.size());
  for (auto& entry : by_node) gpus.push_back(std::move(entry.second));
  std::ranges::sort(gpus, {}, &KernelGpu::address);
  if (!gpus.empty()) NoteOutputs(gpus);
  return gpus;
}

}  // namespace allstop::agent

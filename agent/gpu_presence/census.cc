#include "agent/gpu_presence/census.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop::agent {
namespace {

constexpr char kBus[] = "/sys/bus/pci/devices/";

constexpr uint32_t kNvidia = 0x10de;
constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kIntel = 0x8086;
constexpr char kIntelBuiltIn[] = "0000:00:02.0";

// A PCI class has a byte each for the base class, the subclass and the interface.
constexpr uint32_t kDisplayBaseClass = 0x03;
constexpr uint32_t k3dController = 0x0302;
constexpr uint32_t kProcessingAccelerator = 0x1200;

uint32_t Attribute(const std::string& address, const char* name) {
  uint32_t value = 0;
  const std::string text = ReadWord(absl::StrCat(kBus, address, "/", name)).value_or("");
  return absl::SimpleHexAtoi(text, &value) ? value : 0;
}

std::vector<std::string> NamesIn(const std::string& directory) {
  return ListDirectory(directory).value_or(std::vector<std::string>());
}

bool IsNvidiaGpuFile(absl::string_view name) {
  int number = 0;
  return absl::ConsumePrefix(&name, "nvidia") && absl::SimpleAtoi(name, &number);
}

enum class PciKind { kNoGpu, kNvidias, kAnothers };

PciKind KindAt(const std::string& address) {
  const uint32_t kind = Attribute(address, "class") >> 8;
  const bool display = kind >> 8 == kDisplayBaseClass;
  if (!display && kind != kProcessingAccelerator) return PciKind::kNoGpu;
  const uint32_t vendor = Attribute(address, "vendor");
  if (vendor == kNvidia) return PciKind::kNvidias;
  const bool computes = !display || kind == k3dController || vendor == kAmd ||
                        (vendor == kIntel && address != kIntelBuiltIn);
  return computes ? PciKind::kAnothers : PciKind::kNoGpu;
}

}  // namespace

bool IsAnotherMakersGpu(const std::string& address) {
  return KindAt(address) == PciKind::kAnothers;
}

GpuCensus CountGpus() {
  GpuCensus census;
  for (const std::string& address : NamesIn(kBus)) {
    const PciKind kind = KindAt(address);
    if (kind == PciKind::kNvidias) ++census.nvidia;
    if (kind == PciKind::kAnothers) census.others.push_back(address);
  }
  // A sandbox may show the device files without the bus. They can outlast their GPUs, so their
  // number means nothing.
  const std::vector<std::string> files = NamesIn("/dev");
  if (census.nvidia == 0 && std::any_of(files.begin(), files.end(), IsNvidiaGpuFile)) {
    census.nvidia = 1;
  }
  for (const char* path : {"/dev/kfd", "/dev/accel"}) {
    if (census.others.empty() && Exists(path)) census.others.emplace_back(path);
  }
  return census;
}

}  // namespace allstop::agent

#include "agent/resources/gpu_sources/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "common/os/files.h"

namespace allstop::resources {
namespace {

using Handle = void*;

// Of nvmlReturn_t.
constexpr int kNotSupported = 3;
constexpr int kNoPermission = 4;
constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;
constexpr int kDriverNotLoaded = 9;
constexpr int kFunctionNotFound = 13;

// An nvmlProcessInfo_t, in 64-bit words, starts with the pid and the memory. It has three, but some
// releases of the R535 driver write four under the same function names.
constexpr size_t kUsualWords = 3;
constexpr size_t kLongWords = 4;
constexpr uint64_t kNotAvailable = ~uint64_t{0};
constexpr pid_t kHighestPid = 1 << 22;
constexpr unsigned kMostUsers = 1 << 16;

// The first GPUs whose MPS clients the driver lists. Before, their memory is the server's.
constexpr int kVolta = 7;

pid_t PidIn(uint64_t word) { return static_cast<pid_t>(word & 0xffffffff); }

// `words` was all zeros before the library wrote `count` entries to it.
std::optional<size_t> WordsPerEntry(const std::vector<uint64_t>& words, size_t count) {
  const auto has_pids = [&](size_t stride) {
    for (size_t i = 0; i < count; ++i) {
      const pid_t pid = PidIn(words[i * stride]);
      if (pid <= 0 || pid > kHighestPid) return false;
    }
    return true;
  };
  const bool overran = std::any_of(words.begin() + count * kUsualWords, words.end(),
                                   [](uint64_t word) { return word != 0; });
  if (overran && has_pids(kLongWords)) return kLongWords;
  if (has_pids(kUsualWords)) return kUsualWords;
  return std::nullopt;
}

// A process that both computes and draws is in two lists, each time with all of its memory.
void Merge(const GpuUser& user, std::vector<GpuUser>& users) {
  for (GpuUser& known : users) {
    if (known.pid != user.pid) continue;
    known.bytes = std::max(known.bytes, user.bytes);
    known.mps_client |= user.mps_client;
    return;
  }
  users.push_back(user);
}

class Nvml {
 public:
  explicit Nvml(void* library) : library_(library) {}

  // This is what takes seconds. It lasts until the process exits.
  absl::Status Open() const { return Call("nvmlInit_v2"); }

  absl::StatusOr<std::vector<Gpu>> List() const {
    unsigned count = 0;
    RETURN_IF_ERROR(Call("nvmlDeviceGetCount_v2", &count));
    std::vector<Gpu> gpus;
    for (unsigned index = 0; index < count; ++index) {
      Gpu gpu{.index = static_cast<int>(index)};
      std::vector<Gpu> migs;
      gpu.status = Read(gpu, migs);
      gpus.push_back(gpu);
      gpus.insert(gpus.end(), migs.begin(), migs.end());
    }
    return gpus;
  }

 private:
  template <typename... Arguments>
  int Try(const std::string& name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name.c_str()));
    return function == nullptr ? kFunctionNotFound : function(arguments...);
  }

  template <typename... Arguments>
  absl::Status Call(const std::string& name, Arguments... arguments) const {
    return StatusOf(name, Try(name, arguments...));
  }

  absl::Status StatusOf(const std::string& name, int code) const {
    if (code == 0) return absl::OkStatus();
    const auto explain = reinterpret_cast<const char* (*)(int)>(dlsym(library_, "nvmlErrorString"));
    const char* words = explain == nullptr ? nullptr : explain(code);
    const std::string message =
        absl::StrCat(name, ": ", words == nullptr ? "failed" : words, " (NVML error ", code, ")");
    if (code == kDriverNotLoaded) return absl::UnavailableError(message);
    if (code == kNoPermission) return absl::PermissionDeniedError(message);
    if (code == kNotSupported) return absl::UnimplementedError(message);
    return absl::UnknownError(message);
  }

  absl::Status Read(Gpu& gpu, std::vector<Gpu>& migs) const {
    Handle handle = nullptr;
    RETURN_IF_ERROR(
        Call("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(gpu.index), &handle));
    ASSIGN_OR_RETURN(gpu.uuid, UuidOf(handle));
    gpu.gpu_uuid = gpu.uuid;
    // Without it, open files just say nothing about this GPU.
    if (unsigned number = 0; Try("nvmlDeviceGetMinorNumber", handle, &number) == 0) {
      gpu.minor_number = static_cast<int>(number);
    }
    RETURN_IF_ERROR(ReadMigs(handle, gpu, migs));
    absl::Status status = ReadUsers(handle, gpu.users);
    gpu.only_by_mig = absl::IsPermissionDenied(status) && !migs.empty();
    for (const Gpu& mig : migs) {
      for (const GpuUser& user : mig.users) {
        std::erase_if(gpu.users, [&](const GpuUser& other) { return other.pid == user.pid; });
      }
    }
    return status;
  }

  absl::Status ReadMigs(Handle handle, const Gpu& gpu, std::vector<Gpu>& migs) const {
    unsigned enabled = 0;
    unsigned pending = 0;
    const int code = Try("nvmlDeviceGetMigMode", handle, &enabled, &pending);
    // A GPU or a driver from before MIG. If that were wrong, the GPU's own lists would fail.
    if (code == kNotSupported || code == kFunctionNotFound) return absl::OkStatus();
    RETURN_IF_ERROR(StatusOf("nvmlDeviceGetMigMode", code));
    unsigned slots = 0;
    if (enabled != 0) RETURN_IF_ERROR(Call("nvmlDeviceGetMaxMigDeviceCount", handle, &slots));
    for (unsigned slot = 0; slot < slots; ++slot) {
      Handle device = nullptr;
      const int found = Try("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot, &device);
      if (found == kNotFound) continue;
      RETURN_IF_ERROR(StatusOf("nvmlDeviceGetMigDeviceHandleByIndex", found));
      Gpu mig = gpu;
      ASSIGN_OR_RETURN(mig.uuid, UuidOf(device));
      mig.status = ReadUsers(device, mig.users);
      migs.push_back(mig);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> UuidOf(Handle handle) const {
    std::array<char, 128> uuid{};
    RETURN_IF_ERROR(
        Call("nvmlDeviceGetUUID", handle, uuid.data(), static_cast<unsigned>(uuid.size() - 1)));
    return std::string(uuid.data());
  }

  absl::Status ReadUsers(Handle handle, std::vector<GpuUser>& users) const {
    absl::Status status = ReadList("Compute", handle, users);
    status.Update(ReadList("Graphics", handle, users));
    const absl::Status mps = ReadList("MPSCompute", handle, users);
    if (!absl::IsUnimplemented(mps) || !IsBeforeVolta(handle)) status.Update(mps);
    return status;
  }

  bool IsBeforeVolta(Handle handle) const {
    int generation = 0;
    int revision = 0;
    return Try("nvmlDeviceGetCudaComputeCapability", handle, &generation, &revision) == 0 &&
           generation < kVolta;
  }

  absl::Status ReadList(const std::string& kind, Handle handle, std::vector<GpuUser>& users) const {
    std::string name = "nvmlDeviceGet" + kind + "RunningProcesses_v3";
    if (dlsym(library_, name.c_str()) == nullptr) name.back() = '2';
    // The list can grow between two calls.
    for (unsigned room = 64; room <= kMostUsers;) {
      std::vector<uint64_t> words(room * 2 * kLongWords);  // With a margin for longer ones yet.
      unsigned count = room;
      const int code = Try(name, handle, &count, static_cast<void*>(words.data()));
      if (code == kInsufficientSize || (code == 0 && count > room)) {
        room = 2 * std::clamp(count, room, kMostUsers);
        continue;
      }
      RETURN_IF_ERROR(StatusOf(name, code));
      const std::optional<size_t> stride = WordsPerEntry(words, count);
      if (!stride) return Refused(name, " gave a list in an unknown layout");
      for (size_t i = 0; i < count; ++i) {
        GpuUser user{.pid = PidIn(words[i * *stride]), .mps_client = kind == "MPSCompute"};
        if (const uint64_t bytes = words[i * *stride + 1]; bytes != kNotAvailable) {
          user.bytes = bytes;
        }
        Merge(user, users);
      }
      return absl::OkStatus();
    }
    return StatusOf(name, kInsufficientSize);
  }

  void* library_;
};

absl::StatusOr<std::vector<Gpu>> LoadAndList() {
  static void* opened = nullptr;
  if (opened == nullptr) {
    void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (library == nullptr) return absl::UnavailableError(absl::StrCat("no NVML: ", dlerror()));
    RETURN_IF_ERROR(Nvml(library).Open());
    opened = library;
  }
  return Nvml(opened).List();
}

}  // namespace

absl::StatusOr<std::vector<Gpu>> ListNvidiaGpus() {
  // Some builds of the library print warnings, and standard output is for the helper's response.
  const Fd output(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  if (!output.valid() || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return ErrnoError("dup");
  absl::StatusOr<std::vector<Gpu>> gpus = LoadAndList();
  (void)std::fflush(stdout);
  if (dup2(output.get(), STDOUT_FILENO) < 0) return ErrnoError("dup");
  return gpus;
}

bool MeansNoDriver(const absl::Status& status) {
  // A sandbox may show the device without the module, and WSL has a device of its own.
  const std::array signs = {"/proc/driver/nvidia", "/sys/module/nvidia", "/dev/nvidiactl",
                            "/dev/dxg"};
  return absl::IsUnavailable(status) && std::none_of(signs.begin(), signs.end(), Exists);
}

}  // namespace allstop::resources

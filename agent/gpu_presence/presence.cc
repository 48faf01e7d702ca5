#include "agent/gpu_presence/presence.h"

#include <dlfcn.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "agent/gpu_presence/census.h"
#include "agent/gpu_presence/kernel_gpus.h"
#include "common/os/files.h"

namespace allstop::agent {
namespace {

// Where the dynamic loader looks beside its cache: LD_LIBRARY_PATH and the system's own.
std::optional<std::vector<std::string>> LibraryDirectories() {
  void* self = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (self == nullptr || dlinfo(self, RTLD_DI_SERINFOSIZE, &sizes) != 0) return std::nullopt;
  std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(self, RTLD_DI_SERINFO, room.data()) != 0) return std::nullopt;
  std::vector<std::string> directories;
  const Dl_serpath* paths = room.front().dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) directories.emplace_back(paths[i].dls_name);
  return directories;
}

// To load a library runs its code, which may hang or crash, so that is left to the helper. A wrong
// "no" would skip a check, so a doubt means "yes", and so does a file that cannot be loaded.
bool MayHaveLibrary(const std::string& name) {
  const std::optional<std::vector<std::string>> directories = LibraryDirectories();
  if (!directories) return true;
  for (const std::string& directory : *directories) {
    if (Exists(absl::StrCat(directory, "/", name))) return true;
  }
  const absl::StatusOr<std::string> cache = ReadFile("/etc/ld.so.cache");
  return cache.ok() ? absl::StrContains(*cache, name) : !absl::IsNotFound(cache.status());
}

}  // namespace

// A job may find NVIDIA's libraries on a path of its own, so the device counts without them. The
// driver may also be installed while the job runs, so the card does too.
bool MayHaveGpus() {
  return Exists("/dev/nvidiactl") || MayHaveLibrary("libnvidia-ml.so.1") ||
         !FindKernelGpus().empty() || CountGpus().nvidia > 0;
}

}  // namespace allstop::agent

#include "agent/keeper/driver/mount_namespaces.h"

#include <sys/stat.h>

#include "common/base/find.h"
#include "common/os/files.h"
#include "common/os/proc.h"
#include "common/os/process.h"

namespace allstop::agent {

uint64_t MountNamespaces::Pin(pid_t pid) {
  absl::StatusOr<Fd> file = Open(ProcPath(pid, "ns/mnt"), O_RDONLY);
  struct stat about {};
  if (!file.ok() || fstat(file->get(), &about) != 0 || IsOwnMountNamespace(about.st_ino)) return 0;
  pinned_.try_emplace(about.st_ino, *std::move(file));
  return about.st_ino;
}

int MountNamespaces::Get(uint64_t inode) const {
  const Fd* file = Find(pinned_, inode);
  return file == nullptr ? -1 : file->get();
}

void MountNamespaces::KeepOnly(const std::set<uint64_t>& inodes) {
  std::erase_if(pinned_, [&](const auto& one) { return !inodes.contains(one.first); });
}

}  // namespace allstop::agent

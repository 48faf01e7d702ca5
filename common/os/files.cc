#include "common/os/files.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>

namespace allstop {
namespace {

absl::StatusOr<std::vector<std::string>> List(const std::string& path, bool only_directories) {
  const auto close_directory = [](DIR* directory) { closedir(directory); };
  const std::unique_ptr<DIR, decltype(close_directory)> directory(opendir(path.c_str()));
  if (!directory) return ErrnoError(absl::StrCat("open ", path));
  std::vector<std::string> names;
  while (const dirent* entry = readdir(directory.get())) {
    const absl::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    if (!only_directories || entry->d_type == DT_DIR) names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

flock WholeFile() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

}  // namespace

absl::StatusOr<Fd> Open(const std::string& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd.valid()) return ErrnoError(absl::StrCat("open ", path));
  return fd;
}

absl::StatusOr<std::string> ReadAll(int fd, size_t limit) {
  std::string content;
  std::array<char, 8192> buffer;
  while (content.size() <= limit) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count < 0) return ErrnoError("read");
    if (count == 0) break;
    content.append(buffer.data(), count);
  }
  return content;
}

absl::Status WriteAll(int fd, absl::string_view data) {
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, data.data(), data.size()));
    if (count < 0) return ErrnoError("write");
    data.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  ASSIGN_OR_RETURN(const Fd fd, Open(path, O_RDONLY));
  absl::StatusOr<std::string> content = ReadAll(fd.get());
  if (!content.ok()) return Annotate(content.status(), path);
  return content;
}

absl::Status WriteExisting(const std::string& path, absl::string_view data) {
  ASSIGN_OR_RETURN(const Fd fd, Open(path, O_WRONLY));
  return Annotate(WriteAll(fd.get(), data), path);
}

absl::Status ReplaceFile(const std::string& path, absl::string_view data, mode_t mode,
                         Durability durability) {
  const std::string draft = absl::StrCat(path, ".new", gettid());
  const absl::Status status = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Fd fd, Open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode));
    RETURN_IF_ERROR(Annotate(WriteAll(fd.get(), data), path));
    if (durability == Durability::kUntilReboot) {
      if (rename(draft.c_str(), path.c_str()) == 0) return absl::OkStatus();
      return ErrnoError(absl::StrCat("rename to ", path));
    }
    if (fsync(fd.get()) != 0) return ErrnoError(absl::StrCat("fsync ", path));
    return RenameSynced(draft, path);
  }();
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

absl::Status RenameSynced(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) != 0) return ErrnoError(absl::StrCat("rename to ", to));
  ASSIGN_OR_RETURN(const Fd directory, Open(DirectoryOf(to), O_RDONLY | O_DIRECTORY));
  if (fsync(directory.get()) != 0) return ErrnoError(absl::StrCat("fsync ", DirectoryOf(to)));
  return absl::OkStatus();
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

absl::Status MakeDirectories(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  if (errno == ENOENT && DirectoryOf(path) != path) {
    RETURN_IF_ERROR(MakeDirectories(DirectoryOf(path), 0755));
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  }
  return ErrnoError(absl::StrCat("mkdir ", path));
}

absl::Status MakeSharedDirectory(const std::string& path, mode_t mode) {
  RETURN_IF_ERROR(MakeDirectories(path));
  return chmod(path.c_str(), mode) == 0 ? absl::OkStatus() : ErrnoError("chmod " + path);
}

absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path) {
  return List(path, /*only_directories=*/false);
}

absl::StatusOr<std::vector<std::string>> ListSubdirectories(const std::string& path) {
  return List(path, /*only_directories=*/true);
}

std::string DirectoryOf(const std::string& path) {
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string AbsolutePath(const std::string& path, const std::string& base) {
  std::error_code ignored;
  std::string absolute =
      std::filesystem::absolute(std::filesystem::path(base) / path, ignored).lexically_normal();
  if (absolute.size() > 1 && absolute.back() == '/') absolute.pop_back();
  return absolute;
}

// A POSIX lock, unlike flock, is not inherited over fork, and tells who holds it.
absl::StatusOr<Fd> LockDirectory(const std::string& directory) {
  RETURN_IF_ERROR(MakeDirectories(directory));
  ASSIGN_OR_RETURN(Fd fd, Open(directory + "/lock", O_RDWR | O_CREAT));
  flock lock = WholeFile();
  if (fcntl(fd.get(), F_SETLK, &lock) == 0) return fd;
  if (errno != EAGAIN && errno != EACCES) return ErrnoError(absl::StrCat("lock ", directory));
  return Refused(directory, " is in use by process ", DirectoryOwner(directory),
                 "; stop that one first, or use another directory");
}

pid_t DirectoryOwner(const std::string& directory) {
  const absl::StatusOr<Fd> fd = Open(directory + "/lock", O_RDONLY);
  flock lock = WholeFile();
  if (!fd.ok() || fcntl(fd->get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return 0;
  return lock.l_pid;
}

absl::StatusOr<Fd> MemoryFile(absl::string_view content) {
  Fd fd(memfd_create("allstop", MFD_CLOEXEC));
  if (!fd.valid()) return ErrnoError("memfd_create");
  RETURN_IF_ERROR(WriteAll(fd.get(), content));
  if (lseek(fd.get(), 0, SEEK_SET) != 0) return ErrnoError("lseek");
  return fd;
}

}  // namespace allstop

#include "common/os/input_file.h"

#include <array>
#include <cerrno>

#include "common/os/files.h"

namespace allstop {

absl::StatusOr<std::string> ReadInput(int fd, const std::string& name, size_t limit_mib) {
  std::string content;
  std::array<char, 8192> buffer;
  while (content.size() <= limit_mib << 20) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count < 0) return ErrnoError("read " + name);
    if (count == 0) return content;
    content.append(buffer.data(), count);
  }
  return Invalid(name, ": the file is larger than the limit of ", limit_mib, " MiB");
}

absl::StatusOr<std::string> ReadInputFile(const std::string& path, size_t limit_mib) {
  ASSIGN_OR_RETURN(const Fd fd, Open(path, O_RDONLY));
  return ReadInput(fd.get(), path, limit_mib);
}

}  // namespace allstop

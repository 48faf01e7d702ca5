#include "common/os/input_file.h"

#include "absl/strings/ascii.h"
#include "common/os/files.h"

namespace allstop {

absl::StatusOr<std::string> ReadInput(int fd, const std::string& name, size_t limit_mib) {
  absl::StatusOr<std::string> content = ReadAll(fd, limit_mib << 20);
  if (!content.ok()) return Annotate(content.status(), name);
  if (content->size() <= limit_mib << 20) return content;
  return Invalid(name, ": the file is larger than the limit of ", limit_mib, " MiB");
}

absl::StatusOr<std::string> ReadInputFile(const std::string& path, size_t limit_mib) {
  ASSIGN_OR_RETURN(const Fd fd, Open(path, O_RDONLY));
  return ReadInput(fd.get(), path, limit_mib);
}

absl::StatusOr<std::string> ReadWord(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string content, ReadInputFile(path));
  return std::string(absl::StripAsciiWhitespace(content));
}

}  // namespace allstop

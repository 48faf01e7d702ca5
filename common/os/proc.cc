#include "common/os/proc.h"

#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"

namespace allstop {
namespace {

absl::StatusOr<std::vector<int>> ListNumbers(const std::string& directory) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory));
  std::vector<int> numbers;
  for (const std::string& name : names) {
    if (int number = 0; absl::SimpleAtoi(name, &number)) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

absl::StatusOr<std::vector<pid_t>> ListPids() { return ListNumbers("/proc"); }

std::string ProcPath(pid_t pid, absl::string_view name) {
  return absl::StrCat("/proc/", pid, "/", name);
}

std::string ReadProc(pid_t pid, absl::string_view name) {
  return ReadFile(ProcPath(pid, name)).value_or("");
}

std::string ReadProcLink(pid_t pid, absl::string_view name) {
  std::error_code ignored;
  return std::filesystem::read_symlink(ProcPath(pid, name), ignored);
}

std::string VariableOf(pid_t pid, absl::string_view name) {
  const std::string variables = ReadProc(pid, "environ");
  for (absl::string_view variable : absl::StrSplit(variables, '\0')) {
    if (absl::ConsumePrefix(&variable, name) && absl::ConsumePrefix(&variable, "=")) {
      return std::string(variable);
    }
  }
  return "";
}

absl::StatusOr<std::vector<int>> ListProc(pid_t pid, absl::string_view name) {
  return ListNumbers(ProcPath(pid, name));
}

std::vector<uint32_t> StatusNumbers(absl::string_view status, absl::string_view key) {
  std::vector<uint32_t> numbers;
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    if (!absl::ConsumePrefix(&line, key) || !absl::ConsumePrefix(&line, ":")) continue;
    for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t"))) {
      if (uint32_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
  }
  return numbers;
}

}  // namespace allstop

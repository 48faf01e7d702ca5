#include "common/os/command_lines.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/path.h"
#include "common/os/proc.h"

namespace allstop {

// Reading a command line waits for a lock that a thread in uninterruptible sleep may hold.
std::vector<std::string> CommandLineOf(pid_t pid) {
  constexpr size_t kLongest = 4096;
  for (const pid_t thread : ListProc(pid, "task").value_or(std::vector<int>())) {
    if (ReadProcessStat(thread).value_or(ProcessStat()).state == 'D') return {};
  }
  const std::string line = ReadOfLiveThread(pid, "cmdline").substr(0, kLongest);
  return absl::StrSplit(absl::StripSuffix(line, absl::string_view("", 1)), '\0');
}

// A Python script goes by its own name only if its first line names the interpreter, which pip and
// conda do not always arrange. A large process is no tool, and may be hanging in a GPU's driver.
std::string ProgramOf(pid_t pid, const ProcessStat& stat) {
  constexpr int64_t kLarge = 256 << 20;
  if (!stat.name.starts_with("python") || stat.resident_bytes >= kLarge) return stat.name;
  const std::vector<std::string> words = CommandLineOf(pid);
  return words.size() < 2 ? stat.name : BaseName(words[1]);
}

}  // namespace allstop

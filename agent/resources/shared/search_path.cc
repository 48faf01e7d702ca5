#include "agent/resources/shared/search_path.h"

#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

namespace fs = std::filesystem;

// Nobody can make a directory here.
constexpr char kNotePrefix[] = "/proc/allstop-shim/";
// A program may rightly call its own name with other arguments, as ssh does for a jump host. One
// that has done so this often is a wrapper that changes the arguments and hands the call back.
constexpr int kDeepestNesting = 8;

bool IsNote(const std::string& entry) { return absl::StartsWith(entry, kNotePrefix); }

std::vector<std::string> PathEntries() { return absl::StrSplit(GetEnv("PATH"), ':'); }

std::string Digest(const std::string& text) {
  return absl::StrCat(absl::Hex(std::hash<std::string>()(text)));
}

std::string NotesOf(const std::string& program) {
  return absl::StrCat(kNotePrefix, Digest(program), "/");
}

std::string Note(const std::string& program, const Argv& arguments) {
  return NotesOf(program) + Digest(absl::StrJoin(arguments, std::string(1, '\0')));
}

}  // namespace

NextProgram FindNextProgram(const std::string& name, const Argv& arguments) {
  const std::vector<std::string> entries = PathEntries();
  const std::vector<std::string> paths = Candidates(name, OwnEnvironment());
  // What is ahead of this shim on the PATH may be a wrapper that has called it.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* own = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  auto path = std::find(paths.begin(), paths.end(), own == nullptr ? "" : own);
  bool again = false;
  for (path = path == paths.end() ? paths.begin() : path; path != paths.end(); ++path) {
    std::error_code ignored;
    if (!fs::is_regular_file(*path, ignored) || access(path->c_str(), X_OK) != 0 ||
        LeadsToHelper(*path)) {
      continue;
    }
    const std::string program = AbsolutePath(*path);
    const auto calls = std::count_if(entries.begin(), entries.end(), [&](const std::string& entry) {
      return absl::StartsWith(entry, NotesOf(program));
    });
    if (std::count(entries.begin(), entries.end(), Note(program, arguments)) > 0) {
      again = true;
    } else if (calls < kDeepestNesting) {
      return {program, again};
    }
  }
  return {};
}

void NoteCall(const std::string& program, const Argv& arguments) {
  if (RuntimeDirectoriesOnPath().empty()) return;
  setenv("PATH", absl::StrCat(GetEnv("PATH"), ":", Note(program, arguments)).c_str(), 1);
}

std::string PathWithoutNotes() {
  std::vector<std::string> entries = PathEntries();
  std::erase_if(entries, IsNote);
  return absl::StrJoin(entries, ":");
}

void TakeShimsOffPath() {
  std::vector<std::string> entries = PathEntries();
  if (std::erase_if(entries, IsShimDirectory) + std::erase_if(entries, IsNote) > 0) {
    setenv("PATH", absl::StrJoin(entries, ":").c_str(), 1);
  }
}

void HideShims() {
  TakeShimsOffPath();
  UndoRedirections();
  unsetenv(kRuntimeDirectoriesVariable);
  const std::string own = GetEnv(kOwnBashEnvVariable);
  unsetenv(kOwnBashEnvVariable);
  if (!GetEnv("BASH_ENV").ends_with(BashEnvPath(""))) return;
  own.empty() ? unsetenv("BASH_ENV") : setenv("BASH_ENV", own.c_str(), 1);
}

}  // namespace allstop::resources

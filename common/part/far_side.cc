#include "common/part/far_side.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "common/os/files.h"

namespace allstop {
namespace {

constexpr absl::string_view kAnswerPrefix = "allstop-answer:";

// With `exec`, the far side takes the shell's place as the session's leader.
std::string FarCommandPrefix() { return absl::StrCat("exec allstop ", kFarSideWord, " "); }

}  // namespace

std::string AsWord(const Message& message) {
  return absl::WebSafeBase64Escape(message.SerializeAsString());
}

bool FromWord(absl::string_view word, Message& message) {
  std::string bytes;
  return absl::WebSafeBase64Unescape(word, &bytes) && message.ParseFromString(bytes);
}

std::string FarCommand(const wire::FarRequest& request) {
  return FarCommandPrefix() + AsWord(request);
}

bool IsFarCommand(absl::string_view command) {
  return absl::StartsWith(command, FarCommandPrefix());
}

std::string AnswerLine(const wire::FarAnswer& answer) {
  return absl::StrCat(kAnswerPrefix, AsWord(answer), "\n");
}

std::optional<wire::FarAnswer> FindAnswer(absl::string_view output) {
  const size_t start = output.rfind(kAnswerPrefix);
  if (start == absl::string_view::npos) return std::nullopt;
  output.remove_prefix(start + kAnswerPrefix.size());
  const size_t end = output.find('\n');
  wire::FarAnswer answer;
  if (end == absl::string_view::npos || !FromWord(output.substr(0, end), answer)) {
    return std::nullopt;
  }
  return answer;
}

absl::Duration FarLease(const wire::JobOrigin& origin) {
  return std::max(2 * FromProto(origin.lease()), absl::Seconds(10));
}

absl::Duration FarRenewalInterval(const wire::JobOrigin& origin) {
  return std::min(FarLease(origin) / 8, absl::Seconds(30));
}

// A socket's path is short, and each login has to find the same place, so $TMPDIR will not do.
absl::StatusOr<std::string> SshDirectory() {
  absl::Status status;
  for (const char* parent : {"/tmp", "/dev/shm"}) {
    const std::string path = absl::StrCat(parent, "/allstop-ssh-", geteuid());
    // A command that switches to another account still has to reach its part's job socket.
    if (mkdir(path.c_str(), 0700) == 0) chmod(path.c_str(), 0711);
    struct stat about {};
    if (lstat(path.c_str(), &about) != 0) {
      status.Update(Refused("cannot make ", path));
    } else if (!S_ISDIR(about.st_mode) || about.st_uid != geteuid()) {
      status.Update(Refused(path, " is another user's"));
    } else {
      return path;
    }
  }
  return status;
}

// Each name has a byte of one file, so that no files pile up.
absl::StatusOr<Fd> LockInSshDirectory(const std::string& directory, const std::string& name) {
  ASSIGN_OR_RETURN(Fd file, Open(directory + "/lock", O_RDWR | O_CREAT));
  struct flock byte {};
  byte.l_type = F_WRLCK;
  byte.l_start = static_cast<off_t>(std::hash<std::string>()(name) >> 2);
  byte.l_len = 1;
  if (TEMP_FAILURE_RETRY(fcntl(file.get(), F_SETLKW, &byte)) != 0) return ErrnoError("lock");
  return file;
}

}  // namespace allstop

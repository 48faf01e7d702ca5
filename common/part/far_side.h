// What the two ends of a job's ssh agree on, beside ssh.proto. The near side is the shim and the
// driver in allstop-helper, and the far side is `allstop far-side REQUEST`.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "allstop/internal/v1/ssh.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/os/fd.h"

namespace allstop {

inline constexpr char kFarSideWord[] = "far-side";

// What ssh exits with when it has failed itself.
inline constexpr int kSshFailure = 255;

// One word that needs no quoting in any shell.
std::string AsWord(const Message& message);
bool FromWord(absl::string_view word, Message& message);

// The remote command that makes a request.
std::string FarCommand(const wire::FarRequest& request);
bool IsFarCommand(absl::string_view command);

// The far shell's start-up files may print anything around the answer.
std::string AnswerLine(const wire::FarAnswer& answer);
std::optional<wire::FarAnswer> FindAnswer(absl::string_view output);

// A standalone part on the far side ends by itself once the near side has not renewed it for this
// long. An outage shorter than the job's own lease must not come to that.
absl::Duration FarLease(const wire::JobOrigin& origin);
absl::Duration FarRenewalInterval(const wire::JobOrigin& origin);

// This account's directory for the sockets of the near side and the parts of the far side.
absl::StatusOr<std::string> SshDirectory();

// Waits until no other process has the lock of that name there, and holds it while the result is
// open.
absl::StatusOr<Fd> LockInSshDirectory(const std::string& directory, const std::string& name);

// Where a standalone keeper on the far side leaves its last PartProgress. The near side may come to
// ask only later, and would have to take a part that has left no trace for unknown.
inline constexpr char kLastProgressSuffix[] = ".last";

}  // namespace allstop

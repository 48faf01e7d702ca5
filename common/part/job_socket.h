// Calling a keeper on its job socket, from within the job or from its agent.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/caller.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/os/subprocess.h"

namespace allstop {

// Lists the runtime directories of the parts that a process is in, innermost first, with ':'
// between.
inline constexpr char kRuntimeDirectoriesVariable[] = "ALLSTOP_DOORS";

// Keeps the job's own BASH_ENV, while that names the script that restores a login shell's PATH.
inline constexpr char kOwnBashEnvVariable[] = "ALLSTOP_BASH_ENV";

// A keeper's refusal of a caller who is neither of the part's account nor in its tree.
inline constexpr char kAnotherUsersPart[] = "the part is another user's";

// The runtime directories in this process's own environment.
std::vector<std::string> OwnRuntimeDirectories();

// The shimmed programs that the environment's PATH has.
std::vector<std::string> ShimsFor(const Environment& environment);

// It blocks. UNAVAILABLE means that no keeper has been there for `patience`, which by default is
// enough for one that is being replaced.
absl::StatusOr<wire::JobSocketResponse> CallKeeper(const std::string& runtime_directory,
                                                   const wire::JobSocketRequest& request,
                                                   absl::Duration patience = absl::Seconds(5));

// Returns once the keeper has the attachment on record, and if need be the head.
absl::StatusOr<wire::JobSocketResponse> AskKeeper(const std::string& runtime_directory,
                                                  const wire::Attachment& attachment);
inline absl::Status Attach(const std::string& runtime_directory,
                           const wire::Attachment& attachment) {
  return AskKeeper(runtime_directory, attachment).status();
}

// For a wire::Launch that its caller will withdraw.
uint64_t NewLaunchId();

// Has the keeper send a signal that does not end the job. It is tried only once.
v1::SignalJobResponse::Result NotifyPart(const std::string& runtime_directory,
                                         const v1::SignalJobRequest& request);

// For a part that this process has given resources. Returns once the heads of the parts around it
// know if those now reach beyond the node.
// Another user's part knows nothing of them.
absl::Status AwaitOuterHeads(const std::string& runtime_directory);

// Leaves out the largest variables if it would not fit a packet otherwise.
wire::ExecContext MakeExecContext(const Environment& environment, const std::string& directory);
Environment EnvironmentOf(const wire::ExecContext& context);

}  // namespace allstop

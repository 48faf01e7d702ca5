#include "cli/commands/attempts.h"

#include <algorithm>
#include <utility>

#include "cli/output/terminal.h"
#include "common/base/duration.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

bool IsUsedUp(const absl::Status& refusal) {
  return absl::IsAlreadyExists(refusal) || ReasonOf(refusal) == reason::kJobCancelled;
}

}  // namespace

absl::Status StartAttempt(const AttemptOptions& options, std::string& job_id, v1::JobSpec& spec,
                          const std::function<absl::Status()>& start,
                          const std::function<absl::Status(absl::Duration)>& sleep) {
  if (!options.number) {
    absl::Status status = start();
    if (!IsUsedUp(status)) return status;
    return absl::AlreadyExistsError(absl::StrCat(status.message(), "; for retries, see --attempt"));
  }
  v1::Attempt& attempt = *spec.mutable_attempt();
  attempt.set_name(job_id);
  attempt.set_number(*options.number);
  const BootTime deadline = BootNow() + options.timeout;
  std::string awaited;
  for (absl::Duration pause = absl::Milliseconds(20);;) {
    job_id = absl::StrCat(attempt.name(), ".", attempt.number());
    absl::Status status = start();
    if (options.next && IsUsedUp(status)) {
      attempt.set_number(attempt.number() + 1);
      continue;
    }
    if (ReasonOf(status) != reason::kEarlierAttempt) return status;
    if (BootNow() >= deadline) {
      return Refused(job_id, " was not started within ", ShowDuration(options.timeout), ", since ",
                     status.message(), "; see `allstop status`");
    }
    if (std::exchange(awaited, MessageOf(status)) != status.message())
      Note("waiting, since ", awaited);
    if (!sleep(pause).ok()) return Refused("interrupted, so ", job_id, " was not started");
    pause = std::min(2 * pause, absl::Milliseconds(500));
  }
}

}  // namespace allstop::cli

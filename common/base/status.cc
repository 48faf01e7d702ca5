#include "common/base/status.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/cord.h"

namespace allstop {
namespace {

constexpr char kReasonPayload[] = "allstop/reason";

}  // namespace

void CheckFailed(const char* condition, const char* file, int line) {
  (void)std::fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
  std::abort();
}

absl::Status ErrnoError(absl::string_view what) { return absl::ErrnoToStatus(errno, what); }

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return WithReason({status.code(), absl::StrCat(context, ": ", status.message())},
                    ReasonOf(status));
}

absl::Status WithReason(absl::Status status, absl::string_view reason) {
  if (!reason.empty()) status.SetPayload(kReasonPayload, absl::Cord(reason));
  return status;
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonPayload).value_or(absl::Cord()));
}

absl::Status StatusFrom(int code, absl::string_view message, absl::string_view reason) {
  const absl::Status status(
      code == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(code), message);
  return reason.empty() ? status : WithReason(status, reason);
}

}  // namespace allstop

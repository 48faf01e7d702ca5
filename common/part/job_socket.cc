#include "common/part/job_socket.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/files.h"

namespace allstop {
namespace {

// Longer than a keeper gives the helper for a first look.
constexpr absl::Duration kAnswerTime = absl::Seconds(40);
constexpr size_t kLargestEnvironment = 128 << 10;

// UNAVAILABLE if no keeper is there.
absl::StatusOr<wire::JobSocketResponse> Call(const std::string& runtime_directory,
                                             const wire::JobSocketRequest& request) {
  const absl::StatusOr<Fd> socket = ConnectForPackets(JobSocketPath(runtime_directory));
  if (!socket.ok()) return absl::UnavailableError(socket.status().message());
  if (!SendPacket(*socket, request) && errno == EMSGSIZE)
    return Invalid("the resources are too large");
  wire::JobSocketResponse response;
  Received received = Received::kNothing;
  do {
    received = AwaitPacket(*socket, response, kAnswerTime);
  } while (received == Received::kMessage && response.delayed());
  if (received == Received::kClosed) return absl::UnavailableError("it has hung up");
  if (received == Received::kNothing) {
    return absl::DeadlineExceededError("the part's keeper does not answer");
  }
  if (!response.error().empty()) return Refused(response.error());
  return response;
}

}  // namespace

uint64_t NewLaunchId() { return std::stoull(RandomHex(8), nullptr, 16) | 1; }

std::vector<std::string> OwnRuntimeDirectories() {
  return absl::StrSplit(GetEnv(kRuntimeDirectoriesVariable), ':', absl::SkipEmpty());
}

std::vector<std::string> ShimsFor(const Environment& environment) {
  std::vector<std::string> found;
  for (const std::string& program : ShimmedPrograms()) {
    const std::vector<std::string> paths = Candidates(program, environment);
    const auto runs = [](const std::string& path) { return access(path.c_str(), X_OK) == 0; };
    if (std::any_of(paths.begin(), paths.end(), runs)) found.push_back(program);
  }
  return found;
}

absl::StatusOr<wire::JobSocketResponse> CallKeeper(const std::string& runtime_directory,
                                                   const wire::JobSocketRequest& request,
                                                   absl::Duration patience) {
  for (const BootTime give_up = BootNow() + patience;;) {
    absl::StatusOr<wire::JobSocketResponse> answer = Call(runtime_directory, request);
    if (!absl::IsUnavailable(answer.status())) return answer;
    if (BootNow() >= give_up) return Annotate(answer.status(), "cannot reach the part's keeper");
    absl::SleepFor(absl::Milliseconds(50));
  }
}

absl::StatusOr<wire::JobSocketResponse> AskKeeper(const std::string& runtime_directory,
                                                  const wire::Attachment& attachment) {
  wire::JobSocketRequest request;
  *request.mutable_attach() = attachment;
  return CallKeeper(runtime_directory, request);
}

v1::SignalJobResponse::Result NotifyPart(const std::string& runtime_directory,
                                         const v1::SignalJobRequest& request) {
  wire::JobSocketRequest call;
  *call.mutable_signal() = request;
  const auto response = CallKeeper(runtime_directory, call, absl::ZeroDuration());
  if (response.ok()) return response->signalled();
  v1::SignalJobResponse::Result failed;
  failed.set_error(MessageOf(response.status()));
  return failed;
}

absl::Status AwaitOuterHeads(const std::string& runtime_directory) {
  wire::Attachment attachment;
  attachment.set_await_head(true);
  for (const std::string& outer :
       EnclosingParts(runtime_directory, GetEnv(kRuntimeDirectoriesVariable))) {
    const absl::Status told = Attach(outer, attachment);
    if (told.message() != kAnotherUsersPart) RETURN_IF_ERROR(told);
  }
  return absl::OkStatus();
}

wire::ExecContext MakeExecContext(const Environment& environment, const std::string& directory) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(absl::StrCat(name, "=", value));
  std::stable_sort(variables.begin(), variables.end(),
                   [](const auto& a, const auto& b) { return a.size() < b.size(); });
  wire::ExecContext context;
  context.set_directory(directory);
  size_t total = 0;
  for (std::string& variable : variables) {
    if ((total += variable.size()) > kLargestEnvironment) break;
    context.add_environment(std::move(variable));
  }
  return context;
}

Environment EnvironmentOf(const wire::ExecContext& context) {
  Environment environment;
  for (const std::string& variable : context.environment()) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(variable, absl::MaxSplits('=', 1));
    environment[halves.first] = halves.second;
  }
  return environment;
}

}  // namespace allstop

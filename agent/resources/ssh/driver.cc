// Stops and checks a standalone part on another machine. Towards its keeper this plays the agent:
// it renews the lease while the job runs, and orders the ladder when the job ends.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/resources/shared/cli.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/ssh/command_line.h"
#include "agent/resources/ssh/shim.h"
#include "common/model/outcome.h"
#include "common/model/tracked_resources.h"
#include "common/part/far_side.h"

namespace allstop::resources {
namespace {

using Request = wire::HelperRequest;

absl::StatusOr<wire::FarAnswer> SendOrder(Argv program, const wire::FarRequest& order,
                                          wire::HelperResponse& response) {
  absl::StatusOr<RunResult> result = Cli(program).Run({FarCommand(order)});
  // A master takes minutes to give up on a connection that has died.
  if (absl::IsDeadlineExceeded(result.status())) {
    program.insert(program.end() - 1, {"-S", "none"});
    result = Cli(program).Run({FarCommand(order)});
  }
  RETURN_IF_ERROR(result.status());
  const std::optional<wire::FarAnswer> answer = FindAnswer(result->output);
  if (!answer) {
    response.mutable_check()->set_permanent(absl::StrContains(result->errors, "Permission denied"));
    return result->AsError("ssh");
  }
  if (answer->code() == 0) return *answer;
  response.mutable_check()->set_permanent(answer->code() ==
                                          static_cast<int>(absl::StatusCode::kNotFound));
  return Refused(answer->error());
}

// The far receipt has totals, and a response only what is new.
void PassOn(const v1::Receipt& far, const std::string& destination,
            wire::HelperResponse& response) {
  v1::Receipt counted;
  counted.ParseFromString(response.memory());
  response.set_signalled_count(std::max(far.signalled_count() - counted.signalled_count(), 0));
  response.set_killed_count(std::max(far.killed_count() - counted.killed_count(), 0));
  counted.set_signalled_count(far.signalled_count());
  counted.set_killed_count(far.killed_count());
  response.set_memory(counted.SerializeAsString());
  for (const std::string& warning : far.warnings()) {
    response.add_warnings(absl::StrCat(destination, ": ", warning));
  }
  for (const std::string& work : far.handed_over()) {
    response.add_warnings(absl::StrCat(destination, ": handed over ", work));
  }
  for (v1::Process survivor : far.survivors()) {
    // A pid means nothing on this machine.
    survivor.set_name(absl::StrCat("pid ", survivor.pid(), " (", survivor.name(), ")"));
    survivor.clear_pid();
    survivor.clear_resource();
    *response.add_survivors() = survivor;
  }
}

absl::Status JudgeFarPart(const wire::FarAnswer& answer, wire::HelperResponse& response) {
  const v1::Part::Outcome outcome = answer.progress().outcome();
  const v1::Receipt& receipt = answer.progress().receipt();
  if (outcome == v1::Part::VERIFIED) {
    return Found(response, v1::Check::GONE, "its keeper there has found all of it gone");
  }
  std::vector<std::string> details;
  bool alive = false;
  bool permanent = true;
  for (const v1::Check& check : receipt.checks()) {
    if (check.result() == v1::Check::GONE) continue;
    details.push_back(absl::StrCat(check.resource(), ": ", check.detail()));
    alive = alive || check.result() == v1::Check::ALIVE;
    permanent = permanent && check.permanent();
  }
  const std::string detail =
      details.empty() ? "its ladder has yet to begin" : absl::StrJoin(details, "; ");
  // What a keeper saw before it left may have ended since.
  if (alive && !answer.final()) return Found(response, v1::Check::ALIVE, detail);
  // A keeper takes an unknown for a check that has failed, and goes on to end the link.
  if (outcome != v1::Part::STUCK && !answer.final()) {
    return Found(response, v1::Check::RESULT_UNSPECIFIED, detail);
  }
  response.mutable_check()->set_permanent(permanent || answer.final());
  return Found(response, v1::Check::UNKNOWN, detail);
}

absl::Status NotifyFarPart(const Request& request, wire::FarRequest order,
                           wire::HelperResponse& response) {
  order.mutable_signal()->set_signal(request.policy().signal());
  order.mutable_signal()->set_request_id(RandomHex(16));
  const auto& program = request.tracked().program();
  ASSIGN_OR_RETURN(const wire::FarAnswer answer,
                   SendOrder({program.begin(), program.end()}, order, response));
  response.set_signalled_count(answer.signalled().signalled_count());
  return answer.signalled().error().empty() ? absl::OkStatus()
                                            : Refused(answer.signalled().error());
}

absl::Status DriveFarPart(const Request& request, wire::HelperResponse& response) {
  const wire::TrackedResource& tracked = request.tracked();
  wire::FarRequest order;
  if (tracked.program().empty() || !FromWord(GetEnv(kFarPartVariable), order)) {
    return Refused("only the shim of ssh can name that");
  }
  if (request.rung() == Request::ATTACH) return absl::OkStatus();
  if (request.rung() == Request::NOTIFY) return NotifyFarPart(request, order, response);
  order.mutable_order();
  // What a handler or a hook has started gets no signal for as long as that may be waiting for it.
  const bool awaited =
      IsMadeByHook(tracked) || (order.answers_signal() && request.rung() != Request::KILL);
  if (request.rung() != Request::WATCH && (request.settled() || !awaited)) {
    v1::StopPolicy& stop = *order.mutable_order()->mutable_stop() = request.policy();
    if (request.rung() == Request::KILL) stop.mutable_grace()->Clear();
  }
  ASSIGN_OR_RETURN(
      const wire::FarAnswer answer,
      SendOrder({tracked.program().begin(), tracked.program().end()}, order, response));
  const std::string& destination = tracked.resource().ssh_commands().destination();
  if (answer.progress().cause().kind() == v1::Cause::HEAD_LOST) {
    response.add_warnings(destination + " went unreached for so long that it ended its commands");
  }
  PassOn(answer.progress().receipt(), destination, response);
  return JudgeFarPart(answer, response);
}

bool StartsWork(const std::string& /*program*/, const Argv& arguments) {
  return ReadSshLine(arguments).starts_work;
}

bool Forks(const std::string& /*program*/, const Argv& arguments) {
  const SshLine line = ReadSshLine(arguments);
  return line.starts_work && line.forks();
}

const KindRegistration kRegistration({.id = v1::Resource::kSshCommands,
                                      .drive = DriveFarPart,
                                      .shim = ShimSsh,
                                      .starts_work = StartsWork,
                                      .detaches = Forks});

}  // namespace
}  // namespace allstop::resources

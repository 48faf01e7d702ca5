#include "agent/resources/kubernetes/shim.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {
namespace {

constexpr Syntax kKubectl = {"hiqRt",
                             "attach command disable-compression dry-run expose follow help "
                             "insecure-skip-tls-verify match-server-version privileged quiet rm "
                             "stdin tty warnings-as-errors"};

absl::Status Shim(ShimCall& call) {
  const KubectlLine line = ReadKubectlLine(call.arguments);
  if (line.hands_over) call.HandOver(line.verb);
  const std::string command =
      absl::StrJoin(std::ranges::find(call.arguments, "--"), call.arguments.end(), " ");
  if (line.waits) call.Unfollowed(line.verb, /*waits=*/!CallDetaches(command));
  if (line.watches) {
    call.Unfollowed(line.verb);
    for (ShimCall::Part& part : call.parts) part.attachment.set_awaits_workloads(true);
  }
  return absl::OkStatus();
}

bool StartsWork(const std::string& /*program*/, const Argv& arguments) {
  return ReadKubectlLine(arguments).waits;
}

const KindRegistration kRegistration({.id = v1::Resource::kKubernetesJob,
                                      .shim = Shim,
                                      .starts_work = StartsWork});

}  // namespace

KubectlLine ReadKubectlLine(const Argv& arguments) {
  // Options can stand anywhere before the two dashes that begin the remote command.
  const Argv own(arguments.begin(), std::ranges::find(arguments, "--"));
  std::map<std::string, std::string> values;
  Argv operands;
  for (size_t at = 0; at < own.size();) {
    const Options options(kKubectl, own, at);
    for (const Option& option : options.all()) values[option.name] = option.value;
    if (at < own.size()) operands.push_back(own[at++]);
  }
  const auto on = [&](const std::string& name) {
    return values.contains(name) && !In(values.at(name), "false none");
  };
  if (operands.empty() || on("h") || on("help") || on("dry-run")) return {};

  const std::string& verb = operands[0];
  const std::string object = operands.size() > 1 ? operands[1] : "";
  const bool attaches = values.contains("attach") ? on("attach") : on("i") || on("stdin");
  if (verb == "exec") return {.verb = verb, .waits = true};
  // By default, the pod starts again after kubectl has returned.
  const bool pod_ends = attaches && (on("rm") || values["restart"] == "Never");
  if (verb == "run") return {.verb = verb, .hands_over = !pod_ends, .waits = attaches};
  if (verb == "debug") return {.verb = verb, .hands_over = !attaches, .waits = true};
  // For `logs`, the letter f is a switch, so it may have been read with a value.
  if (In(verb, "attach wait") || (verb == "rollout" && object == "status") ||
      (verb == "logs" && (values.contains("f") || on("follow")))) {
    return {.verb = verb, .watches = true};
  }
  const bool starts =
      In(verb, "apply autoscale edit patch replace scale set") ||
      (verb == "create" && (object.empty() || In(object, "cj cronjob deploy deployment job"))) ||
      (verb == "rollout" && In(object, "restart resume undo"));
  return starts ? KubectlLine{.verb = verb, .hands_over = true} : KubectlLine();
}

}  // namespace allstop::resources

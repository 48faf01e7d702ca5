#include "agent/resources/kubernetes/shim.h"

#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {
namespace {

constexpr Syntax kKubectl = {"h",
                             "disable-compression help insecure-skip-tls-verify "
                             "match-server-version warnings-as-errors"};

absl::Status Shim(ShimCall& call) {
  if (AnyIn(call.arguments, "exec")) {
    call.Unfollowed("exec");
  } else if (!KubectlWarning(call.arguments).empty()) {
    call.HandOver("apply");
  }
  return absl::OkStatus();
}

const KindRegistration kRegistration({.id = v1::Resource::kKubernetesJob,
                                      .shim = Shim,
                                      .starts_work = [](const std::string&, const Argv& a) {
                                        return AnyIn(a, "exec");
                                      }});

}  // namespace

std::string KubectlWarning(const Argv& arguments) {
  size_t at = 0;
  const Options options(kKubectl, arguments, at);
  if (at == arguments.size() ||
      AnyIn(arguments, "-h --help --dry-run --dry-run=client --dry-run=server") ||
      !In(arguments[at], "apply autoscale create debug edit exec patch replace run scale set")) {
    return "";
  }
  return "the job ran kubectl; what it started is not followed unless given to `allstop attach`";
}

}  // namespace allstop::resources

#include "agent/resources/unknown/shim.h"

#include "absl/strings/match.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {
namespace {

constexpr Syntax kSsh = {"1246AaCfGgKkMNnqsTtVvXxYy", ""};

absl::Status Shim(ShimCall& call) {
  call.Warn(SshWarning(call.arguments));
  return absl::OkStatus();
}

const KindRegistration kRegistration({.id = v1::Resource::KIND_NOT_SET, .shim = Shim});

}  // namespace

std::string SshWarning(const Argv& arguments) {
  size_t at = 0;
  const Options options(kSsh, arguments, at);
  if (at == arguments.size() || options.On("G N O Q V W")) return "";
  // This is how docker reaches a remote engine, where its containers are followed.
  if (absl::EndsWith(arguments.back(), "dial-stdio")) return "";
  return "the job ran ssh; what it started on the other host is not followed";
}

}  // namespace allstop::resources

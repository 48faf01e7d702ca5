#include <cstdlib>

#include "cli/output/terminal.h"
#include "cli/syntax/command_line.h"
#include "common/model/outcome.h"

namespace allstop::cli {
namespace {

int ExitCodeFor(const absl::Status& error, Codes codes) {
  if (absl::IsAborted(error)) return kInterrupted;
  if (codes == Codes::kOfTheJob) return kOwnFailure;
  if (ReasonOf(error) == reason::kSearchIncomplete) return kUnconfirmed;
  if (absl::IsInvalidArgument(error)) return kUsage;
  return codes == Codes::kAboutAJob && absl::IsNotFound(error) ? kNoSuchJob : kError;
}

}  // namespace
}  // namespace allstop::cli

int main(int argc, char** argv) {
  namespace cli = allstop::cli;
  const auto [result, codes] = cli::RunCommandLine({argv + 1, argv + argc});
  if (!result.ok()) cli::Note(result.status().message());
  // Without destructors: gRPC's threads are still running, and winding them down only takes time.
  std::_Exit(result.ok() ? *result : cli::ExitCodeFor(result.status(), codes));
}

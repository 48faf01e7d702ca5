#include <cstdlib>

#include "cli/output/terminal.h"
#include "cli/ssh/far_side.h"
#include "cli/syntax/command_line.h"
#include "common/model/outcome.h"
#include "common/part/far_side.h"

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
  if (argc == 3 && absl::string_view(argv[1]) == allstop::kFarSideWord) {
    std::_Exit(cli::RunFarSide(argv[2]));
  }
  const auto [result, codes] = cli::RunCommandLine({argv + 1, argv + argc});
  if (!result.ok()) cli::Note(result.status().message());
  // Without destructors: gRPC's threads are still running, and winding them down only takes time.
  std::_Exit(result.ok() ? *result : cli::ExitCodeFor(result.status(), codes));
}

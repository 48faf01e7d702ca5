#include "cli/commands/backup.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "allstop/internal/v1/backup.pb.h"
#include "cli/client/session.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"
#include "common/store/store_file.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kLongestCopy = absl::Minutes(30);

absl::StatusOr<Records> Fetch(Session& session) {
  wire::StreamBackupRequest request;
  request.set_format_version(kStoreFormat);
  Records records;
  std::optional<absl::Status> end;
  const auto call = session.heads().Stream<wire::StreamBackupResponse>(
      request, kLongestCopy,
      [&](const wire::StreamBackupResponse& chunk) {
        for (const auto& record : chunk.records()) records[record.first] = record.second;
      },
      [&](const absl::Status& status) { end = status; });
  RETURN_IF_ERROR(session.RunUntil([&] { return end.has_value(); }));
  RETURN_IF_ERROR(*end);
  return records;
}

// Only the head's program can read its config file and judge a store.
Result AskHeadProgram(const std::string& config, Argv arguments) {
  arguments.insert(arguments.begin(), {SiblingProgram("allstop-head"), "--config", config});
  ASSIGN_OR_RETURN(const RunResult result,
                   RunProgram({.argv = arguments, .timeout = kLongestCopy}));
  for (const auto line : absl::StrSplit(result.output, '\n', absl::SkipEmpty())) Note(line);
  if (result.exit_code == 0) return kOk;
  if (result.exit_code != 1) return result.AsError("allstop-head");
  return Refused(absl::StripPrefix(absl::StripAsciiWhitespace(result.errors), "allstop-head: "));
}

}  // namespace

Result BackUp(const Context& context, const std::string& path) {
  const std::string target = AbsolutePath(path);
  RETURN_IF_ERROR(CheckNewStoreFile(target));
  ASSIGN_OR_RETURN(const Records records, Fetch(context.session));
  RETURN_IF_ERROR(WriteStoreFile(target, records));
  Note("wrote ", Count(records.size(), "record"), " to ", target);
  return kOk;
}

Result BackUpStopped(const std::string& head_config, const std::string& path) {
  return AskHeadProgram(head_config, {"--backup", AbsolutePath(path)});
}

Result Restore(const std::string& head_config, const std::string& path, bool replace) {
  Argv arguments = {"--restore", AbsolutePath(path)};
  if (replace) arguments.emplace_back("--replace");
  return AskHeadProgram(head_config, arguments);
}

}  // namespace allstop::cli

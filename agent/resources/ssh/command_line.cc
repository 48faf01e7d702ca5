#include "agent/resources/ssh/command_line.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/path.h"
#include "common/part/far_side.h"

namespace allstop::resources {
namespace {

constexpr Syntax kSsh = {kSshSwitches, ""};

// These serve their client and end with it. They often run under a shell that allows nothing else.
bool IsTransfer(const std::string& command) {
  const Argv words = absl::StrSplit(command, ' ', absl::SkipEmpty());
  // A line of several commands may run anything beside the transfer.
  if (words.empty() || command.find_first_of(";&|`\n") != std::string::npos ||
      absl::StrContains(command, "$(")) {
    return false;
  }
  const std::string program = BaseName(words[0]);
  if (program == "scp") return AnyIn(words, "-t -f");
  if (In(program, "hg svnserve borg")) return AnyIn(words, "serve -t");
  // The last is how docker reaches a remote engine, where its containers are followed.
  return In(program,
            "git-upload-pack git-receive-pack git-upload-archive git-lfs-authenticate "
            "git-lfs-transfer sftp-server") ||
         absl::StrContains(command, "rsync --server ") || words.back() == "dial-stdio";
}

}  // namespace

SshLine ReadSshLine(const Argv& arguments) {
  SshLine line;
  size_t at = 0;
  line.options = Options(kSsh, arguments, at).all();
  if (at >= arguments.size()) return line;
  const bool options_ended = at > 0 && arguments[at - 1] == "--";
  line.destination = arguments[at++];
  if (!options_ended) {
    std::ranges::copy(Options(kSsh, arguments, at).all(), std::back_inserter(line.options));
  }
  line.command_at = at;
  line.command = absl::StrJoin(arguments.begin() + at, arguments.end(), " ");
  const auto runs_nothing = [&](const Option& option) {
    return In(option.name, "G N O Q V W s") || (option.name == "f" && line.command.empty());
  };
  line.starts_work = std::ranges::none_of(line.options, runs_nothing) &&
                     !IsTransfer(line.command) && !IsFarCommand(line.command);
  return line;
}

std::vector<Option> LoginOptions(const SshLine& line) {
  std::vector<Option> options = line.options;
  std::erase_if(options, [](const Option& option) {
    return !In(option.name, "4 6 A a B b C c F I i J K k l m o P p X x Y");
  });
  return options;
}

}  // namespace allstop::resources

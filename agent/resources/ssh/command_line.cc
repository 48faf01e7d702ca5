#include "agent/resources/ssh/command_line.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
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
  const std::string program = words[0].substr(words[0].rfind('/') + 1);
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

bool Detaches(const std::string& command) {
  // An ampersand within a word, as in a URL or in 2>&1, is no word of its own here.
  const std::string spaced = absl::StrReplaceAll(command + " ", {{"&&", ";"},
                                                                 {" &&", ";"},
                                                                 {" &>", ">"},
                                                                 {"|&", "|"},
                                                                 {">&", ">"},
                                                                 {"&>", ">"},
                                                                 {" &", " & "},
                                                                 {"& ", " & "},
                                                                 {"&\n", " & "},
                                                                 {"&)", " & "},
                                                                 {"&'", " & "},
                                                                 {"&\"", " & "}});
  const Argv words = absl::StrSplit(spaced, absl::ByAnyChar(" \t\n;|()'\""), absl::SkipEmpty());
  const auto last_ampersand = std::find(words.rbegin(), words.rend(), "&");
  if (last_ampersand != words.rend() &&
      std::find(words.rbegin(), last_ampersand, "wait") == last_ampersand) {
    return true;
  }
  // As in `screen -dmS` and `docker run -itd`.
  const bool says_detach = std::ranges::any_of(words, [](const std::string& word) {
    return word == "--detach" ||
           (word.starts_with("-") && !word.starts_with("--") && absl::StrContains(word, 'd'));
  });
  return AnyIn(words, "setsid systemd-run") ||
         (AnyIn(words, "tmux") && AnyIn(words, "new new-session new-window send-keys")) ||
         (says_detach && AnyIn(words, "screen")) ||
         (says_detach && AnyIn(words, "docker docker-compose podman") &&
          AnyIn(words, "exec run up"));
}

std::vector<Option> LoginOptions(const SshLine& line) {
  std::vector<Option> options = line.options;
  std::erase_if(options, [](const Option& option) {
    return !In(option.name, "4 6 A a B b C c F I i J K k l m o P p X x Y");
  });
  return options;
}

}  // namespace allstop::resources

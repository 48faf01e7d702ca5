#include "agent/resources/shared/detaching.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {
namespace {

// Whatever ends a command is the word ";" or "&". Quotes only part words, since what they hold may
// be the script of another shell.
Argv WordsOf(const std::string& command) {
  const std::string spaced = absl::StrReplaceAll(command, {{"&&", " ; "},
                                                           {"|&", " ; "},
                                                           {">&", ">"},
                                                           {"<&", "<"},
                                                           {"&>", " >"},
                                                           {";", " ; "},
                                                           {"\n", " ; "},
                                                           {"|", " ; "},
                                                           {"(", " ; "},
                                                           {")", " ; "}});
  Argv words;
  for (const absl::string_view piece : absl::StrSplit(spaced, absl::ByAnyChar(" \t'\""))) {
    const bool is_url = piece.find('?') < piece.find('&') && !absl::EndsWith(piece, "&");
    const std::string parted = absl::StrReplaceAll(piece, {{"&", is_url ? "&" : " & "}});
    const Argv more = absl::StrSplit(parted, ' ', absl::SkipEmpty());
    words.insert(words.end(), more.begin(), more.end());
  }
  words.emplace_back(";");
  return words;
}

bool LeavesBackgroundJobs(const Argv& words) {
  int running = 0;
  for (size_t at = 1; at + 1 < words.size(); ++at) {
    if (words[at] == "&") ++running;
    if (words[at] != "wait" || !In(words[at - 1], "& ;")) continue;
    // With an argument, it waits for one of them.
    running = words[at + 1] == ";" ? 0 : std::max(running - 1, 0);
  }
  return running > 0;
}

}  // namespace

bool SaysDetach(const Argv& words) {
  return std::ranges::any_of(words, [](const std::string& word) {
    return In(word, "--detach --detach=true") ||
           (word.starts_with("-") && !word.starts_with("--") && absl::StrContains(word, 'd'));
  });
}

bool Detaches(const std::string& command) {
  const Argv words = WordsOf(command);
  if (LeavesBackgroundJobs(words)) return true;
  const bool says_detach = SaysDetach(words);
  return AnyIn(words, "setsid systemd-run") ||
         (AnyIn(words, "tmux") && AnyIn(words, "new new-session new-window send-keys")) ||
         (says_detach && AnyIn(words, "screen")) ||
         (says_detach && AnyIn(words, "docker docker-compose podman") &&
          AnyIn(words, "exec run up"));
}

}  // namespace allstop::resources

#include "agent/resources/shared/detaching.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {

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

}  // namespace allstop::resources

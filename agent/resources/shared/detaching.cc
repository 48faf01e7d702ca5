#include "agent/resources/shared/detaching.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"
#include "common/base/path.h"
#include "common/model/resources.h"
#include "common/os/fd.h"

namespace allstop::resources {
namespace {

// Whatever ends a command is the word ";" or "&". Quotes only part words, since what they hold may
// be the script of another shell.
Argv WordsOf(const std::string& command) {
  const std::string spaced = absl::StrReplaceAll(command, {{"\\\n", " "},
                                                           {"&&", " ; "},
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

NamedLaunchers LaunchersAmong(const Argv& words) {
  NamedLaunchers named;
  bool timed = false;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string program = BaseName(*word);
    timed = program == "timeout" || (timed && !In(*word, "; &"));
    const ResourceKind* row = KindWithShim(program);
    if (row == nullptr) continue;
    const Kind kind = RegisteredKind(row->id);
    const auto ends = [](const std::string& one) { return In(one, "; &"); };
    const auto end = std::find_if(word, words.end(), ends);
    const Argv arguments(word + 1, end);
    if (kind.detaches != nullptr && kind.detaches(program, arguments)) {
      named.detaching.insert(program);
    } else if (kind.starts_work(program, arguments)) {
      // So does one that `timeout` ends, or that nobody waits for, or whose command goes on alone.
      // What a container's own shell puts in the background ends with the container.
      const bool is_container = row->id == v1::Resource::kContainers;
      const bool unawaited = *end == "&" && std::find(end, words.end(), "wait") == words.end();
      const bool left =
          timed || (is_container ? unawaited && !AnyIn(arguments, "-c -ec -lc")
                                 : unawaited || Backgrounds(absl::StrJoin(arguments, " ")));
      (left ? named.detaching : named.waiting).insert(program);
    }
  }
  return named;
}

bool ReadsScript(const Argv& words) {
  auto word = std::ranges::find_if(
      words, [&](const std::string& one) { return In(BaseName(one), "ash bash dash sh su zsh"); });
  if (word == words.end()) {
    const size_t last = words.size() - 1;  // That is the ";".
    return AnyIn(words, "sudo") &&
           (In(words[last - 1], "-i -s") || (last > 1 && words[last - 2] == "-iu"));
  }
  const bool takes_user = BaseName(*word) == "su";
  while (!In(*++word, "; &")) {
    const bool is_short = word->starts_with("-") && !word->starts_with("--");
    if (is_short && absl::StrContains(*word, 'c')) return false;
    if (is_short && absl::StrContains(*word, 's')) return true;
    if (!word->starts_with("-") && !takes_user) return false;  // The script's file.
  }
  return true;
}

std::string WithoutComments(const std::string& script) {
  std::string kept;
  for (const absl::string_view line : absl::StrSplit(script, '\n')) {
    if (!absl::StartsWith(absl::StripLeadingAsciiWhitespace(line), "#"))
      absl::StrAppend(&kept, line, "\n");
  }
  return kept;
}

// The beginning of a file or a pipe, which stays there for the launcher to read.
std::string PeekAtInput() {
  constexpr int kMillisecondsForTheWriter = 1000;
  std::string text(64 << 10, '\0');
  ssize_t size = 0;
  std::array<int, 2> ends{};
  if (const off_t offset = lseek(STDIN_FILENO, 0, SEEK_CUR); offset >= 0) {
    size = pread(STDIN_FILENO, text.data(), text.size(), offset);
  } else if (isatty(STDIN_FILENO) == 0 && pipe2(ends.data(), O_CLOEXEC) == 0) {
    const Fd copy(ends[0]);
    const Fd into_copy(ends[1]);
    pollfd hang_up{.fd = STDIN_FILENO};
    poll(&hang_up, 1, kMillisecondsForTheWriter);
    size = tee(STDIN_FILENO, into_copy.get(), text.size(), SPLICE_F_NONBLOCK);
    if (size > 0) size = read(copy.get(), text.data(), text.size());
  }
  text.resize(std::max<ssize_t>(size, 0));
  return text;
}

}  // namespace

bool SaysDetach(const Argv& words) {
  return std::ranges::any_of(words, [](const std::string& word) {
    return In(word, "--detach --detach=true") ||
           (word.starts_with("-") && !word.starts_with("--") && absl::StrContains(word, 'd'));
  });
}

bool Backgrounds(const std::string& command) {
  const Argv words = WordsOf(command);
  return LeavesBackgroundJobs(words) || AnyIn(words, "setsid systemd-run") ||
         (AnyIn(words, "tmux") &&
          AnyIn(words, "new new-session neww new-window send send-keys splitw split-window")) ||
         ((SaysDetach(words) || AnyIn(words, "stuff")) && AnyIn(words, "screen"));
}

bool Detaches(const std::string& command) {
  const Argv words = WordsOf(command);
  // Quotes and substitutions can keep a line from being read, but they leave this to be seen.
  const bool says_so = SaysDetach(words) && AnyIn(words, "docker docker-compose podman") &&
                       AnyIn(words, "exec run up");
  return says_so || Backgrounds(command) || !LaunchersAmong(words).detaching.empty();
}

NamedLaunchers LaunchersIn(const std::string& script) {
  return LaunchersAmong(WordsOf(WithoutComments(script)));
}

bool CallDetaches(const std::string& command) {
  return Detaches(command) ||
         (ReadsScript(WordsOf(command)) && Detaches(WithoutComments(PeekAtInput())));
}

}  // namespace allstop::resources

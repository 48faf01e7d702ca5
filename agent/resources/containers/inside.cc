#include "agent/resources/containers/inside.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/find.h"
#include "common/signalling/local_processes.h"

namespace allstop::resources {
namespace {

// Each look starts a process in the container.
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);

constexpr char kLookScript[] = R"(
echo $$; cd /proc || exit
{ grep -a '' [0-9]*/stat [0-9]*/wchan [0-9]*/cmdline; grep ShdPnd [0-9]*/status /dev/null
  ls -l [0-9]*/fd /dev/null | grep -e '/fd:$' -e ' [012] -> pipe:' -e ' -> /dev/fuse$'
} 2>/dev/null
:)";

// It takes words of the form SIGNAL:PID:START_TICKS.
constexpr char kSendScript[] = R"(
for word; do
  p=${word#*:}
  read -r s </proc/${p%:*}/stat && case $s in *" ${p#*:} "*) kill -${word%%:*} ${p%:*}; esac
done 2>/dev/null
:)";

// The lines of grep are PID/FILE:TEXT. Those of ls follow a line PID/fd:.
std::map<pid_t, SeenProcess> ReadLook(const std::vector<std::string>& lines) {
  std::map<pid_t, SeenProcess> processes;
  pid_t pid = 0;
  for (const std::string& line : lines) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(line, absl::MaxSplits(':', 1));
    const std::pair<std::string, std::string> path = absl::StrSplit(halves.first, '/');
    const std::string& text = halves.second;
    if (pid_t named = 0; absl::SimpleAtoi(path.first, &named)) {
      pid = named;
    } else {
      const std::pair<std::string, std::string> link = absl::StrSplit(line, " -> ");
      int descriptor = 0;
      if (absl::SimpleAtoi(link.first.substr(link.first.rfind(' ') + 1), &descriptor)) {
        NoteDescriptor(descriptor, link.second, processes[pid]);
      }
      continue;
    }
    SeenProcess& process = processes[pid];
    if (path.second == "wchan") process.wait_channel = text;
    if (path.second == "status") process.pending = PendingSignals(text);
    if (path.second == "cmdline") {
      for (const auto word : absl::StrSplit(text, absl::ByChar('\0'), absl::SkipEmpty())) {
        process.command.emplace_back(word);
      }
    }
    if (const auto stat = path.second == "stat" ? ParseProcessStat(text) : std::nullopt) {
      process.pid = pid;
      process.stat = *stat;
    }
  }
  return processes;
}

class Inside {
 public:
  Inside(const Cli& engine, const Container& container, std::string user, std::set<ProcessId> roots)
      : engine_(engine.Command({})),
        id_(container.id),
        user_(std::move(user)),
        whole_(roots.empty()),
        members_(std::move(roots)) {}

  std::optional<std::vector<SeenProcess>> Look() {
    const absl::StatusOr<std::string> output = RunScript(Cli(engine_), id_, user_, kLookScript, {});
    if (!output.ok()) return HasEnded() ? std::optional(std::vector<SeenProcess>()) : std::nullopt;
    std::vector<std::string> lines = absl::StrSplit(*output, '\n');
    pid_t shell = 0;
    if (!absl::SimpleAtoi(lines[0], &shell)) return std::nullopt;
    lines.erase(lines.begin());
    std::map<pid_t, SeenProcess> all = ReadLook(lines);
    if (all[shell].pid != shell) return std::nullopt;
    for (size_t known = 0; known != members_.size();) {
      known = members_.size();
      for (const auto& [pid, process] : all) {
        const SeenProcess* parent = Find(all, process.stat.parent);
        if (parent != nullptr && members_.contains(parent->id())) members_.insert(process.id());
      }
    }
    std::vector<SeenProcess> processes;
    for (const auto& [pid, process] : all) {
      const bool dead =
          process.pid == 0 || (process.stat.state == 'Z' && process.stat.thread_count == 1);
      if (dead || pid == shell || process.stat.parent == shell) continue;
      if (whole_ || members_.contains(process.id())) processes.push_back(process);
    }
    return processes;
  }

  int Send(const Wave& wave, int signal) const {
    Argv words;
    const auto add = [&](const std::string& name, const std::vector<ProcessId>& ids) {
      for (const ProcessId& id : ids) {
        words.push_back(absl::StrCat(name, ":", id.pid, ":", id.start_ticks));
      }
    };
    // The first process of a namespace ignores a SIGSTOP from inside it.
    if (std::ranges::count(wave.stop, 1, &ProcessId::pid) > 0) {
      Cli(engine_).Ask({"kill", "--signal=STOP", id_}).IgnoreError();
    }
    add("STOP", wave.stop);
    add(absl::StrCat(signal), wave.signal);
    add("CONT", wave.signal);
    add("CONT", wave.resume);
    // The shell dies with its container, so a failure does not mean that nothing was sent.
    if (!words.empty()) RunScript(Cli(engine_), id_, user_, kSendScript, words).IgnoreError();
    return static_cast<int>(wave.signal.size());
  }

 private:
  bool HasEnded() const {
    const absl::StatusOr<std::string> running =
        Cli(engine_).Ask({"ps", "--quiet", "--filter=id=" + id_});
    return running.ok() && running->empty();
  }

  const Argv engine_;
  const std::string id_;
  const std::string user_;
  const bool whole_;
  std::set<ProcessId> members_;
};

}  // namespace

absl::StatusOr<std::string> RunScript(const Cli& engine, const std::string& container_id,
                                      const std::string& user, const char* script,
                                      const Argv& arguments) {
  Argv exec = {"exec", container_id, "sh", "-c", script, "sh"};
  if (!user.empty()) exec.insert(exec.begin() + 1, "--user=" + user);
  exec.insert(exec.end(), arguments.begin(), arguments.end());
  return engine.Ask(exec);
}

ProcessPlace PlaceInside(const Cli& engine, const Container& container, const std::string& user,
                         const std::set<ProcessId>& roots) {
  const auto inside = std::make_shared<Inside>(engine, container, user, roots);
  return {.look = [inside] { return inside->Look(); },
          .send = [inside](const Wave& wave, int signal) { return inside->Send(wave, signal); },
          .pause = [](const std::vector<ProcessId>&) { absl::SleepFor(kLookInterval); }};
}

}  // namespace allstop::resources

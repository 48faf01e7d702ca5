#include "agent/resources/containers/shim.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/containers/api_relay.h"
#include "agent/resources/containers/call_socket.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/containers/sudo.h"
#include "agent/resources/containers/tracking.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/search_path.h"
#include "common/base/path.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/engine_socket.h"

namespace allstop::resources {
namespace {

using LineAction = EngineLine::Action;

constexpr char kRestricted[] = "under rules that allow no more";

bool StartsOwnWork(const EngineLine& line) {
  return line.action != LineAction::kNothing && !line.hands_over && line.verb != "create";
}

// A call of an engine's client, with or without sudo.
struct Client {
  // "docker", "docker-compose" or "podman".
  std::string name;
  // Where its own arguments begin among the call's.
  size_t first = 0;
  std::optional<SudoLine> sudo;

  static std::optional<Client> Of(const std::string& program, const Argv& arguments) {
    if (program != "sudo") return Client{program};
    std::optional<SudoLine> line = ReadSudoLine(arguments);
    if (!line) return std::nullopt;
    const std::string command = std::filesystem::path(arguments[line->command_at]).filename();
    if (!In(command, "docker docker-compose podman")) return std::nullopt;
    return Client{command, line->command_at + 1, std::move(line)};
  }

  EngineLine Read(const Argv& arguments) const {
    const Argv own(arguments.begin() + static_cast<int>(first), arguments.end());
    if (name == "docker-compose") return ReadComposeLine(own, AbsolutePath("."));
    return ReadEngineLine(name == "podman", own, AbsolutePath("."));
  }
};

// The call is about to get the engine that the job came with, and its arguments may have been made
// from DOCKER_HOST.
void LeaveEngineSocket(Argv& arguments) {
  const std::string socket = SocketOfHost(GetEnv("DOCKER_HOST"));
  if (!UndoRedirections()) return;
  std::string host = GetEnv("DOCKER_HOST");
  if (host.empty()) host = absl::StrCat("unix://", kUsualDockerSocket);
  const std::string path = SocketOfHost(host).empty() ? kUsualDockerSocket : SocketOfHost(host);
  for (std::string& word : arguments) {
    absl::StrReplaceAll({{"unix://" + socket, host}, {socket, path}}, &word);
  }
}

// Sudo gives a shell neither the shims nor DOCKER_HOST, so a client that its script names can only
// be seen, and not followed.
void DoubtScriptUnderSudo(ShimCall& call) {
  const std::optional<SudoLine> sudo = ReadSudoLine(call.arguments);
  if (!sudo) return;
  const auto command = call.arguments.begin() + static_cast<int>(sudo->command_at);
  const bool keeps_environment = AnyIn(sudo->same_way, "--preserve-env");
  const std::string script =
      absl::StrReplaceAll(absl::StrJoin(command, call.arguments.end(), " "), {{"\\\n", " "}});
  // Sudo also drops the mark that would find an orphan in there.
  if (In(BaseName(*command), "lxc-attach nsenter") && CallDetaches(script)) {
    call.Unfollowed(BaseName(*command) + " with a command in the background", /*waits=*/false);
  }
  if (!In(BaseName(*command), "allstop bash dash nice nohup sh su timeout zsh")) return;
  const bool waits = !sudo->background && !Backgrounds(script);
  for (const absl::string_view piece : absl::StrSplit(script, absl::ByAnyChar(";&|()`\n"))) {
    const Argv words = absl::StrSplit(piece, absl::ByAnyChar(" \t'\""), absl::SkipEmpty());
    // With the job's environment, it tells the keeper itself.
    const auto own = std::ranges::find(words, "allstop", BaseName);
    if (!keeps_environment && IsAttendedRun({own, words.end()}))
      call.Unfollowed("allstop run", waits);
    const auto client = std::ranges::find_if(words, [&](const std::string& word) {
      return BaseName(word) == "podman" ||
             (In(BaseName(word), "docker docker-compose") &&
              !(keeps_environment && ReadOrigin(SocketOfHost(GetEnv("DOCKER_HOST")))));
    });
    if (client == words.end()) continue;
    const EngineLine line = Client{BaseName(*client)}.Read({client + 1, words.end()});
    if (!StartsOwnWork(line)) continue;
    // A shell's script can hide the status with which timeout tells that it has killed the client.
    const bool timed = BaseName(*command) != "timeout" && AnyIn({words.begin(), client}, "timeout");
    call.Unfollowed(absl::StrCat(BaseName(*command), " with ", BaseName(*client), " ", line.verb),
                    line.waits && waits && !timed);
  }
}

class EngineShim {
 public:
  EngineShim(ShimCall& call, Client client)
      : call_(call), client_(std::move(client)), line_(client_.Read(call.arguments)) {
    if (client_.sudo) sudo_ = Cli({call.real}).Command(client_.sudo->same_way);
    command_ = client_.sudo ? call.arguments[client_.first - 1] : call.real;
    if (client_.sudo && absl::StrContains(command_, '/')) command_ = AbsolutePath(command_);
  }

  absl::Status Run() {
    // A client that has a relay, such as Compose, passes its address on to the clients that it
    // runs.
    const std::string host = OptionValue(line_.options, "host");
    if (IsCallSocket(host.empty() ? GetEnv("DOCKER_HOST") : host)) return absl::OkStatus();
    const std::string path = client_.sudo ? RealProgram(command_) : command_;
    std::error_code ignored;
    const bool is_docker = client_.name == "docker" && !IsScript(path) &&
                           std::filesystem::canonical(path, ignored).filename() == "docker";
    if (is_docker && line_.builds && UsesRemoteBuilder()) return GiveUp("on a remote builder");
    // Any command may be a plugin that starts containers. These few do not, and say or store which
    // engine they have reached.
    const bool relays =
        is_docker && !line_.verb.empty() && !In(line_.verb, "buildx context info version");
    if (relays && !client_.sudo && Relay(/*probe=*/false).ok()) return absl::OkStatus();
    if (line_.action == LineAction::kNothing) {
      call_.spare = line_.proxies_signals;
      return absl::OkStatus();
    }

    // podman-compose runs podman, which has a shim of its own.
    if (client_.name == "docker-compose" && !client_.sudo &&
        std::filesystem::canonical(path, ignored).filename() == "podman-compose") {
      return absl::OkStatus();
    }
    // A wrapper would lead to another shim, which would attach the same containers again.
    if (IsScript(call_.real)) TakeShimsOffPath();
    const bool podman = client_.name == "podman" || IsPodmanInDisguise(path);
    if (client_.sudo) {
      line_.waits = line_.waits && !client_.sudo->background;
      if (client_.sudo->background) return GiveUp("in the background");
      ASSIGN_OR_RETURN(const bool allowed, MayCheckThroughSudo());
      if (!allowed) return GiveUp(kRestricted);
    }
    const bool unreadable = line_.action == LineAction::kOther && line_.verb != "buildx";
    if (!podman && (relays || unreadable) && Relay(/*probe=*/true).ok()) return absl::OkStatus();
    if (!podman && client_.sudo && client_.sudo->login) return GiveUp("through a login shell");
    return MarkLine(podman);
  }

 private:
  static std::string RealProgram(const std::string& command) {
    return absl::StrContains(command, '/') ? command : FindNextProgram(command, {}).path;
  }

  // The CLI that checks the engine, as sudo gets it.
  Argv Checker() const {
    return Cli({client_.name == "docker-compose" ? "docker" : command_}).Command(line_.options);
  }

  bool UsesRemoteBuilder() const {
    std::string builder = client_.sudo ? "" : GetEnv("BUILDX_BUILDER");
    const Argv& words = call_.arguments;
    for (size_t i = client_.first; i < words.size(); ++i) {
      if (words[i] == "--builder" && i + 1 < words.size()) builder = words[i + 1];
      if (words[i].starts_with("--builder=")) builder = words[i].substr(words[i].find('=') + 1);
    }
    // Only `docker buildx` itself goes by the current builder.
    return (line_.verb == "buildx" || !builder.empty()) &&
           IsRemoteBuilder(Cli(Cli(sudo_).Command(Checker())), builder);
  }

  Engine Locate() const {
    const bool podman = client_.name == "podman";
    if (client_.sudo) {
      Engine engine{Cli(sudo_).Command(Checker()), podman};
      engine.address = LocateThroughSudo(podman, engine.program, line_.options);
      return engine;
    }
    if (client_.name == "docker-compose") return EngineOfOtherClients(line_.options);
    Engine engine{Checker(), podman, LocateEngine(podman, Checker())};
    // Only the wrapper knows where it leads.
    if (IsScript(command_)) engine.address.socket.clear();
    return engine;
  }

  // Fails if sudo would let the check through, and the engine does not.
  absl::StatusOr<bool> MayCheckThroughSudo() const {
    const Cli checker(Checker());
    for (const Argv& verb : {Argv{"stop", "-t", "0", "any"}, Argv{"container", "inspect", "any"}}) {
      if (!SudoAllows(sudo_, checker.Command(verb))) return false;
    }
    const absl::StatusOr<RunResult> listed = Cli(sudo_).Run(checker.Command({"ps", "--quiet"}));
    if (!listed.ok() || listed->exit_code == 0) return true;
    // A rule may allow the command only with a password.
    if (absl::StrContains(listed->errors, "sudo: ")) return false;
    return listed->AsError(client_.name);
  }

  // Returns false, and changes nothing, if sudo would refuse the call then.
  bool Rewrite(const Argv& own) {
    if (client_.sudo && !SudoAllows(sudo_, Cli({command_}).Command(own))) return false;
    call_.arguments.resize(client_.first);
    call_.arguments.insert(call_.arguments.end(), own.begin(), own.end());
    return true;
  }

  // Behind sudo or a wrapper, the client may be unable to reach the socket, which a `probe` shows.
  absl::Status Relay(bool probe) {
    if (line_.builds) call_.BeginLaunch();
    ASSIGN_OR_RETURN(const std::string host, OpenCallSocket(call_, [this] { return Locate(); }));
    if (probe && (client_.sudo || client_.name == "docker")) {
      const Argv ps = {client_.name == "docker" ? command_ : "docker", "--host", host, "ps", "-q"};
      if (client_.sudo && !SudoAllows(sudo_, ps)) return Refused("sudo allows no --host");
      RETURN_IF_ERROR(Cli(Cli(sudo_).Command(ps)).Ask({}).status());
    }
    return Rewrite(Cli({"--host", host}).Command(line_.without_engine))
               ? absl::OkStatus()
               : Refused("sudo allows no --host");
  }

  absl::Status MarkLine(bool podman) {
    call_.spare = line_.proxies_signals;
    if (line_.builds) {
      // Without a service, Podman's build stays in the job's process tree.
      const Engine engine = Locate();
      if (!podman || engine.address.served) TrackBuildSteps(call_, engine);
      return absl::OkStatus();
    }
    Note();
    if (line_.action == LineAction::kOther) return absl::OkStatus();
    const Argv own(call_.arguments.begin() + static_cast<int>(client_.first),
                   call_.arguments.end());
    const std::string ours = "--label=" + PartLabel(call_.parts[0].runtime_directory) + "=";
    if (std::ranges::any_of(own, [&](const auto& word) { return word.starts_with(ours); })) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Marks marks, Track(Locate()));
    Argv added;
    for (const auto& [key, value] : marks.labels) added.push_back("--label=" + key + "=" + value);
    for (const std::string& variable : marks.variables) added.push_back("--env=" + variable);
    Argv marked = own;
    if (line_.after_always != 0) {
      marked.insert(marked.begin() + static_cast<int>(line_.after_always),
                    absl::StrCat("--restart=", kInPlaceOfAlways));
    }
    marked.insert(marked.begin() + static_cast<int>(line_.after_verb), added.begin(), added.end());
    return Rewrite(marked) ? absl::OkStatus() : GiveUp(kRestricted);
  }

  absl::StatusOr<Marks> Track(const Engine& engine) {
    if (line_.action == LineAction::kCreate) return TrackCreate(call_, engine);
    if (line_.action == LineAction::kExec) {
      return TrackExec(call_, engine, line_.containers[0], line_.user);
    }
    for (const std::string& container : line_.containers) {
      RETURN_IF_ERROR(TrackStart(call_, engine, container, line_.verb == "restart"));
    }
    return Marks();
  }

  std::string Words(const std::string& words) const {
    return words.empty() || !client_.sudo ? words : absl::StrCat(client_.name, " ", words);
  }

  void Note() {
    if (line_.hands_over) return call_.HandOver(Words(line_.verb));
    if (line_.unfollowed.empty()) return;
    // What an exec puts in the background stays, since its container does.
    const auto own = call_.arguments.begin() + static_cast<int>(client_.first);
    const bool detaches = In(line_.verb, "compose exec") &&
                          CallDetaches(absl::StrJoin(own, call_.arguments.end(), " "));
    call_.Unfollowed(Words(line_.unfollowed), line_.waits && !detaches);
  }

  // The call runs as it was given, and its client gets the polite signal.
  absl::Status GiveUp(const char* how) {
    call_.spare = false;
    if (!line_.hands_over && line_.verb != "create") {
      line_.unfollowed = absl::StrCat(line_.verb, ", ", how);
    }
    Note();
    return absl::OkStatus();
  }

  ShimCall& call_;
  const Client client_;
  EngineLine line_;
  // The program with its options, or empty.
  Argv sudo_;
  std::string command_;
};

}  // namespace

absl::Status ShimEngine(ShimCall& call) {
  std::optional<Client> client = Client::Of(call.name, call.arguments);
  if (!client) DoubtScriptUnderSudo(call);
  if (!client || call.again) return absl::OkStatus();
  LeaveEngineSocket(call.arguments);
  return EngineShim(call, *std::move(client)).Run();
}

bool StartsContainers(const std::string& program, const Argv& arguments) {
  const std::optional<Client> client = Client::Of(program, arguments);
  const EngineLine line = client ? client->Read(arguments) : EngineLine();
  // Behind sudo, such a client passes for a bypass until it has connected to its shim's relay.
  return line.action != LineAction::kNothing && !IsCallSocket(OptionValue(line.options, "host"));
}

bool LeavesContainersRunning(const std::string& program, const Argv& arguments) {
  const std::optional<Client> client = Client::Of(program, arguments);
  const EngineLine line = client ? client->Read(arguments) : EngineLine();
  return StartsOwnWork(line) && !line.waits;
}

bool ReachesEngineSocket(const wire::Launch& launch) {
  const EngineLine line =
      Client{BaseName(launch.argv(0))}.Read({launch.argv().begin() + 1, launch.argv().end()});
  return ReadOrigin(SocketOfHost(launch.docker_host())) &&
         OptionValue(line.options, "host").empty() && OptionValue(line.options, "context").empty();
}

}  // namespace allstop::resources

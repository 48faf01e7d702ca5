#include "agent/resources/containers/engine.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/shared/options.h"
#include "common/base/printable.h"
#include "common/model/signals.h"
#include "common/os/descendants.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"

namespace allstop::resources {
namespace {

constexpr size_t kIdLength = 64;

// Both engines understand this.
constexpr char kInspectFormat[] =
    "--format={{.ID}}|{{.State.Status}}|{{.State.Pid}}|{{.State.StartedAt}}|"
    "{{with .HostConfig.RestartPolicy}}{{.Name}}{{end}}|{{.Config.StopSignal}}|"
    "{{.HostConfig.PidMode}}|{{.HostConfig.Init}}|{{.HostConfig.CapDrop}}|"
    "{{.HostConfig.AutoRemove}}|{{.Name}}|{{.Image}}|{{.HostConfig.ExtraHosts}}|"
    "{{json .Config.Labels}}";

EngineAddress LocateDocker(const Cli& docker, const Argv& options) {
  EngineAddress address{.remote_host = RemoteHost(false, options, OwnEnvironment())};
  std::string host = OptionValue(options, "host");
  if (host.empty()) host = GetEnv("DOCKER_HOST");
  address.socket = host.empty() ? kUsualDockerSocket : SocketOfHost(host);
  std::string config = OptionValue(options, "config");
  if (config.empty()) config = GetEnv("DOCKER_CONFIG");
  if (config.empty()) config = GetEnv("HOME") + "/.docker";
  std::string context = OptionValue(options, "context");
  if (context.empty()) context = GetEnv("DOCKER_CONTEXT");
  if (context.empty()) context = "default";
  // Without HOME, the CLI looks the directory up by the account.
  if (context != "default" || config == "/.docker" || Exists(config + "/contexts")) {
    const absl::StatusOr<std::string> said =
        docker.Ask({"context", "inspect", "--format={{.Name}} {{.Endpoints.docker.Host}}"});
    const Argv words = absl::StrSplit(absl::StripAsciiWhitespace(said.value_or("")), ' ');
    if (words.size() != 2) return {.remote_host = "the current context"};
    context = words[0];
    address.remote_host = RemoteHost(words[1]);
    address.socket = SocketOfHost(words[1]);
    // A job may remove the config that defines its context, and a socket needs none.
    if (GetEnv("DOCKER_HOST").empty() && words[1].starts_with("unix://")) {
      return {.pins = {{"DOCKER_HOST", words[1]},
                       {"DOCKER_CONTEXT", "default"},
                       {"DOCKER_TLS", ""},
                       {"DOCKER_TLS_VERIFY", ""}},
              .socket = address.socket};
    }
  }
  if (GetEnv("DOCKER_HOST").empty()) address.pins["DOCKER_CONTEXT"] = context;
  return address;
}

// Its config, or the way that it was built, can make podman the client of a service. Only then does
// it report a server.
bool HasService(const Cli& podman) {
  return absl::StrContains(
      podman.Ask({"version", "--format={{if .Server}}client{{end}}"}).value_or("client"), "client");
}

EngineAddress LocatePodman(const Cli& podman, const Argv& options) {
  for (const auto& [option, variable] :
       {std::pair("url", "CONTAINER_HOST"), std::pair("connection", "CONTAINER_CONNECTION")}) {
    if (!OptionValue(options, option).empty() || !GetEnv(variable).empty()) {
      const std::string url = OptionValue(options, "url");
      return {.remote_host = RemoteHost(true, options, OwnEnvironment()),
              .cli_socket = SocketOfHost(url.empty() ? GetEnv("CONTAINER_HOST") : url)};
    }
  }
  if (!HasService(podman)) return {.served = false};
  const absl::StatusOr<std::string> connections =
      podman.Ask({"system", "connection", "list", "--format={{.Default}} {{.URI}} {{.Name}}"});
  if (!connections.ok()) return {.remote_host = "the default connection"};
  for (const absl::string_view line : absl::StrSplit(*connections, '\n')) {
    const Argv words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
    if (words.size() != 3 || words[0] != "true") continue;
    const std::string remote = RemoteHost(words[1]);
    if (remote.empty()) {
      return {.pins = {{"CONTAINER_HOST", words[1]}}, .cli_socket = SocketOfHost(words[1])};
    }
    return {remote, {{"CONTAINER_CONNECTION", words[2]}}};
  }
  // Without a connection, it uses the account's own socket.
  const std::string runtime = getuid() == 0 ? "/run" : GetEnv("XDG_RUNTIME_DIR");
  const std::string socket = runtime + "/podman/podman.sock";
  if (!Exists(socket)) return {.remote_host = "the default connection"};
  return {.pins = {{"CONTAINER_HOST", "unix://" + socket}}, .cli_socket = socket};
}

EngineAddress AtEndpoint(const std::string& url) {
  return {.remote_host = RemoteHost(url), .cli_socket = SocketOfHost(url)};
}

constexpr char kMachineVariable[] = "ALLSTOP_ENGINE_MACHINE";

absl::StatusOr<std::string> MachineOf(const Cli& engine, bool podman) {
  ASSIGN_OR_RETURN(
      const std::string name,
      engine.Ask({"info", podman ? "--format={{.Host.Hostname}}" : "--format={{.Name}}"}));
  return Printable(absl::StripAsciiWhitespace(name));
}

bool IsTunnel(const std::string& socket) {
  if (socket.empty()) return false;
  const pid_t pid = PeerOf(ConnectStream(socket).value_or(Fd())).value_or(ucred{}).pid;
  if (pid <= 0 || IsHidden(pid)) return false;
  // After `ssh -f`, the process that began to listen has exited.
  const std::optional<ProcessStat> server = ReadProcessStat(pid);
  return !server || In(server->name, "socat ssh sshd sshd-session");
}

bool IsId(absl::string_view text) {
  return text.size() == kIdLength && std::all_of(text.begin(), text.end(), absl::ascii_isxdigit);
}

absl::StatusOr<Container> ParseContainer(absl::string_view line) {
  const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits('|', 13));
  pid_t pid = 0;
  if (fields.size() != 14 || !IsId(fields[0]) || !absl::SimpleAtoi(fields[2], &pid)) {
    return Invalid("the engine describes a container as ", Quote(line));
  }
  return Container{
      .id = fields[0],
      .status = Printable(fields[1]),
      .pid = pid,
      .started = Printable(fields[3]),
      .restart_policy = Printable(fields[4]),
      .stop_signal = fields[5].empty() ? "TERM" : CanonicalSignal(fields[5]).value_or(""),
      .own_pids = fields[6].empty() || fields[6] == "private",
      .init = fields[7] == "true",
      .may_kill = !absl::StrContains(fields[8], "ALL") && !absl::StrContains(fields[8], "KILL"),
      .auto_remove = fields[9] == "true",
      .name = Printable(absl::StripPrefix(fields[10], "/")),
      .image = fields[11],
      .extra_hosts = fields[12],
      .labels = fields[13]};
}

absl::StatusOr<std::vector<Container>> ListOnce(const Cli& engine, const v1::Containers& which,
                                                const Argv& known) {
  Argv ps = {"ps", "--all", "--no-trunc", "--format={{.ID}} {{.Names}}"};
  const std::string host = HostOfBuild(which);
  if (!host.empty()) {
    ps.insert(ps.end(), {"--filter=status=created", "--filter=status=running"});
  } else if (which.has_label()) {
    ps.push_back("--filter=label=" + which.label());
  }
  ASSIGN_OR_RETURN(const std::string listed, engine.Ask(ps));
  Argv ids;
  for (const absl::string_view line : absl::StrSplit(listed, '\n', absl::SkipEmpty())) {
    const auto [id, names] = std::pair<std::string, std::string>(absl::StrSplit(line, ' '));
    if (!IsId(id)) return Invalid("the engine lists a container as ", Quote(line));
    if (which.has_label() || std::count(known.begin(), known.end(), id) > 0 ||
        IsNamed(id, names, which.name())) {
      ids.push_back(id);
    }
  }
  if (ids.empty()) return std::vector<Container>();
  absl::StatusOr<std::vector<Container>> containers = Inspect(engine, ids);
  if (containers.ok() && !host.empty()) {
    std::erase_if(*containers,
                  [&](const Container& one) { return !absl::StrContains(one.extra_hosts, host); });
  }
  if (!absl::IsUnavailable(containers.status())) return containers;
  return absl::AbortedError(containers.status().message());
}

}  // namespace

std::string PartLabel(const std::string& runtime_directory) {
  return kPartLabelPrefix + TagOf(runtime_directory);
}

std::string HostOfBuild(const v1::Containers& which) {
  if (!absl::StartsWith(which.label(), kPartLabelPrefix) ||
      !absl::StrContains(which.label(), absl::StrCat("=", kClassicBuildPrefix))) {
    return "";
  }
  // The name is on record for longer than one release's std::hash may last.
  uint64_t digest = 0;
  for (const char c : which.label()) digest = digest * 1099511628211U + static_cast<uint8_t>(c);
  return absl::StrCat("allstop-", absl::Hex(digest), ".invalid");
}

bool IsPodmanInDisguise(const std::string& program) {
  std::error_code ignored;
  const std::string path = FindProgram(program).value_or(program);
  const Fd file = Open(path, O_RDONLY).value_or(Fd());
  std::string start(4096, '\0');
  const bool mentions = read(file.get(), start.data(), start.size()) > 0 &&
                        absl::StartsWith(start, "#!") && absl::StrContains(start, "podman");
  if (!mentions &&
      !absl::StartsWith(std::filesystem::canonical(path, ignored).filename().string(), "podman")) {
    return false;
  }
  return !absl::StartsWith(Cli({program}).Ask({"--version"}).value_or("Docker"), "Docker");
}

EngineAddress LocateEngine(bool podman, const Argv& program) {
  const Argv options(program.begin() + 1, program.end());
  const Cli cli(program);
  if (podman) return LocatePodman(cli, options);
  if (!IsPodmanInDisguise(program[0])) return LocateDocker(cli, options);
  // Podman takes Docker's --host for its own --url.
  const std::string host = OptionValue(options, "host");
  if (host.empty()) return LocatePodman(cli, options);
  return AtEndpoint(host);
}

bool IsScript(const std::string& path) {
  const Fd file = Open(path, O_RDONLY).value_or(Fd());
  std::string start(2, '\0');
  return read(file.get(), start.data(), start.size()) == 2 && start == "#!";
}

void IdentifyEngine(const Argv& program, bool podman, EngineAddress& address) {
  std::string& remote = address.remote_host;
  const bool wrapped = IsScript(FindProgram(program[0]).value_or(""));
  if (remote.empty() && !wrapped && !IsTunnel(address.socket) && !IsTunnel(address.cli_socket))
    return;
  const absl::StatusOr<std::string> said = MachineOf(Cli(program), podman);
  if (!said.ok() && remote.empty()) {
    remote = wrapped ? "wherever the wrapper leads" : "wherever the socket leads";
  }
  const std::string machine = said.value_or("");
  if (machine.empty() || (remote.empty() && machine == HostName())) return;
  if (remote.empty()) remote = machine;
  address.pins[kMachineVariable] = machine;
}

absl::Status CheckIsSameEngine(const Cli& engine, bool podman) {
  const std::string pinned = GetEnv(kMachineVariable);
  if (pinned.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string machine, MachineOf(engine, podman));
  if (machine == pinned) return absl::OkStatus();
  return Refused("the job used the engine of ", pinned, ", but that of ", Quote(machine),
                 " now answers in its place");
}

EngineAddress LocateThroughSudo(bool podman, Argv& program, const Argv& options) {
  const Cli cli(program);
  if (!podman) {
    const auto host = cli.Ask({"context", "inspect", "--format={{.Endpoints.docker.Host}}"});
    if (host.ok()) {
      const absl::string_view endpoint = absl::StripAsciiWhitespace(*host);
      if (!SocketOfHost(endpoint).empty() && OptionValue(options, "host").empty() &&
          OptionValue(options, "context").empty()) {
        program.push_back(absl::StrCat("--host=", endpoint));
      }
      return AtEndpoint(std::string(endpoint));
    }
  }
  if (!HasService(cli)) return {.served = false};
  const std::string url = OptionValue(options, "url");
  return url.empty() ? EngineAddress{.remote_host = "the default connection"} : AtEndpoint(url);
}

bool IsRemoteBuilder(const Cli& docker, const std::string& builder) {
  Argv inspect = {"buildx", "inspect"};
  if (!builder.empty()) inspect.push_back(builder);
  const absl::StatusOr<std::string> said = docker.Ask(inspect);
  if (!said.ok()) return absl::IsDeadlineExceeded(said.status());
  bool in_container = false;
  for (const absl::string_view line : absl::StrSplit(*said, '\n')) {
    const Argv words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (words.size() != 2) continue;
    if (words[0] == "Driver:") {
      in_container = words[1] == "docker-container";
      if (!in_container && words[1] != "docker") return true;
    } else if (words[0] == "Endpoint:" && in_container) {
      // It is an address, or the name of a context.
      const std::string host =
          docker.Ask({"context", "inspect", "--format={{.Endpoints.docker.Host}}", words[1]})
              .value_or(words[1]);
      if (!RemoteHost(absl::StripAsciiWhitespace(host)).empty()) return true;
    }
  }
  return false;
}

bool Container::HasLabel(absl::string_view label) const {
  const std::vector<absl::string_view> halves = absl::StrSplit(label, absl::MaxSplits('=', 1));
  return absl::StrContains(labels, absl::StrCat("\"", halves[0], "\":")) &&
         (halves.size() == 1 || Label(halves[0]) == halves[1]);
}

std::string Container::Label(absl::string_view key) const {
  const std::string before = absl::StrCat("\"", key, "\":\"");
  const size_t at = labels.find(before);
  if (at == std::string::npos) return "";
  const std::string rest = labels.substr(at + before.size());
  return rest.substr(0, rest.find('"'));
}

bool IsNamed(absl::string_view id, absl::string_view names, const std::string& name) {
  return absl::StrContains(absl::StrCat(",", names, ","), "," + name + ",") ||
         (name.size() >= kShortIdLength && absl::StartsWith(id, name));
}

absl::StatusOr<std::vector<Container>> Inspect(const Cli& engine, const Argv& names) {
  Argv inspect = {"container", "inspect", kInspectFormat};
  inspect.insert(inspect.end(), names.begin(), names.end());
  ASSIGN_OR_RETURN(const std::string described, engine.Ask(inspect));
  std::vector<Container> containers;
  for (const absl::string_view line : absl::StrSplit(described, '\n', absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(containers.emplace_back(), ParseContainer(line));
  }
  if (containers.size() != names.size())
    return absl::AbortedError("the engine left out a container");
  return containers;
}

absl::StatusOr<std::vector<Container>> ListContainers(const Cli& engine,
                                                      const v1::Containers& which,
                                                      const Argv& known) {
  // A container may be removed between the two calls of a try.
  for (int tries = 1;; ++tries) {
    absl::StatusOr<std::vector<Container>> containers = ListOnce(engine, which, known);
    if (!absl::IsAborted(containers.status()) || tries == 3) return containers;
  }
}

}  // namespace allstop::resources

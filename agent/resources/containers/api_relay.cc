#include "agent/resources/containers/api_relay.h"
#include "agent/resources/containers/owners.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "agent/resources/containers/api_calls.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/http/relay.h"
#include "agent/resources/shared/options.h"
#include "common/os/packet_socket.h"
#include "common/part/engine_socket.h"

namespace allstop::resources {
namespace {

constexpr char kUsualDockerCli[] = "/usr/bin/docker";

// A connection to an engine. One that is not on a socket of this account's is reached through its
// CLI, which knows about TLS, ssh and contexts, and may be run through sudo.
class Upstream {
 public:
  explicit Upstream(const Engine& engine) : engine_(engine) {}
  Upstream(const Upstream&) = delete;
  ~Upstream() {
    if (dialler_) KillWithDescendants(dialler_->pidfd(), dialler_->pid());
  }

  // The result is invalid if that fails.
  Fd Connect() {
    absl::StatusOr<Fd> socket =
        engine_.address.socket.empty() ? Dial() : ConnectStream(engine_.address.socket);
    failure_ = MessageOf(socket.status());
    return std::move(socket).value_or(Fd());
  }

  // What is known about why the engine cannot be reached.
  std::string Trouble() const {
    if (!errors_.valid()) return failure_;
    lseek(errors_.get(), 0, SEEK_SET);
    return failure_ + std::string(absl::StripAsciiWhitespace(ReadAll(errors_.get()).value_or("")));
  }

 private:
  absl::StatusOr<Fd> Dial() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return ErrnoError("socketpair");
    }
    Fd ours(ends[0]);
    const Fd theirs(ends[1]);
    ASSIGN_OR_RETURN(errors_, MemoryFile(""));
    ASSIGN_OR_RETURN(dialler_,
                     Child::Spawn({.argv = Cli(engine_.program).Command({"system", "dial-stdio"}),
                                   .descriptors = {theirs.get(), theirs.get(), errors_.get()}}));
    return ours;
  }

  const Engine& engine_;
  std::optional<Child> dialler_;
  Fd errors_;
  std::string failure_;
};

class ApiRelay {
 public:
  ApiRelay(Fd connection, const ShimCall& blank, const Engine& engine)
      : client_(PeerOf(connection).value_or(ucred{}).pid),
        blank_(blank),
        engine_(engine),
        upstream_(engine),
        http_(std::move(connection), upstream_.Connect()) {}

  void Run() {
    // A keeper doubts a CLI that it meets and has not heard of, be it the client or this relay's.
    if (engine_.address.socket.empty()) blank_.TellAll({});
    Introduce(/*spare=*/false);
    while (std::optional<HttpRequest> request = http_.Next()) {
      const absl::Status status = Serve(*request);
      if (status.ok()) continue;
      const std::string trouble = upstream_.Trouble();
      http_.Answer("502 Bad Gateway",
                   ApiError(trouble.empty() ? absl::StrCat("allstop: ", status.message())
                                            : "Cannot connect to the Docker daemon: " + trouble));
    }
  }

 private:
  using Action = ApiCall::Action;

  absl::Status Serve(HttpRequest& request) {
    const ApiCall api = ReadApiCall(request.method, request.target);
    if (api.action == Action::kNothing || blank_.parts.empty()) return http_.Forward(request);
    ShimCall call = blank_;
    const absl::Status tracked = Track(api, request, call);
    if (absl::IsAlreadyExists(tracked)) {
      http_.Answer("304 Not Modified", "");
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(tracked);
    RETURN_IF_ERROR(
        Annotate(call.Register(), "what this starts could not be stopped with the job"));
    // The job's check may have begun once its client was gone.
    if (http_.ClientHasLeft()) return Refused("the client has left");
    absl::Status forwarded = http_.Forward(request);
    // A shim that has begun the launch sees how its client ends, and withdraws it itself.
    if (call.launch_id != blank_.launch_id) EndBuild(call, /*finished=*/!http_.ClientHasLeft());
    return forwarded;
  }

  // The checks go through the CLI, and a script in its place may choose an engine of its own.
  bool CliLeadsElsewhere() {
    if (engine_.podman || engine_.address.socket.empty() ||
        !IsScript(FindProgram(engine_.program[0]).value_or(""))) {
      return false;
    }
    if (!cli_leads_elsewhere_) {
      const absl::StatusOr<HttpResponse> info = http_.Get("/info");
      const absl::StatusOr<std::string> said = Cli(engine_.program).Ask({"info", kPlaceFormat});
      // Tracking meets any other failure too, but it goes on after a timeout.
      if (!info.ok() || !said.ok()) return info.ok() && absl::IsDeadlineExceeded(said.status());
      cli_leads_elsewhere_ =
          !absl::StrContains("\n" + *said, "\n" + PlaceOfEngine(info->body) + "\n");
    }
    return *cli_leads_elsewhere_;
  }

  absl::Status Track(const ApiCall& api, HttpRequest& request, ShimCall& call) {
    if (api.action != Action::kAttach && CliLeadsElsewhere()) {
      call.Unfollowed("API call to another engine than that of its CLI", /*waits=*/false);
    }
    switch (api.action) {
      case Action::kCreate:
        RETURN_IF_ERROR(http_.ReadBody(request));
        RETURN_IF_ERROR(http_.Get("/_ping").status());
        return Mark(api, request, OrUnfollowed(call, TrackCreate(call, engine_)));
      case Action::kStart:
      case Action::kExec:
        return TrackExisting(api, request, call);
      case Action::kAttach:
        // A CLI would pass the polite signal on, or stop its containers, or close their streams.
        Introduce(/*spare=*/true);
        break;
      case Action::kBuild:
      case Action::kBuildKit:
        return TrackAnyBuild(api, request, call);
      case Action::kSwarmService:
        call.HandOver("service, to a swarm");
        break;
      case Action::kPod:
        call.Unfollowed("API call that starts a pod or restores a container", /*waits=*/false);
        break;
      case Action::kNothing:
        break;
    }
    return absl::OkStatus();
  }

  absl::Status TrackExisting(const ApiCall& api, HttpRequest& request, ShimCall& call) {
    const std::string about = absl::StrCat("/containers/", api.container, "/json");
    ASSIGN_OR_RETURN(const HttpResponse found, http_.Get(about));
    const bool ours = std::ranges::all_of(call.parts, [&](const ShimCall::Part& part) {
      return HasLabelIn(found.body, PartLabel(part.runtime_directory));
    });
    const bool starts = api.action == Action::kStart;
    // Most calls are for a container that the job has just made, and need no run of the CLI.
    if (found.status == 404 ||
        (ours && (starts ? HasNeverStarted(found.body) : ClaimsInSight().empty()))) {
      return absl::OkStatus();
    }
    // It is not tracked, so the call must not reach the engine: it may have exited by then.
    if (!ours && starts && absl::StrContains(request.target, api.container + "/start") &&
        IsRunning(found.body)) {
      return absl::AlreadyExistsError("the container runs");
    }
    absl::StatusOr<Marks> marks = Marks();
    if (!starts) {
      RETURN_IF_ERROR(http_.ReadBody(request));
      marks = TrackExec(call, engine_, api.container, UserOfExec(*request.body));
    } else if (absl::Status status = TrackStart(call, engine_, api.container, api.restarts);
               !status.ok()) {
      marks = status;
    }
    if (!marks.ok() && http_.Get(about).value_or(found).status == 404) return absl::OkStatus();
    const Marks usable = OrUnfollowed(call, std::move(marks));
    return starts ? absl::OkStatus() : Mark(api, request, usable);
  }

  absl::Status TrackAnyBuild(const ApiCall& api, HttpRequest& request, ShimCall& call) {
    ASSIGN_OR_RETURN(const HttpResponse ping, http_.Get("/_ping"));
    if (api.action == Action::kBuildKit ||
        absl::StrContains(absl::AsciiStrToLower(ping.head), "\nlibpod-")) {
      TrackBuildSteps(call, engine_);
      return absl::OkStatus();
    }
    for (const std::string& host : OrUnfollowed(call, TrackClassicBuild(call, engine_))) {
      absl::StrAppend(&request.target, absl::StrContains(request.target, '?') ? "&" : "?",
                      "extrahosts=", host, ":127.0.0.1");
    }
    return absl::OkStatus();
  }

  // BuildKit's clients hang up whether their build has finished or not. Unless the part is being
  // ended, that was their own choice.
  static void EndBuild(const ShimCall& call, bool finished) {
    wire::Attachment returned;
    returned.set_returned_launch(call.launch_id);
    returned.set_unless_ending(!finished);
    call.TellAll(returned);
  }

  // The engine serves this client, so the job goes on although nothing could check the engine.
  template <typename T>
  static T OrUnfollowed(ShimCall& call, absl::StatusOr<T> tracked) {
    if (tracked.ok()) return *std::move(tracked);
    call.Unfollowed("API call to an engine that its CLI cannot ask", /*waits=*/false);
    call.Warn(MessageOf(tracked.status()));
    return T();
  }

  // A container that had a relay's socket would lose it with the keeper, or with the job.
  absl::Status Mark(const ApiCall& api, HttpRequest& request, const Marks& marks) const {
    const auto mount_source = [&](const std::string& source) -> std::string {
      const bool relayed = source.ends_with(".sock") ? ReadOrigin(source).has_value()
                                                     : IsCallSocket("unix://" + source);
      if (!relayed) return source;
      return engine_.address.socket.empty() ? kUsualDockerSocket : engine_.address.socket;
    };
    ASSIGN_OR_RETURN(request.body, MarkBody(api, *request.body, marks, mount_source));
    return absl::OkStatus();
  }

  void Introduce(bool spare) const {
    const ProcessId cli = CliBehind(client_, /*with_sudo=*/spare);
    if (cli.pid == 0) return;
    wire::Attachment attachment;
    attachment.set_client_pid(cli.pid);
    attachment.set_client_start_ticks(cli.start_ticks);
    attachment.set_spare_caller(spare);
    blank_.TellAll(attachment);
  }

  const pid_t client_;
  const ShimCall& blank_;
  const Engine& engine_;
  Upstream upstream_;
  HttpRelay http_;
  std::optional<bool> cli_leads_elsewhere_;
};

}  // namespace

ProcessId CliBehind(pid_t client, bool with_sudo) {
  ProcessId cli;
  for (pid_t pid = client; pid > 0;) {
    const ProcessStat stat = ReadProcessStat(pid).value_or(ProcessStat());
    const bool wraps = with_sudo && cli.pid != 0 && stat.name == "sudo";
    if (!wraps && !In(stat.name, "docker docker-buildx docker-compose podman")) break;
    cli = {pid, stat.start_ticks};
    pid = stat.parent;
  }
  return cli;
}

void RelayConnection(Fd connection, const ShimCall& call, const Engine& engine) {
  ApiRelay(std::move(connection), call, engine).Run();
}

Engine EngineOfOtherClients(const Argv& options) {
  const std::string podman = FindProgram("podman").value_or("");
  std::string docker = FindProgram("docker").value_or("");
  // A job that uses a library may have a PATH with nothing but its own environment.
  if (docker.empty() && podman.empty()) docker = FindProgram(kUsualDockerCli).value_or("");
  if (!docker.empty() && !IsPodmanInDisguise(docker)) {
    const Argv program = Cli({AbsolutePath(docker)}).Command(options);
    return {.program = program, .address = LocateEngine(false, program)};
  }
  // Podman would ignore DOCKER_HOST, and look at its own storage, which may be another.
  std::string host = OptionValue(options, "host");
  if (host.empty()) host = GetEnv("DOCKER_HOST");
  if (host.empty()) host = absl::StrCat("unix://", kUsualDockerSocket);
  const std::string& cli = podman.empty() ? docker : podman;
  return {.program = {cli.empty() ? kUsualDockerCli : AbsolutePath(cli), "--url=" + host},
          .podman = true,
          .address = {.remote_host = RemoteHost(host), .socket = SocketOfHost(host)}};
}

void IgnoreAllSignals() {
  for (int number = 1; number < NSIG; ++number) {
    (void)signal(number, number == SIGCHLD ? SIG_DFL : SIG_IGN);
  }
}

}  // namespace allstop::resources

#include "agent/keeper/driver/job_socket.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <set>

#include "absl/strings/str_join.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostConnections = 512;

// Each connection takes two descriptors, and a job must not be able to use up those of its kill.
size_t MostConnections() { return std::min(kMostConnections, DescriptorLimit() / 8); }

// Anything else that a caller names is left out.
std::set<std::string> ShimmedAmong(const std::vector<std::string>& programs) {
  std::set<std::string> shimmed(programs.begin(), programs.end());
  std::erase_if(shimmed, [](const std::string& name) { return KindWithShim(name) == nullptr; });
  return shimmed;
}

}  // namespace

// No answer means that it is still to come.
wire::JobSocketResponse JobSocket::ResponseWith(const std::optional<absl::Status>& answer) const {
  wire::JobSocketResponse response;
  response.set_delayed(!answer);
  if (answer) response.set_error(Printable(answer->message()));
  *response.mutable_no_follow() = setup_.no_follow();
  response.set_shim_path(guard_.ShimPath());
  response.set_ending(core_.ending());
  return response;
}

void JobSocket::Send(const Fd& socket, const std::optional<absl::Status>& answer) const {
  SendPacket(socket, ResponseWith(answer));
}

absl::Status JobSocket::Open() {
  RETURN_IF_ERROR(guard_.Make({}));
  helpers_.SetEngineVariables(guard_.EngineVariables());
  return absl::OkStatus();
}

absl::StatusOr<Environment> JobSocket::InstallShims(const Environment& environment,
                                                    const std::vector<std::string>& shims) {
  Environment additions(setup_.job_environment().begin(), setup_.job_environment().end());
  const std::set<std::string> wanted = ShimmedAmong(shims);
  const Environment origin = OriginIn(environment);
  const bool has_engine = NeedsEngineSocket(origin, wanted);
  if (has_engine) guard_.WantEngineSocket(origin);
  if (has_engine || !wanted.empty()) {
    RETURN_IF_ERROR(
        Annotate(guard_.Make(wanted),
                 absl::StrCat("nothing was started, since Allstop could not follow ",
                              wanted.empty() ? "docker" : absl::StrJoin(wanted, ", "))));
  }
  if (!wanted.empty()) {
    additions["PATH"] = absl::StrCat(guard_.ShimPath(), ":", SearchPath(environment));
  }
  if (!guard_.is_open()) return additions;
  helpers_.SetEngineVariables(guard_.EngineVariables());
  additions.merge(guard_.EngineVariables());
  const std::string* outer = Find(environment, kRuntimeDirectoriesVariable);
  additions[kRuntimeDirectoriesVariable] = setup_.runtime_directory();
  if (outer != nullptr) absl::StrAppend(&additions[kRuntimeDirectoriesVariable], ":", *outer);
  // If a part around this one has replaced BASH_ENV, it has also kept the job's own.
  const std::string* own = Find(environment, "BASH_ENV");
  if (!environment.contains(kOwnBashEnvVariable) || (own && !own->ends_with(BashEnvPath("")))) {
    additions[kOwnBashEnvVariable] = own == nullptr ? "" : *own;
  }
  additions["BASH_ENV"] = BashEnvPath(setup_.runtime_directory());
  return additions;
}

bool JobSocket::NeedsEngineSocket(const Environment& origin,
                                  const std::set<std::string>& shims) const {
  // A job in a container has an engine of its own, if any, and must not be given the node's.
  if (core_.job().confined() || !IsFollowed(*KindWithShim("docker"), setup_.no_follow()))
    return false;
  const std::string* host = Find(origin, "DOCKER_HOST");
  const std::string socket = host == nullptr ? kUsualDockerSocket : SocketOfHost(*host);
  // A library needs no CLI for this socket.
  if (access(socket.c_str(), W_OK) == 0) return true;
  // The job may get rights through sg or `sudo -E` that this keeper could not give a relay.
  return errno != EACCES && (shims.contains("docker") ||
                             (shims.contains("podman") && host != nullptr && !socket.empty()));
}

void JobSocket::AcceptEngineClient(const Fd& socket) {
  const absl::StatusOr<Peer> peer = Peer::Pin(socket);
  if (peer.ok() && MayConnect(*peer)) relays_.Start(socket, *peer, core_.job());
}

void JobSocket::Accept(Fd socket) {
  if (connections_.size() >= MostConnections()) return;
  absl::StatusOr<Peer> peer = Peer::Pin(socket);
  if (!peer.ok()) return Send(socket, peer.status());
  if (!MayConnect(*peer)) return Send(socket, Refused(kAnotherUsersPart));
  Connection& connection = connections_[++last_connection_];
  connection.socket = std::move(socket);
  connection.peer = *std::move(peer);
  connection.watch = loop_.WhenReadable(connection.socket.get(), [] {});  // The round reads.
}

bool JobSocket::MayConnect(const Peer& peer) {
  const wire::TrackedResources& job = core_.job();
  if (peer.uid() == 0 || peer.uid() == geteuid() || relays_.Has(peer.process)) return true;
  if ((job.has_account() && peer.uid() == job.account().uid()) || IsReaper(peer)) return true;
  // A job may have switched to another user. Only root can run the helper as that one.
  return geteuid() == 0 && std::ranges::binary_search(processes_.Pids(), peer.process.pid) &&
         peer.CheckIsThere().ok();
}

// The keeper's status names the reapers even if the record of the job's account has been lost.
bool JobSocket::IsReaper(const Peer& peer) const {
  return (processes_.tree.has_reaper() && peer.process == processes_.tree.subreaper()) ||
         processes_.remote.Has(peer.process);
}

void JobSocket::Read() {
  if (guard_.lost_shims()) {
    core_.OnWarning(absl::StrCat(setup_.runtime_directory(),
                                 " was removed with its shims, so containers and steps may have "
                                 "been missed until they were back"));
  }
  if (guard_.TakeFailedRepair()) core_.OnShimsLost();
  for (auto next = connections_.begin(); next != connections_.end();) {
    next = Serve(next->first, next->second) ? std::next(next) : connections_.erase(next);
  }
  if (processes_.tree.has_reaper()) WatchReaper();
}

// It reads one request a round, so that no caller can keep the keeper from its ladder.
bool JobSocket::Serve(ConnectionId id, Connection& connection) {
  wire::JobSocketRequest request;
  const Received received = ReceivePacket(connection.socket, request);
  if (received == Received::kClosed) {
    core_.OnHangUp(id);
    if (connection.told) core_.OnExecLeft();
    return false;
  }
  if (received == Received::kMessage) {
    if (const absl::Status status = Handle(id, connection, request); !status.ok()) {
      Send(connection.socket, status);
    }
  }
  if (connection.publication && connection.publication->Result()) {
    connection.publication.reset();
    core_.Defer(id, std::exchange(connection.request, {}));
  }
  return true;
}

absl::Status JobSocket::Handle(ConnectionId id, Connection& connection,
                               wire::JobSocketRequest& request) {
  if (request.has_attach()) {
    RETURN_IF_ERROR(OnAttachment(connection, *request.mutable_attach()));
  } else if (request.has_signal()) {
    if (connection.peer.uid() != geteuid())
      return Refused("only the keeper's account may ask that");
    RETURN_IF_ERROR(core_.OnNotice(request.signal()));
  } else if (request.has_remote_greeting()) {
    return OnRemoteGreeting(connection, request.remote_greeting());
  } else if (request.reaper().remote()) {
    RETURN_IF_ERROR(OnRemoteReport(connection, request.reaper()));
  } else if (request.has_order()) {
    return OnOrder(connection, request.order());
  } else if (core_.awaited() != StartGate::Awaited::kReaper && !processes_.tree.has_reaper()) {
    return Refused("the part is not one of `allstop exec`");
  } else if (connection.peer.uid() != core_.job().account().uid() && !IsReaper(connection.peer)) {
    return Refused(kAnotherUsersPart);
  } else if (request.has_greet()) {
    return OnGreeting(connection, request.greet());
  } else if (request.has_stop()) {
    ASSIGN_OR_RETURN(const v1::StopPolicy policy, CheckStopPolicy(request.stop().policy()));
    core_.OnCallerCancel(Now(), request.stop().reason(), policy);
    return absl::OkStatus();
  } else if (request.has_reaper()) {
    RETURN_IF_ERROR(OnReaperReport(connection.peer, request.reaper()));
  } else {
    return Refused("the part's keeper does not know that request");
  }
  if (connection.publication) {
    connection.request = std::move(request);
  } else {
    core_.Defer(id, request);
  }
  return absl::OkStatus();
}

absl::Status JobSocket::OnAttachment(Connection& connection, wire::Attachment& attachment) {
  const Peer& peer = connection.peer;
  const Sender sender{.caller = peer.caller,
                      .is_agent = peer.uid() == geteuid(),
                      .mount_namespace = helpers_.mount_namespaces().Pin(peer.process.pid)};
  RETURN_IF_ERROR(core_.OnAttachment(sender, attachment));
  connection.names_resources = std::ranges::any_of(attachment.tracked(), IsNamedByHand);
  // The ssh master that a late shim has started would otherwise hold the part up until the kill.
  if (core_.ending() && !attachment.tracked().empty()) {
    for (TreeStopper* tree : processes_.Trees()) tree->HandOverNewServices();
  }
  const auto& shims = attachment.shims();
  guard_.MakeSoon(ShimmedAmong({shims.begin(), shims.end()}));
  if (!attachment.claims().empty() && !peer.caller.confined()) {
    connection.publication = helpers_.Publish(attachment, peer.caller.account());
  }
  const ProcessId client{attachment.client_pid(), attachment.client_start_ticks()};
  processes_.stopper.OnCameThroughShim(client.pid == 0 ? peer.process : client,
                                       attachment.spare_caller());
  return absl::OkStatus();
}

absl::Status JobSocket::OnGreeting(Connection& connection, const wire::Greeting& greeting) {
  wire::JobSocketResponse response;
  if (!processes_.tree.has_reaper()) {
    wire::ExecContext context = greeting.exec_context();
    if (!core_.job().confined()) {
      context.set_mount_namespace(helpers_.mount_namespaces().Pin(connection.peer.process.pid));
    }
    core_.OnExecContext(context);
    const absl::StatusOr<Environment> additions =
        InstallShims(EnvironmentOf(context), {greeting.shims().begin(), greeting.shims().end()});
    if (!additions.ok()) {
      core_.OnCommandEnded(kOwnFailure, MessageOf(additions.status()));
      return additions.status();
    }
    response.mutable_environment()->insert(additions->begin(), additions->end());
  }
  SendPacket(connection.socket, response);
  connection.told.emplace();
  core_.OnExecGreeted();
  return absl::OkStatus();
}

absl::Status JobSocket::OnReaperReport(const Peer& reaper, const wire::ReaperReport& report) {
  ProcessTree& tree = processes_.tree;
  if (!tree.has_reaper()) {
    if (core_.ending()) return Refused("the part has been ended");
    RETURN_IF_ERROR(reaper.CheckIsThere());
    if (absl::Status status = tree.TakeChildOf(reaper.process, reaper.uid()); !status.ok()) {
      core_.OnCommandEnded(kOwnFailure, MessageOf(status));
      return status;
    }
    core_.OnStarted(Now(), tree.leader().pid, tree.leader().start_ticks);
  }
  if (reaper.process != tree.subreaper()) return Refused("the part has another reaper");
  core_.OnReaperReport(Now(), report);
  tree.OnReaperReport(report);
  return absl::OkStatus();
}

absl::Status JobSocket::OnRemoteGreeting(const Connection& connection,
                                         const wire::Greeting& greeting) {
  RETURN_IF_ERROR(core_.CheckRemoteSender(connection.peer.caller));
  Environment additions;
  if (greeting.has_exec_context() && !core_.ending()) {
    ASSIGN_OR_RETURN(additions, InstallShims(EnvironmentOf(greeting.exec_context()),
                                             {greeting.shims().begin(), greeting.shims().end()}));
  }
  wire::JobSocketResponse response = ResponseWith(absl::OkStatus());
  response.mutable_environment()->insert(additions.begin(), additions.end());
  SendPacket(connection.socket, response);
  return absl::OkStatus();
}

absl::Status JobSocket::OnRemoteReport(Connection& connection, const wire::ReaperReport& report) {
  const Peer& reaper = connection.peer;
  RemoteCommands& commands = processes_.remote;
  if (!commands.Has(reaper.process)) RETURN_IF_ERROR(core_.CheckRemoteSender(reaper.caller));
  if (!commands.Has(reaper.process) && !report.has_exit_code()) {
    if (core_.ending()) return Refused("the part has been ended");
    // Each keeps a connection, and shims have to find some left.
    if (commands.size() >= MostConnections() / 2) {
      return Refused("the job has ", commands.size(), " remote commands there, which is the limit");
    }
    RETURN_IF_ERROR(reaper.CheckIsThere());
    const std::string tag = setup_.remote_cgroups() ? TagOf(setup_.runtime_directory()) : "";
    RETURN_IF_ERROR(commands.Add(reaper.process, reaper.uid(), tag));
  }
  // The reaper is the witness, so it has to stay until no record names its command any more. Once
  // the part is ending, an answer does not wait for the record.
  if (commands.Has(reaper.process)) commands.OnReport(reaper.process, report, !core_.ending());
  connection.done = report.empty() && !commands.Has(reaper.process);
  core_.OnRemoteCommands(commands.size());
  return absl::OkStatus();
}

absl::Status JobSocket::OnOrder(const Connection& connection, const wire::KeeperOrder& order) {
  if (!setup_.standalone()) return Refused("the part takes orders only from its agent");
  RETURN_IF_ERROR(core_.CheckRemoteSender(connection.peer.caller));
  core_.OnOrder(order);
  wire::JobSocketResponse response = ResponseWith(absl::OkStatus());
  *response.mutable_progress() = core_.Progress();
  SendPacket(connection.socket, response);
  return absl::OkStatus();
}

void JobSocket::WatchReaper() {
  if (!reaper_) {
    reaper_ = OpenProcess(processes_.tree.subreaper());
    if (reaper_->valid()) reaper_watch_ = loop_.WhenReadable(reaper_->get(), [] {});
  }
  if (!HasExited(*reaper_)) return;
  reaper_watch_ = {};
  core_.OnCallerCancel(Now(), "the reaper of `allstop exec` was killed");
}

void JobSocket::Answer(bool on_disk) {
  for (const Reply& reply : core_.TakeReplies(BootNow(), on_disk)) {
    const Connection& connection = connections_.at(reply.connection);
    wire::JobSocketResponse response = ResponseWith(reply.answer);
    // Nothing is run for a confined caller, so nobody would renew a part that it opens elsewhere.
    if (!connection.peer.caller.confined()) {
      *response.mutable_origin() = core_.Origin();
      if (connection.names_resources) *response.mutable_progress() = core_.Progress();
    }
    if (reply.signalled) *response.mutable_signalled() = *reply.signalled;
    response.set_answers_signal(core_.ending() &&
                                processes_.signaller.AnswersSignal(connection.peer.process.pid));
    SendPacket(connection.socket, response);
    if (connection.done && reply.answer == absl::OkStatus()) {
      SendSignal(connection.peer.pidfd, SIGKILL);
    }
  }
  for (auto& [id, connection] : connections_) {
    if (connection.told) SendProgress(connection);
  }
}

// A caller that is stopped reads nothing. So that its socket cannot fill up, it is sent only the
// few changes that matter to it.
void JobSocket::SendProgress(Connection& connection) {
  const wire::KeeperStatus& status = core_.status();
  if (status.outcome() == connection.told->outcome() &&
      status.receipt().resources_size() == connection.told->receipt().resources_size()) {
    return;
  }
  wire::JobSocketResponse news;
  *news.mutable_progress() = core_.Progress();
  if (SendPacket(connection.socket, news)) connection.told = news.progress();
}

}  // namespace allstop::agent

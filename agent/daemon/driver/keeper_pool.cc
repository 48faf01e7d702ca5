#include "agent/daemon/driver/keeper_pool.h"

#include <poll.h>

#include <csignal>

#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/process_ids.h"
#include "common/part/start_keeper.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kDiskPatience = absl::Seconds(5);

absl::StatusOr<Fd> LockPart(const std::string& directory, bool launching) {
  RETURN_IF_ERROR(CheckKeeperIsInstalled());
  const absl::Status made = MakeDirectories(directory);
  // A part without a directory has no keeper, and a full disk must not keep it from getting one.
  if (!made.ok() && !launching) return allstop::Open("/dev/null", O_RDONLY);
  RETURN_IF_ERROR(made);
  return LockPartDirectory(directory);
}

}  // namespace

void KeeperPool::Execute(KeeperCommand command) {
  const std::string& id = command.job_id;
  const Connection* connection = Find(connections_, id);
  switch (command.kind) {
    case KeeperCommand::Kind::kLaunch:
    case KeeperCommand::Kind::kAttach:
    case KeeperCommand::Kind::kFind:
      Open(std::move(command));
      break;
    case KeeperCommand::Kind::kOrder:
    case KeeperCommand::Kind::kDismiss:
      if (Opening* opening = Find(openings_, id)) {
        *opening->command.setup.mutable_order() = command.setup.order();
      }
      if (connection == nullptr) break;
      // A keeper that has let its socket fill up would miss renewals, and end a healthy job.
      if (!SendPacket(connection->socket, command.setup.order()))
        SendSignal(connection->pidfd, SIGKILL);
      if (command.kind == KeeperCommand::Kind::kDismiss) connections_.erase(id);
      break;
    case KeeperCommand::Kind::kEvict:
      if (connection != nullptr) Evict(*connection, command.subreaper);
      break;
    case KeeperCommand::Kind::kAbandon:
      if (connection != nullptr) SendSignal(connection->pidfd, SIGKILL);
      break;
    case KeeperCommand::Kind::kKillGroup:
      if (command.setup.cgroup().empty()) {
        KillDescendants(FromProto(command.subreaper));
      } else if (const absl::Status status = Cgroup(command.setup.cgroup()).Kill(); !status.ok()) {
        Log(LogLevel::kError, {.job = id}, "cannot kill the job: " + MessageOf(status));
      }
      break;
  }
}

void KeeperPool::Open(KeeperCommand command) {
  const std::string id = command.job_id;
  const absl::Status hangs = absl::UnavailableError(config_.state_dir + " does not answer");
  if (openings_.contains(id)) return Fail(command, hangs);
  disk_.Submit([this, id, kind = command.kind, directory = config_.PartDirectory(id)] {
    const auto opened = std::make_shared<Opened>();
    if (kind != KeeperCommand::Kind::kLaunch) {
      opened->socket = ConnectForPackets(KeeperSocketPath(directory)).value_or(Fd());
    }
    if (kind != KeeperCommand::Kind::kFind && !opened->socket.valid()) {
      opened->lock = LockPart(directory, kind == KeeperCommand::Kind::kLaunch);
    }
    loop_.Post([this, id, opened] { OnOpened(id, *opened); });
  });
  Opening& opening = openings_[id] = {std::move(command)};
  // The core would forget the keeper of a finished part, which could then never be dismissed.
  if (opening.command.kind == KeeperCommand::Kind::kFind) return;
  opening.deadline = loop_.After(kDiskPatience, [this, &opening, hangs] {
    opening.given_up = true;
    Fail(opening.command, hangs);
  });
}

void KeeperPool::OnOpened(const std::string& job_id, Opened& opened) {
  auto entry = openings_.extract(job_id);
  KeeperCommand& command = entry.mapped().command;
  if (entry.mapped().given_up) return;
  absl::Status status = opened.lock.status();
  if (opened.socket.valid()) {
    status = Reconnect(job_id, std::move(opened.socket), command.setup.order());
  } else if (opened.lock.ok()) {
    status = Spawn(job_id, command.setup, *opened.lock);
    if (status.ok() && command.kind == KeeperCommand::Kind::kAttach) {
      Log(LogLevel::kWarning, {.job = job_id}, "replaced the keeper");
    }
  }
  if (!status.ok()) return Fail(command, status);
  if (command.setup.order().dismissed()) connections_.erase(job_id);
}

void KeeperPool::Fail(const KeeperCommand& command, const absl::Status& why) {
  const std::string& id = command.job_id;
  if (command.kind == KeeperCommand::Kind::kLaunch) return core_().OnLaunchFailed(id, why);
  if (command.kind == KeeperCommand::Kind::kAttach) {
    Log(LogLevel::kError, {.job = id}, "cannot reach or replace the keeper: " + MessageOf(why));
  }
  core_().OnKeeperLost(id);
}

// A replacement keeper is not the job's parent, so it cannot collect orphans or the exit status. A
// stopped keeper is therefore resumed, and one that is its part's subreaper is never replaced.
void KeeperPool::Evict(const Connection& connection, const wire::ProcessId& subreaper) {
  const bool stopped = ReadProcessStat(connection.pid).value_or(ProcessStat()).state == 'T';
  SendSignal(connection.pidfd, stopped || subreaper.pid() == connection.pid ? SIGCONT : SIGKILL);
}

absl::Status KeeperPool::Spawn(const std::string& job_id, wire::KeeperSetup& setup,
                               const Fd& lock) {
  setup.set_directory(config_.PartDirectory(job_id));
  setup.set_job_id(job_id);
  setup.set_boot_id(core_().state().settings.boot_id);
  setup.set_runtime_directory(config_.RuntimeDirectory(core_().state(), job_id));
  setup.set_log_limit_bytes(config_.log_limit_bytes);
  setup.MergeFrom(config_.FallbackSetup());

  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  if (!home_.empty()) RETURN_IF_ERROR(Cgroup(home_).Create());
  const char* log_format = config_.monitoring.log_format == LogFormat::kJson ? "json" : "text";
  ASSIGN_OR_RETURN(Child child, StartKeeper(setup, sockets.second, lock,
                                            {.log_arguments = {job_id, config_.name, log_format},
                                             .cgroup = home_}));
  Track(job_id, std::move(sockets.first), Fd(fcntl(child.pidfd().get(), F_DUPFD_CLOEXEC, 0)),
        child.pid());

  const pid_t pid = child.pid();
  Spawned& spawned = children_.emplace(pid, Spawned{std::move(child)}).first->second;
  spawned.watch = loop_.WhenReadable(spawned.child.pidfd().get(),
                                     [this, pid] { children_.extract(pid).mapped().child.Wait(); });
  return absl::OkStatus();
}

absl::Status KeeperPool::Reconnect(const std::string& job_id, Fd socket,
                                   const wire::KeeperOrder& order) {
  ASSIGN_OR_RETURN(const ucred peer, PeerOf(socket));
  // A keeper in a PID namespace that cannot be seen from here works, but cannot be evicted.
  Fd pidfd = OpenPidfd(peer.pid).value_or(Fd());
  // If the keeper still has the socket now, the pid was still its own a moment ago.
  pollfd hangup{.fd = socket.get()};
  if (poll(&hangup, 1, 0) != 0 || !SendPacket(socket, order)) {
    return absl::UnavailableError("the keeper has just exited");
  }
  Track(job_id, std::move(socket), std::move(pidfd), peer.pid);
  return absl::OkStatus();
}

void KeeperPool::Track(const std::string& job_id, Fd socket, Fd pidfd, pid_t pid) {
  connections_.erase(job_id);
  Connection& connection = connections_[job_id];
  connection.socket = std::move(socket);
  connection.pidfd = std::move(pidfd);
  connection.pid = pid;
  connection.watch = loop_.WhenReadable(connection.socket.get(), [this, job_id] { Read(job_id); });
}

void KeeperPool::Read(const std::string& job_id) {
  wire::KeeperStatus status;
  Received received = Received::kNothing;
  while ((received = ReceivePacket(connections_.at(job_id).socket, status)) == Received::kMessage) {
    core_().OnKeeperStatus(job_id, status);
  }
  if (received == Received::kNothing) return;
  connections_.erase(job_id);
  core_().OnKeeperLost(job_id);
}

}  // namespace allstop::agent

#include "agent/daemon/api/exec_server.h"

#include <sys/stat.h>

#include "agent/daemon/api/admission.h"
#include "agent/daemon/api/own_jobs.h"
#include "agent/daemon/api/relay.h"
#include "agent/daemon/core/views.h"
#include "agent/daemon/driver/pinned_parts.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {
namespace {

constexpr int kMostCallersPerUser = 512;
constexpr absl::Duration kRequestTime = absl::Seconds(10);
constexpr absl::Duration kQuietWait = absl::Seconds(2);
constexpr absl::Duration kBehindSsh = absl::Milliseconds(5);
constexpr size_t kPieceBytes = 32 << 10;
constexpr absl::Duration kSocketFullPause = absl::Milliseconds(5);
// For each account. Every job is a keeper here, and records and events at the head.
constexpr int kJobsPerSecond = 20;
constexpr absl::Duration kBurst = absl::Seconds(5);
constexpr absl::Duration kLongestTurnWait = absl::Seconds(30);

absl::Status MakeReachable(const std::string& directory) {
  return Exists(directory) ? absl::OkStatus() : MakeSharedDirectory(directory, 0755);
}

// Remote commands last as long as their job, so there is nothing to wait for while that runs on.
v1::Part::Outcome OutcomeOfSshNodes(const v1::Job& job, const Part& own) {
  if (!own.gone()) return v1::Part::PENDING;
  if (job.state() == v1::Job::RUNNING) return v1::Part::VERIFIED;
  v1::Part::Outcome outcome = v1::Part::VERIFIED;
  for (const v1::Part& part : job.parts()) {
    const bool reached =
        part.through_ssh() || std::ranges::count(own.report().ssh_nodes(), part.node()) > 0;
    if (!reached || IsGone(part.outcome())) continue;
    if (part.outcome() != v1::Part::STUCK && part.outcome() != v1::Part::UNREACHABLE) {
      return v1::Part::PENDING;
    }
    outcome = part.outcome();
  }
  return outcome;
}

}  // namespace

absl::Status ExecServer::Listen() {
  const std::string& path = driver_.config().socket;
  if (ConnectForPackets(path).ok()) {
    const absl::Status taken = Refused("another agent is listening on ", path);
    if (path != kUsualAgentSocket) return taken;
    LogWarning(taken.message(), "; set `socket` for `allstop exec` to reach this one");
    return absl::OkStatus();
  }
  if (struct stat old{}; lstat(path.c_str(), &old) == 0 && !S_ISSOCK(old.st_mode)) {
    return Refused(path, " is in the way of the agent's socket");
  }
  absl::Status status = MakeReachable(DirectoryOf(path));
  status.Update(MakeReachable(driver_.config().RuntimeDirectories()));
  absl::StatusOr<Fd> listener = status.ok() ? ListenForPackets(path) : status;
  // A full disk must not keep the agent from killing.
  if (!listener.ok() || chmod(path.c_str(), 0666) != 0) {
    LogError("`allstop exec` will not work: ", listener.status().message());
    return absl::OkStatus();
  }
  listener_ = *std::move(listener);
  listener_watch_ = driver_.loop().WhenReadable(listener_.get(), [this] { Accept(); });
  return absl::OkStatus();
}

void ExecServer::Accept() {
  Fd socket = AcceptConnection(listener_);
  absl::StatusOr<Peer> peer = Peer::Pin(socket);
  const auto caller = callers_.insert(callers_.end(), Caller{std::move(socket)});
  if (!peer.ok()) return Finish(caller, peer.status(), {});
  caller->peer = *std::move(peer);
  const auto same_user = [&](const Caller& other) {
    return other.peer.uid() == caller->peer.uid();
  };
  if (std::count_if(callers_.begin(), callers_.end(), same_user) > kMostCallersPerUser) {
    return Finish(caller, Refused("too many of this user's calls are waiting"), {});
  }
  caller->watch =
      driver_.loop().WhenReadable(caller->socket.get(), [this, caller] { Read(caller); });
  caller->timer = driver_.loop().After(kRequestTime, [this, caller] { callers_.erase(caller); });
}

void ExecServer::Read(Callers::iterator caller) {
  wire::ExecRequest request;
  const Received received = ReceivePacket(caller->socket, request);
  if (received == Received::kNothing) return;
  if (received == Received::kClosed || caller->work) {
    callers_.erase(caller);
  } else if (request.has_own_jobs()) {
    AnswerAboutOwnJobs(caller, request.own_jobs());
  } else if (request.has_through_ssh()) {
    PlaceRemoteCommand(caller, request);
  } else if (request.inquiry() && request.about_ssh_nodes()) {
    InquireAboutSshNodes(caller, request.job_id());
  } else if (request.inquiry()) {
    Inquire(caller, request.job_id());
  } else {
    AdmitInTurn(caller, request);
  }
}

void ExecServer::Inquire(Callers::iterator caller, const std::string& job_id) {
  const absl::Status unknown = Refused("the agent knows no such part");
  if (!CheckJobId(job_id).ok()) return Finish(caller, unknown, {});
  const auto pinned = std::make_shared<PinnedParts>(driver_, std::vector{job_id});
  caller->work = driver_.Observe([this, caller, job_id, unknown, pinned] {
    const std::optional<absl::Status> known = pinned->Result();
    if (!known) return;
    const Part* part = Find(driver_.state().parts, job_id);
    if (part == nullptr) return Finish(caller, known->ok() ? unknown : *known, {});
    wire::ExecResponse response;
    wire::PartProgress& progress = *response.mutable_progress();
    progress.set_outcome(part->report().outcome());
    progress.set_has_ssh_nodes(!part->report().ssh_nodes().empty());
    // Anyone may ask, so the answer has no more than `allstop exec` needs for its exit code.
    const v1::Receipt& receipt = part->report().receipt();
    progress.mutable_receipt()->set_ended_by_itself(receipt.ended_by_itself());
    progress.mutable_receipt()->set_exit_code(receipt.exit_code());
    Finish(caller, absl::OkStatus(), response);
  });
}

// The other nodes are asked directly, so that the answer does not depend on the head.
void ExecServer::InquireAboutSshNodes(Callers::iterator caller, const std::string& job_id) {
  const absl::Status unknown = Refused("the agent knows no such part");
  if (!CheckJobId(job_id).ok()) return Finish(caller, unknown, {});
  const auto pinned = std::make_shared<PinnedParts>(driver_, std::vector{job_id});
  const auto done = [this, caller, job_id, unknown, pinned](const v1::CancelJobsResponse& result) {
    const Part* own = Find(driver_.state().parts, job_id);
    const bool known = own != nullptr && !result.jobs().empty();
    wire::ExecResponse response;
    if (known) response.mutable_progress()->set_outcome(OutcomeOfSshNodes(result.jobs(0), *own));
    // A relay must outlast its own callback.
    caller->timer = driver_.loop().After({}, [this, caller, known, unknown, response] {
      Finish(caller, known ? absl::OkStatus() : unknown, response);
    });
  };
  caller->work =
      Owning(std::make_shared<Relay>(driver_, peers_, Relay::Request{.job_ids = {job_id}}, done));
}

void ExecServer::PlaceRemoteCommand(Callers::iterator caller, wire::ExecRequest request) {
  const State& state = driver_.state();
  const wire::JobOrigin& origin = request.through_ssh();
  const std::string& id = origin.job_id();
  if (origin.store_id() != state.record->store_id() ||
      origin.node_set() != state.roster->node_set()) {
    return Finish(caller, Refused("the job is of another cluster or node set"), {});
  }
  if (caller->peer.caller.confined()) {
    return Finish(caller, Refused("the login is in another PID or user namespace"), {});
  }
  // The part's keeper decides whether the account may join it.
  if (const std::optional<absl::Status> place = PlaceForRemoteCommand(state, id)) {
    return Finish(caller, *place, place->ok() ? PlaceOf(id) : wire::ExecResponse());
  }
  if (state.admissions.contains(id)) {
    return Finish(caller, absl::AbortedError("the node is asking for a part already"), {});
  }
  request.set_job_id(id);
  AdmitInTurn(caller, request);
}

void ExecServer::AnswerAboutOwnJobs(Callers::iterator caller, const wire::OwnJobsRequest& request) {
  const auto send = [this, caller](const absl::StatusOr<std::string>& response) {
    if (!response.ok()) return Finish(caller, response.status(), {});
    caller->timer = driver_.loop().After(kRequestTime, [this, caller] { callers_.erase(caller); });
    SendInPieces(caller, std::make_shared<std::string>(*response), 0);
  };
  InTurn(caller, [this, caller, request, send](const std::string& user) {
    caller->timer = {};
    caller->work = AnswerOwnJobs(driver_, peers_, retrier_, {user, caller->peer.uid() == geteuid()},
                                 request, send);
    return absl::OkStatus();
  });
}

void ExecServer::SendInPieces(Callers::iterator caller,
                              const std::shared_ptr<const std::string>& bytes, size_t sent) {
  for (wire::ExecResponse response;; sent += kPieceBytes) {
    response.set_piece(bytes->substr(sent, kPieceBytes));
    response.set_more_pieces(sent + kPieceBytes < bytes->size());
    if (!SendPacket(caller->socket, response)) break;
    if (!response.more_pieces()) return void(callers_.erase(caller));
  }
  caller->work = driver_.loop().After(
      kSocketFullPause, [this, caller, bytes, sent] { SendInPieces(caller, bytes, sent); });
}

void ExecServer::AdmitInTurn(Callers::iterator caller, const wire::ExecRequest& request) {
  InTurn(caller, [this, caller, request](const std::string& user) {
    return RequestPart(caller, request, user);
  });
}

void ExecServer::InTurn(Callers::iterator caller,
                        std::function<absl::Status(const std::string&)> serve) {
  const int rate = std::min(kJobsPerSecond, driver_.config().limits.requests_per_second);
  const std::string why = absl::StrCat("this account is past its ", rate, " jobs a second");
  BootTime& rested_at = rested_at_[caller->peer.uid()];
  const BootTime next = std::max(rested_at, BootNow()) + absl::Seconds(1) / rate;
  const absl::Duration wait = next - kBurst - BootNow();
  if (wait > kLongestTurnWait) return Finish(caller, Refused(why, "; slow down"), {});
  rested_at = next;
  const auto admit = [this, caller, serve = std::move(serve)] {
    caller->work = names_.LookUp(caller->peer.uid(), [this, caller, serve](const auto& name) {
      const absl::Status status = name.ok() ? serve(*name) : name.status();
      if (!status.ok()) Finish(caller, status, {});
    });
  };
  if (wait <= absl::ZeroDuration()) return admit();
  caller->timer = driver_.loop().After(wait, admit);
  if (wait < kQuietWait) return;
  wire::ExecResponse response;
  response.set_delay("waiting, since " + why);
  SendPacket(caller->socket, response);
}

absl::Status ExecServer::RequestPart(Callers::iterator caller, const wire::ExecRequest& request,
                                     const std::string& user) {
  if (geteuid() != 0 && caller->peer.uid() != geteuid()) {
    return Refused("the agent is not root, and could not kill another user's processes");
  }
  const pid_t pid = caller->peer.process.pid;
  if (pid == 0) return Refused("the agent cannot see into the caller's PID namespace");
  const std::string& id = request.job_id();
  const bool through_ssh = request.has_through_ssh();
  // While the job lacks nodes, the head is about to refuse a part for remote commands.
  const PendingAdmission* other = Find(driver_.state().admissions, id);
  if (other != nullptr && other->request.through_ssh() && !through_ssh) {
    caller->timer = driver_.loop().After(kBehindSsh, [this, caller, request, user] {
      const absl::Status status = RequestPart(caller, request, user);
      if (!status.ok()) Finish(caller, status, {});
    });
    return absl::OkStatus();
  }
  PendingAdmission pending;
  *pending.setup.mutable_caller() = caller->peer.caller;
  const absl::StatusOr<std::string> cgroup = CgroupBelow(pid, driver_.state(), id);
  RETURN_IF_ERROR(caller->peer.CheckIsThere());
  // A part does without a cgroup only where none can be made, and not after a mishap.
  if (driver_.config().containment == "cgroup" || !absl::IsFailedPrecondition(cgroup.status())) {
    RETURN_IF_ERROR(cgroup.status());
  }
  if (!through_ssh) pending.setup.set_cgroup(cgroup.value_or(""));
  wire::AdmissionRequest& admission = pending.request;
  admission.set_job_id(id);
  admission.set_admission_id(RandomHex(8));
  *admission.mutable_spec() = request.spec();
  *admission.mutable_command()->mutable_argv() = request.argv();
  admission.mutable_command()->set_user(user);
  admission.set_through_ssh(through_ssh);
  admission.set_by_agents_account(through_ssh && caller->peer.uid() == geteuid());

  ASSIGN_OR_RETURN(caller->work, Admit(driver_, std::move(pending),
                                       [this, caller, id](const absl::Status& status) {
                                         Finish(caller, status, PlaceOf(id));
                                       }));
  caller->timer = driver_.loop().After(kQuietWait, [this, caller] {
    if (driver_.state().link.up()) return;
    wire::ExecResponse response;
    response.set_delay("waiting for the agent to reach the head");
    SendPacket(caller->socket, response);
  });
  return absl::OkStatus();
}

wire::ExecResponse ExecServer::PlaceOf(const std::string& job_id) const {
  wire::ExecResponse response;
  response.set_runtime_directory(driver_.config().RuntimeDirectory(driver_.state(), job_id));
  response.set_node(driver_.config().name);
  return response;
}

void ExecServer::Finish(Callers::iterator caller, const absl::Status& status,
                        wire::ExecResponse response) {
  response.set_error(Printable(status.message()));
  response.set_code(static_cast<int>(status.code()));
  response.set_reason(ReasonOf(status));
  SendPacket(caller->socket, response);
  callers_.erase(caller);
}

}  // namespace allstop::agent

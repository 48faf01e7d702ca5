#include "agent/keeper/driver/job_socket.h"

#include <sys/stat.h>

#include <filesystem>

#include "absl/strings/str_join.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostVisitors = 256;
constexpr absl::Duration kDiskPatience = absl::Seconds(5);
// It covers the first look at the part's claims.
constexpr absl::Duration kReaperPatience = absl::Seconds(45);
constexpr absl::Duration kReminderInterval = absl::Seconds(10);
constexpr size_t kLongestText = 512;

void Reply(const Fd& socket, const absl::Status& status) {
  wire::JobSocketResponse response;
  response.set_error(Printable(status.message()));
  SendPacket(socket, response);
}

}  // namespace

absl::Status JobSocket::Open() {
  if (awaits_reaper()) reaper_due_ = BootNow() + kReaperPatience;
  if (setup_.runtime_directory().empty()) return Refused("its agent gave it no directory");
  return guard_.Make({});
}

Environment JobSocket::Furnish(const Environment& environment,
                               const std::vector<std::string>& shims) {
  Environment additions(setup_.job_environment().begin(), setup_.job_environment().end());
  std::set<std::string> wanted;
  for (const std::string program : kShimmedPrograms) {
    if (std::ranges::count(shims, program) > 0) wanted.insert(program);
  }
  if (!wanted.empty() && guard_.is_open() && guard_.Make(wanted).ok()) {
    additions["PATH"] = absl::StrCat(guard_.ShimPath(), ":", SearchPath(environment));
  } else if (!wanted.empty()) {
    AddWarning(core_.receipt(), "could not set up to follow " + absl::StrJoin(wanted, ", "));
  }
  if (!guard_.is_open()) return additions;
  const std::string* outer = Find(environment, kRuntimeDirectoriesVariable);
  additions[kRuntimeDirectoriesVariable] = setup_.runtime_directory();
  if (outer != nullptr) absl::StrAppend(&additions[kRuntimeDirectoriesVariable], ":", *outer);
  return additions;
}

void JobSocket::Accept(Fd socket) {
  // Each visitor has two descriptors, and a job must not be able to use up those of its own kill.
  if (visitors_.size() >= std::min(kMostVisitors, DescriptorLimit() / 8)) return;
  absl::StatusOr<Peer> peer = Peer::Pin(socket);
  if (!peer.ok()) return Reply(socket, peer.status());
  if (!MayEnter(*peer)) return Reply(socket, Refused("the part is another user's"));
  Visitor& visitor = visitors_.emplace_back(Visitor{std::move(socket), *std::move(peer)});
  visitor.watch = loop_.WhenReadable(visitor.socket.get(), [] {});
}

bool JobSocket::MayEnter(const Peer& peer) {
  const wire::TrackedResources& job = resources_.job();
  if (peer.uid() == 0 || peer.uid() == geteuid()) return true;
  if (job.has_account() && peer.uid() == job.account().uid()) return true;
  // A job may have switched to another user. Only root can run the helper as that one.
  return geteuid() == 0 && std::ranges::binary_search(tree_.Pids(), peer.process.pid) &&
         peer.CheckIsThere().ok();
}

void JobSocket::Read() {
  if (guard_.lost_shims()) {
    AddWarning(
        core_.receipt(),
        absl::StrCat(setup_.runtime_directory(), " was removed with its shims, so containers ",
                     "and steps may have been missed until they were back"));
  }
  for (auto visitor = visitors_.begin(); visitor != visitors_.end();) {
    // One request a round, so that no visitor can keep the keeper from its ladder.
    wire::JobSocketRequest request;
    const Received received = ReceivePacket(visitor->socket, request);
    if (received == Received::kMessage) {
      if (const absl::Status status = Handle(*visitor, request); !status.ok()) {
        Reply(visitor->socket, status);
      }
    }
    if (received == Received::kClosed && visitor->told) reaper_due_ = {};
    visitor = received == Received::kClosed ? visitors_.erase(visitor) : std::next(visitor);
  }
  if (std::any_of(visitors_.begin(), visitors_.end(),
                  [](const Visitor& one) { return one.waiting && one.remind_at != kNever; }) &&
      reaper_due_ > BootTime() && reaper_due_ != kNever) {
    reaper_due_ = BootNow() + kReaperPatience;  // `allstop exec` is waiting for the head.
  }
  if (tree_.has_reaper()) {
    reaper_due_ = kNever;
    WatchReaper();
  } else if (BootNow() >= reaper_due_) {
    reaper_due_ = kNever;
    core_.OnCommandEnded(kOwnFailure, "`allstop exec` left before it had started the command");
  }
}

absl::Status JobSocket::Handle(Visitor& visitor, wire::JobSocketRequest& request) {
  if (request.has_attach()) {
    RETURN_IF_ERROR(OnAttachment(visitor, *request.mutable_attach()));
  } else if (!awaits_reaper() && !tree_.has_reaper()) {
    return Refused("the part is not one of `allstop exec`");
  } else if (visitor.peer.uid() != resources_.job().account().uid()) {
    return Refused("the part is another user's");
  } else if (request.has_greet()) {
    OnGreeting(visitor, request.greet());
    return absl::OkStatus();
  } else if (request.has_stop()) {
    ASSIGN_OR_RETURN(const v1::StopPolicy policy, CheckStopPolicy(request.stop().policy()));
    EndForCaller(Printable(request.stop().reason().substr(0, kLongestText)), policy);
    return absl::OkStatus();
  } else if (request.has_reaper()) {
    RETURN_IF_ERROR(OnReaperReport(visitor, request.reaper()));
  } else {
    return Refused("the part's keeper does not know that request");
  }
  visitor.waiting = std::move(request);
  visitor.disk_deadline = visitor.remind_at = kNever;
  return absl::OkStatus();
}

absl::Status JobSocket::OnAttachment(Visitor& visitor, wire::Attachment& attachment) {
  if (core_.status().outcome() == v1::Part::VERIFIED) return Refused("the part is already gone");
  const wire::Caller& caller = visitor.peer.caller;
  const wire::TrackedResources& job = resources_.job();
  const bool from_agent = visitor.peer.uid() == geteuid();
  Repeated<wire::TrackedResource> accepted;
  for (wire::TrackedResource& holding : *attachment.mutable_tracked()) {
    const bool as_the_job = from_agent && !holding.has_exec_context();
    if (as_the_job && !job.has_account()) return Refused("the part's user is not known");
    *holding.mutable_account() = as_the_job ? job.account() : caller.account();
    // Running a container's commands out here would let it out.
    const bool confined = caller.confined() || (as_the_job && job.confined());
    if (holding.has_inner_part()) holding.mutable_inner_part()->set_confined(confined);
    if (confined && holding.has_inner_part()) {
      // It stays a doubt until the inner part has finished with it.
      holding.mutable_exec_context()->Clear();
      holding.clear_program();
    } else if (confined && !IsClaim(holding.resource())) {
      const std::string why = absl::StrCat("cannot follow ", ShowResource(holding.resource()),
                                           " from another PID or user namespace");
      if (IsNamedByHand(holding)) return Refused(why);
      attachment.add_warnings(why);  // The caller's program has to run all the same.
      attachment.clear_spare_caller();
      continue;
    } else if (holding.has_exec_context()) {
      resources_.Locate(*holding.mutable_exec_context(), visitor.peer.process.pid);
    }
    // A claim is checked with the keeper's rights, so nothing in it is the caller's but its name.
    if (IsClaim(holding.resource())) holding.clear_memory();
    holding.clear_seen();
    *accepted.Add() = std::move(holding);
  }
  *attachment.mutable_tracked() = std::move(accepted);
  RETURN_IF_ERROR(resources_.Add(attachment.tracked(), core_.receipt()));
  for (const std::string& warning : attachment.warnings()) AddWarning(core_.receipt(), warning);
  if (!attachment.claims().empty() && !caller.confined()) {
    visitor.publication = resources_.Publish(attachment, caller.account());
  }
  tree_.Introduce(visitor.peer.process, attachment.spare_caller());
  return absl::OkStatus();
}

void JobSocket::OnGreeting(Visitor& visitor, const wire::Greeting& greeting) {
  wire::JobSocketResponse response;
  if (!tree_.has_reaper()) {
    wire::TrackedResources job = resources_.job();
    *job.mutable_exec_context() = greeting.exec_context();
    if (!job.confined()) resources_.Locate(*job.mutable_exec_context(), visitor.peer.process.pid);
    resources_.SetJob(std::move(job));
    for (const auto& [name, value] : Furnish(EnvironmentOf(greeting.exec_context()),
                                             {greeting.shims().begin(), greeting.shims().end()})) {
      (*response.mutable_environment())[name] = value;
    }
  }
  SendPacket(visitor.socket, response);
  visitor.told.emplace();
  // It may have to wait for the head of a job around it. If it leaves, its socket closes.
  if (setup_.standalone()) reaper_due_ = kNever;
}

absl::Status JobSocket::OnReaperReport(const Visitor& visitor, const wire::ReaperReport& report) {
  if (!tree_.has_reaper()) {
    if (core_.ending()) return Refused("the part has been ended");
    RETURN_IF_ERROR(visitor.peer.CheckIsThere());
    if (absl::Status status = tree_.Hold(visitor.peer.process, visitor.peer.uid()); !status.ok()) {
      core_.OnCommandEnded(kOwnFailure, Printable(status.message()));
      return status;
    }
    core_.OnStarted(Now(), tree_.leader().pid, tree_.leader().start_ticks);
  }
  if (visitor.peer.process != tree_.subreaper()) return Refused("the part has another reaper");
  // A death of both at once is the caller's doing.
  if (report.caller_gone()) EndForCaller("`allstop exec` was killed");
  if (report.has_exit_code()) {
    core_.OnCommandEnded(report.exit_code() & 255,
                         Printable(report.error().substr(0, kLongestText)));
  }
  tree_.OnReaperReport(report);
  return absl::OkStatus();
}

void JobSocket::EndForCaller(const std::string& reason, const v1::StopPolicy& policy) {
  wire::Cancel cancel;
  *cancel.mutable_cause() = MakeCause(v1::Cause::REQUESTED, "", reason, Now().wall);
  *cancel.mutable_policy() = policy;
  core_.OnCallerCancel(cancel);
}

void JobSocket::WatchReaper() {
  if (!reaper_) {
    reaper_ = OpenProcess(tree_.subreaper());
    if (reaper_->valid()) reaper_watch_ = loop_.WhenReadable(reaper_->get(), [] {});
  }
  if (!HasExited(*reaper_)) return;
  reaper_watch_ = {};
  EndForCaller("the reaper of `allstop exec` was killed");
}

// Nothing starts, and nothing is made, that the keeper's successor would not know of.
std::optional<absl::Status> JobSocket::Verdict(Visitor& visitor, bool on_disk) const {
  if (visitor.publication && !visitor.publication->Result()) return std::nullopt;
  visitor.publication.reset();
  std::optional<absl::Status> admitted = resources_.Admitted(visitor.waiting->attach().tracked());
  if (!admitted || !admitted->ok()) return admitted;
  if (visitor.waiting->has_reaper() && core_.ending()) return Refused("the part has been ended");
  const bool only_warns =
      visitor.waiting->has_attach() && visitor.waiting->attach().tracked().empty();
  if (on_disk || only_warns) return AwaitHead(visitor);
  visitor.disk_deadline = std::min(visitor.disk_deadline, BootNow() + kDiskPatience);
  if (BootNow() < visitor.disk_deadline) return std::nullopt;
  return Refused("the part's keeper cannot write to ", setup_.directory());
}

// A head that knows of nothing beyond the node would call the part gone once the node is off. One
// such resource on its record is enough to prevent that.
std::optional<absl::Status> JobSocket::AwaitHead(Visitor& visitor) const {
  visitor.disk_deadline = kNever;
  const wire::Attachment& attachment = visitor.waiting->attach();
  // An inner part's helper has a deadline, so its caller does the waiting.
  const auto reaches = [this](const wire::TrackedResource& holding) {
    return !holding.has_inner_part() && resources_.Reaches(holding);
  };
  const bool waits = attachment.await_head()
                         ? std::ranges::any_of(core_.receipt().resources(), IsOffNode)
                         : std::ranges::any_of(attachment.tracked(), reaches);
  if (!waits || off_node_noted_ || setup_.standalone()) return absl::OkStatus();
  const bool has_waited = visitor.remind_at != kNever;
  // What a job does with its grace cannot wait for a head that may be the cause. But where the node
  // may be powered off next, it waits one interval, and is refused if the head stays away.
  if (core_.ending() && !core_.lease().may_power_off()) {
    return has_waited ? Refused("the part has been ended") : absl::OkStatus();
  }
  if (has_waited && BootNow() < visitor.remind_at) return std::nullopt;
  if (has_waited && core_.ending()) return Refused("the part has been ended, and the head is away");
  wire::JobSocketResponse response;
  response.set_delayed(true);
  if (has_waited) SendPacket(visitor.socket, response);
  visitor.remind_at = BootNow() + kReminderInterval;
  return std::nullopt;
}

void JobSocket::Answer(bool on_disk) {
  BootTime wake_at = reaper_due_;
  for (Visitor& visitor : visitors_) {
    if (visitor.waiting) {
      if (const std::optional<absl::Status> verdict = Verdict(visitor, on_disk)) {
        Reply(visitor.socket, *verdict);
        visitor.waiting.reset();
      } else {
        wake_at = std::min({wake_at, visitor.disk_deadline, visitor.remind_at});
      }
    }
    if (!visitor.told) continue;
    wire::JobSocketResponse news;
    wire::PartProgress& progress = *news.mutable_progress();
    progress.set_outcome(core_.status().outcome());
    *progress.mutable_receipt() = core_.status().receipt();
    if (core_.cause()) *progress.mutable_cause() = *core_.cause();
    // Only the ends matter, so a caller that is stopped cannot let its socket fill up.
    const bool matters =
        progress.outcome() != visitor.told->outcome() ||
        progress.receipt().resources_size() != visitor.told->receipt().resources_size();
    if (matters && SendPacket(visitor.socket, news)) visitor.told = progress;
  }
  timer_ = loop_.At(wake_at, [] {});
}

}  // namespace allstop::agent

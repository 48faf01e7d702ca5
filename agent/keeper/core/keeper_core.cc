#include "agent/keeper/core/keeper_core.h"

#include <algorithm>
#include <utility>

#include "agent/keeper/core/invariants.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "common/model/unfollowed.h"

namespace allstop::agent {
namespace {

// An agent that is alive powers the node off first.
constexpr absl::Duration kAfterTheAgent = absl::Seconds(1);
// How long a keeper without an agent stays with a part that is STUCK.
constexpr absl::Duration kStandalonePatience = absl::Hours(1);
constexpr absl::Duration kWindUpPatience = absl::Seconds(30);
constexpr absl::Duration kWindUpInterval = absl::Milliseconds(100);
// Of what a caller may have put into the status.
constexpr size_t kLongestText = 512;
constexpr int kMostSshNodes = 2048;

wire::KeeperStatus StillValid(const wire::KeeperSetup& setup, const wire::KeeperStatus& earlier) {
  const bool of_this_boot = !earlier.boot_id().empty() && earlier.boot_id() == setup.boot_id();
  if (!setup.rebooted() || of_this_boot) return earlier;
  wire::KeeperStatus status;  // Pids and times mean nothing after a reboot.
  *status.mutable_receipt() = earlier.receipt();
  *status.mutable_ssh_nodes() = earlier.ssh_nodes();
  return status;
}

}  // namespace

KeeperCore::KeeperCore(BootTime now, const wire::KeeperSetup& setup,
                       const wire::KeeperStatus& earlier, size_t most_helpers)
    : setup_(setup),
      status_(StillValid(setup, earlier)),
      resources_(*status_.mutable_receipt(), tasks_),
      leftovers_(tasks_),
      helpers_(setup, most_helpers, resources_, leftovers_, tasks_),
      teardown_(status_, resources_, leftovers_, helpers_, tasks_),
      gate_(now, setup, resources_),
      strays_(setup, status_),
      policy_(setup.stop_policy()),
      command_ended_(status_.receipt().has_exit_code()) {
  status_.clear_remote_commands();  // The driver keeps them.
  if (setup.only_remote_commands()) status_.set_only_remote_commands(true);
  if (status_.has_lease()) lease_.Resume(status_.lease());
  if (status_.has_caller_cancel()) {
    stop_order_ = status_.caller_cancel().policy();
    cause_ = status_.caller_cancel().cause();
  }
  OnOrder(setup.order());
}

void KeeperCore::TakeOver(const absl::StatusOr<wire::TrackedResources>& stored,
                          Leftovers::Group leftovers) {
  if (setup_.rebooted()) teardown_.OnRebooted();
  if (status_.has_reaper()) gate_.Clear();
  resources_.Load(setup_, stored);
  if (teardown_.begun() && status_.receipt().has_signal_time()) helpers_.OnSignal(policy_);
  const bool has_hooks = std::ranges::count(resources_.entries(), ResourceEntry::Stage::kHooks,
                                            &ResourceEntry::stage) > 0;
  leftovers_.TakeOver(setup_.cgroup().empty() ? Leftovers::Group::kImpossible : leftovers,
                      (teardown_.begun() || setup_.was_ending()) && has_hooks);
}

void KeeperCore::OnPrepared(wire::TrackedResources job) {
  resources_.SetJob(std::move(job));
  if (const absl::Status added = gate_.OnPrepared(); !added.ok()) {
    OnCommandEnded(kOwnFailure, MessageOf(added));
  }
}

void KeeperCore::OnExecContext(const wire::ExecContext& context) {
  wire::TrackedResources job = resources_.job();
  *job.mutable_exec_context() = context;
  resources_.SetJob(std::move(job));
}

void KeeperCore::OnStarted(const Instant& now, int32_t leader_pid, uint64_t leader_start_ticks) {
  gate_.Clear();
  *status_.mutable_receipt()->mutable_start_time() = ToProto(now.wall);
  status_.mutable_receipt()->set_adopted(setup_.has_adoptee());
  status_.set_leader_pid(leader_pid);
  status_.set_leader_start_ticks(leader_start_ticks);
  if (setup_.has_time_limit()) {
    *status_.mutable_time_limit_at() = ToProto(now.boot + FromProto(setup_.time_limit()));
  }
}

void KeeperCore::OnCommandEnded(std::optional<int> exit_code, const std::string& error) {
  if (std::exchange(command_ended_, true) || verified()) return;
  v1::Receipt& receipt = *status_.mutable_receipt();
  receipt.set_ended_by_itself(!teardown_.begun() && !stop_order_);
  if (exit_code) {
    receipt.set_exit_code(*exit_code);
    receipt.set_error(Printable(error));
    if (!error.empty()) receipt.clear_start_time();
  } else if (receipt.ended_by_itself() && receipt.adopted()) {
    receipt.set_exit_code(kOwnFailure);
    receipt.set_error("the adopted process has exited, and only its parent knows its status");
  } else if (receipt.ended_by_itself()) {
    receipt.set_exit_code(kOwnFailure);
    receipt.set_error(receipt.has_start_time()
                          ? "the command's exit status was lost with its keeper"
                          : kStartCutShort);
  }
}

void KeeperCore::OnCommandNeverRan(std::optional<int> exit_code, const std::string& error) {
  resources_.ForgoAll();
  OnCommandEnded(exit_code, error);
}

void KeeperCore::OnOutOfMemory() {
  if (status_.receipt().ended_by_itself() || !status_.receipt().has_kill_time()) {
    status_.mutable_receipt()->set_out_of_memory(true);
  }
}

void KeeperCore::OnOrder(const wire::KeeperOrder& order) {
  if (order.has_lease()) lease_.Renew(order.lease());
  if (order.has_stop()) stop_order_ = order.stop();
  if (order.has_cause() && !cause_) cause_ = order.cause();
  others_grace_ = FromProto(order.others_grace());
  off_node_noted_ |= order.off_node_noted();
  has_workloads_ |= order.has_workloads();
  strays_.OnOrder(order);
  dismissed_ = order.dismissed();
}

void KeeperCore::OnCallerCancel(const Instant& now, const std::string& reason,
                                const v1::StopPolicy& policy) {
  if (!ending()) {
    Cancel(MakeCause(v1::Cause::REQUESTED, "", Printable(reason.substr(0, kLongestText)), now.wall),
           policy);
  } else if (policy.has_grace()) {
    if (!stop_order_) stop_order_ = policy_;
    ShortenGrace(*stop_order_, policy);
  }
}

// The agent learns of it from the status, and tells the job's other nodes.
void KeeperCore::Cancel(v1::Cause cause, const v1::StopPolicy& policy) {
  wire::Cancel& cancel = *status_.mutable_caller_cancel();
  cause_ = *cancel.mutable_cause() = std::move(cause);
  stop_order_ = *cancel.mutable_policy() = Override(policy_, policy);
}

BootTime KeeperCore::TimeLimit() const {
  return status_.has_time_limit_at() && !ending() ? FromProto(status_.time_limit_at()) : kNever;
}

absl::Status KeeperCore::OnNotice(const v1::SignalJobRequest& request) {
  return ending() ? Refused("the part is being ended") : notices_.Begin(request);
}

absl::Status KeeperCore::OnAttachment(const Sender& sender, wire::Attachment& attachment) {
  if (verified()) return Refused("the part is already gone");
  if (attachment.unless_ending() && ending()) return Refused("the job is being ended");
  RETURN_IF_ERROR(Screen(sender, resources_.job(), attachment));
  if (const std::string& node = attachment.ssh_node();
      !node.empty() && std::ranges::count(status_.ssh_nodes(), node) == 0) {
    RETURN_IF_ERROR(CheckNodeName(node));
    if (status_.ssh_nodes_size() >= kMostSshNodes) return Refused("it has reached too many nodes");
    status_.add_ssh_nodes(node);
  }
  if (attachment.awaits_workloads() && (has_workloads_ || !status_.used_kubectl())) {
    attachment.clear_tracked();
  }
  RETURN_IF_ERROR(resources_.Add(attachment.tracked()));
  if (status_.used_sudo()) attachment.clear_used_sudo();  // Only the first waits for the disk.
  if (attachment.used_sudo()) status_.set_used_sudo(true);
  if (attachment.returned_launch() != 0) resources_.OnReturned(attachment.returned_launch());
  if (attachment.listed_launch() != 0) resources_.OnListed(attachment.listed_launch());
  for (const std::string& warning : attachment.warnings()) OnWarning(warning);
  for (const std::string& work : attachment.handed_over()) {
    AddHandedOver(*status_.mutable_receipt(), work);
    if (work.starts_with("kubectl ")) status_.set_used_kubectl(true);
  }
  return absl::OkStatus();
}

void KeeperCore::OnReaperReport(const Instant& now, const wire::ReaperReport& report) {
  // If `allstop exec` and the command have died together, the command did not end by itself.
  if (report.caller_gone()) OnCallerCancel(now, "`allstop exec` was killed");
  if (report.cgroup_terminated()) OnCallerCancel(now, "`allstop exec` got SIGTERM");
  if (report.has_exit_code()) {
    OnCommandEnded(report.exit_code() & 255, report.error().substr(0, kLongestText));
  }
}

void KeeperCore::Defer(ConnectionId connection, const wire::JobSocketRequest& request) {
  answers_.Add(connection, request);
}

void KeeperCore::OnWarning(const std::string& warning) {
  AddWarning(*status_.mutable_receipt(), warning);
}

void KeeperCore::OnShimsLost() {
  if (verified()) return;
  wire::TrackedResource tracked = UnfollowedWork("launchers", "while their shims were missing");
  *tracked.mutable_account() = job().account();
  tracked.add_launches();
  resources_.AddMet(tracked, /*if_it_starts_work=*/false);
}

absl::Status KeeperCore::CheckRemoteSender(const wire::Caller& sender) const {
  if (!job().has_account() || sender.account().uid() != job().account().uid()) {
    return Refused("the part is another user's");
  }
  if (sender.confined()) return Refused("the login is in another PID or user namespace");
  if (setup_.standalone() && !status_.only_remote_commands()) {
    return Refused("the part takes no remote commands");
  }
  return absl::OkStatus();
}

void KeeperCore::OnRemoteCommands(size_t count) {
  remote_commands_ = count;
  if (count > 0) status_.set_has_remote_commands(true);
}

// What has come over ssh belongs to the whole job, and so outlasts the node's own command if that
// succeeds. It may have left containers or steps, which cannot be told from the command's own.
bool KeeperCore::HasRunItsCourse() const {
  if (!status_.has_remote_commands() || !Completed(status_.receipt())) return command_ended_;
  return remote_commands_ == 0 &&
         std::ranges::all_of(resources_.entries(), [](const ResourceEntry& entry) {
           return entry.tracked.program().empty();
         });
}

void KeeperCore::OnProcessTaskDone(const ProcessTask& task, const ProcessReport& report) {
  teardown_.OnTaskDone(task, report);
  if (task.tree == ProcessTask::Tree::kPart || !winding_up()) bypasses_.OnReport(task, report);
}

void KeeperCore::OnHelperAnswer(const Instant& now, RunId run,
                                absl::StatusOr<wire::HelperResponse> answer) {
  if (const ResourceEntry* entry = helpers_.EntryOf(run)) {
    const int count = answer.ok() ? answer->signalled_count() : 0;
    if (entry->run_rung == wire::HelperRequest::NOTIFY) {
      const bool failed = !answer.ok() || answer->check().result() == v1::Check::UNKNOWN;
      const std::string why = answer.ok() ? answer->check().detail() : MessageOf(answer.status());
      notices_.OnSent(count, failed ? ShowResource(entry->resource()) + ": " + why : "");
    } else if (count > 0 && !entry->unclaimed) {
      v1::Moment moment;
      moment.set_kind(v1::Moment::SIGNALLED);
      moment.set_count(count);
      moment.set_resource(ShowResource(entry->resource()));
      AddMoment(std::move(moment), now.wall, *status_.mutable_receipt());
    }
  }
  if (cause_) strays_.OnCause(*cause_);
  if (answer.ok() && !verified()) strays_.Judge(now.boot, lease_.policy(), *answer);
  helpers_.OnAnswer(now.boot, run, answer, *status_.mutable_receipt());
}

void KeeperCore::BeginRound(const Instant& now, bool on_disk) {
  round_began_ = now;
  helpers_.BeginPass();
  if (winding_up()) return teardown_.WindUp(now);
  lease_.Advance(now.boot);
  if (lease_.lease()) *status_.mutable_lease() = *lease_.lease();
  climb_due_ = !verified();
  if (now.boot >= TimeLimit()) Cancel(MakeCause(v1::Cause::TIME_LIMIT, "", "", now.wall), {});

  if (ending()) gate_.Close();
  if (!ending() && status_.receipt().has_start_time()) bypasses_.LookIfDue(now.boot);
  if (answers_.AwaitHead()) gate_.OnExecAwaitsHead(now.boot);
  const std::optional<absl::Status> start =
      gate_.Advance(now.boot, on_disk && !resources_.has_unsaved(), off_node_noted_);
  if (!start) return;
  if (start->ok()) {
    tasks_.emplace_back(StartCommand());
  } else {
    OnCommandEnded(kOwnFailure, MessageOf(*start));
    gate_.Close();
  }
}

std::optional<KeeperTask> KeeperCore::NextTask(BootTime now) {
  if (std::optional<wire::TrackedResources> record = resources_.TakeUnsaved()) {
    return SaveResources{*std::move(record)};
  }
  while (tasks_.empty()) {
    if (std::exchange(climb_due_, false)) {
      Climb();
    } else if (!teardown_.Continue() &&
               (verified() || teardown_.wound_up() || !helpers_.Continue(now))) {
      return std::nullopt;
    }
  }
  KeeperTask task = std::move(tasks_.front());
  tasks_.pop_front();
  if (auto* start = std::get_if<StartHelper>(&task)) {
    start->request.set_used_sudo(status_.used_sudo());
    start->request.set_caller_cgroups(job().caller_cgroups());
    if (start->request.unclaimed()) {
      strays_.AddOrder(lease_.policy(), stop_order_.value_or(policy_), start->request);
    }
  }
  return task;
}

void KeeperCore::Climb() {
  const Instant& now = round_began_;
  const bool first = !teardown_.begun();
  if (!ending() || (first && !helpers_.Survey(now.boot))) return;
  if (stop_order_) {
    if (first) policy_ = *stop_order_;
    teardown_.Begin(now.boot, FromProto(stop_order_->grace()));
  } else if (first) {
    status_.set_lease_expired(!HasRunItsCourse());
    if (status_.lease_expired())
      cause_ = MakeCause(v1::Cause::HEAD_LOST, "", "the lease ran out", now.wall);
    teardown_.Begin(now.boot, FromProto(policy_.grace()));
  }
  teardown_.Climb(now, policy_, FromProto(lease_.policy().kill_timeout()));
}

std::vector<Reply> KeeperCore::TakeReplies(BootTime now, bool on_disk) {
  return answers_.TakeDue(now, {.setup = setup_,
                                .resources = resources_,
                                .notices = notices_,
                                .receipt = status_.receipt(),
                                .on_disk = on_disk && !resources_.has_unsaved(),
                                .off_node_noted = off_node_noted_,
                                .ending = ending()});
}

KeeperCore::Wish KeeperCore::EndRound(BootTime now, bool on_disk, std::optional<bool> abandoned) {
  Wish wish;
  if (winding_up()) {
    give_up_at_ = std::min(give_up_at_, now + kWindUpPatience);
    wish.exit = teardown_.wound_up() || now >= give_up_at_;
    wish.wake_at = std::min(now + kWindUpInterval, helpers_.wake_at());
    return wish;
  }
  wish.wake_at = std::min(
      {teardown_.wake_at(), helpers_.wake_at(), gate_.deadline(), answers_.wake_at(), TimeLimit()});
  if (!power_off_due()) {
    wish.wake_at =
        std::min({wish.wake_at, PowerOffTime(), lease_.expired() ? kNever : lease_.deadline()});
  } else if (!abandoned.value_or(true)) {
    wish.power_off = lease_.policy().action();
  }
  wish.exit = IsDone(now, on_disk, asks_if_abandoned() && abandoned.value_or(false));
  return wish;
}

bool KeeperCore::IsDone(BootTime now, bool on_disk, bool abandoned) {
  if (setup_.standalone() && status_.outcome() == v1::Part::STUCK) {
    give_up_at_ = std::min(give_up_at_, now + kStandalonePatience);
  }
  if (dismissed_ || now >= give_up_at_) return true;
  // Without an agent nobody can vouch for unfollowed work, so there is nothing to wait for.
  const bool forsaken = abandoned || (setup_.standalone() && !resources_.incomplete());
  if (!verified()) return forsaken && NothingIsLeftToCheck();
  if (abandoned || setup_.standalone()) return true;
  // An agent that returns reads the saved status, so the keeper is needed only for a power-off.
  return on_disk && (asked_to_exit_ || (lease_.expired() && PowerOffTime() == kNever));
}

// No further check could tell more, so the keeper only waits for an admin's word, or for its
// agent's about the strays.
bool KeeperCore::NothingIsLeftToCheck() const {
  const auto is_checked = [&](const ResourceEntry& entry) {
    return entry.finished() ||
           (entry.unclaimed && entry.last.check().stranger() && !setup_.standalone());
  };
  return status_.outcome() == v1::Part::STUCK && processes_gone() && leftovers_.gone() &&
         std::ranges::all_of(resources_.entries(), is_checked);
}

BootTime KeeperCore::PowerOffTime() const {
  const bool ladder_ended = verified() || status_.outcome() == v1::Part::STUCK;
  if (!ladder_ended || dismissed_ || !lease_.expired()) return kNever;
  return kAfterTheAgent +
         std::max(lease_.PowerOffTime(HasLocalSurvivors(status_.outcome(), status_.receipt())),
                  *lease_.expired_at() + others_grace_);
}

wire::PartProgress KeeperCore::Progress() const {
  wire::PartProgress progress;
  progress.set_outcome(status_.outcome());
  *progress.mutable_receipt() = status_.receipt();
  if (cause_) *progress.mutable_cause() = *cause_;
  progress.set_has_ssh_nodes(!status_.ssh_nodes().empty());
  return progress;
}

wire::JobOrigin KeeperCore::Origin() const {
  wire::JobOrigin origin;
  origin.set_job_id(setup_.job_id());
  origin.set_store_id(setup_.store_id());
  origin.set_node_set(setup_.node_set());
  *origin.mutable_stop_policy() = setup_.stop_policy();
  *origin.mutable_no_follow() = setup_.no_follow();
  *origin.mutable_lease() = lease_.policy().lease();
  *origin.mutable_kill_timeout() = lease_.policy().kill_timeout();
  return origin;
}

std::set<uint64_t> KeeperCore::NeededMountNamespaces() const {
  std::set<uint64_t> needed = {job().exec_context().mount_namespace()};
  for (const ResourceEntry& entry : resources_.entries()) {
    if (entry.tracked.inner_part().finished()) continue;
    needed.insert(entry.tracked.exec_context().mount_namespace());
  }
  return needed;
}

absl::Status KeeperCore::CheckInvariants() const {
  if (!tasks_.empty() || climb_due_) return Refused("the round has work left");
  if (resources_.has_unsaved()) return Refused("the record of the resources was not saved");
  RETURN_IF_ERROR(CheckStatus(status_));
  return CheckEntries(resources_, status_, processes_gone() || dismissed_);
}

}  // namespace allstop::agent

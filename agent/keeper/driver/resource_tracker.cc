#include "agent/keeper/driver/resource_tracker.h"

#include "agent/keeper/driver/unclaimed_resources.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::agent {
namespace {

using Request = wire::HelperRequest;

constexpr absl::Duration kRunTimeout = absl::Seconds(30);
// Shorter than the agent's patience with a keeper that is late to kill.
constexpr absl::Duration kSurveyPatience = absl::Milliseconds(500);
constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(1);
// Well below the five minutes for which Slurm keeps a job that has ended.
constexpr absl::Duration kLongestWatchPause = absl::Seconds(30);
// On a busy machine, starting dozens of helpers in one round would hold up the ladder.
constexpr absl::Duration kLongestRound = absl::Milliseconds(50);
// A status has to fit a packet.
constexpr size_t kMostDescribedBytes = 48 << 10;
constexpr size_t kLongestDetail = 512;
constexpr int kMostNamed = 16;
constexpr int kMostGpus = 128;
constexpr absl::Duration kSightingLife = absl::Minutes(10);
constexpr size_t kMostPids = 1 << 16;

absl::Duration TimeoutFor(const v1::Resource& resource) {
  // A run takes in up to four hooks.
  return resource.has_hooks() ? 4 * TimeoutOf(resource.hooks()) + absl::Seconds(5) : kRunTimeout;
}

std::string Brief(absl::string_view text) { return Printable(text.substr(0, kLongestDetail)); }

}  // namespace

ResourceTracker::ResourceTracker(EventLoop& loop, const wire::KeeperSetup& setup, ProcessTree& tree,
                                 Strangers& strangers, AsyncWriter& writer)
    : loop_(loop),
      setup_(setup),
      tree_(tree),
      strangers_(strangers),
      writer_(writer),
      helper_processes_(setup.cgroup(), tree, strangers),
      policy_(setup.stop_policy()) {
  if (setup.rebooted()) return;
  for (auto& tracked : UnclaimedResources(setup.has_command() && !setup.has_adoptee())) {
    Insert(std::move(tracked)).unclaimed = true;
  }
}

void ResourceTracker::SetJob(wire::TrackedResources job) {
  record_ = std::move(job);
  Save();
}

void ResourceTracker::SetDirectory(const std::string& directory) {
  if (directory == record_.exec_context().directory()) return;
  record_.mutable_exec_context()->set_directory(directory);
  Save();
}

void ResourceTracker::Locate(wire::ExecContext& surroundings, pid_t pid) {
  surroundings.set_mount_namespace(mount_namespaces_.Pin(pid));
}

void ResourceTracker::ReleaseMountNamespaces() {
  std::set<uint64_t> needed = {record_.exec_context().mount_namespace()};
  for (const Entry& entry : entries_) {
    if (entry.holding.inner_part().finished()) continue;
    needed.insert(entry.holding.exec_context().mount_namespace());
  }
  mount_namespaces_.KeepOnly(needed);
}

void ResourceTracker::Load(bool ladder_begun, v1::Receipt& receipt) {
  const absl::StatusOr<std::string> stored = ReadFile(HoldingsPath(setup_.directory()));
  const bool whole = stored.ok() && record_.ParseFromString(*stored);
  if (!whole) record_.Clear();
  incomplete_ =
      (!whole && !absl::IsNotFound(stored.status())) ||
      record_.tracked_size() < std::max(setup_.resource_count(), receipt.resources_size());
  for (const wire::TrackedResource& holding : record_.tracked()) {
    Insert(holding).moot |= setup_.rebooted() && IsClaim(holding.resource());
  }
  record_.clear_tracked();
  // An agent may have a mount namespace of its own, and the machine's outlasts every job.
  std::vector<pid_t> pids = tree_.Pids();
  pids.insert(pids.end(), {tree_.subreaper().pid, 1});
  for (const pid_t pid : pids) {
    mount_namespaces_.Pin(pid);
    ReleaseMountNamespaces();
  }
  had_grace_ = ladder_begun && receipt.has_signal_time();
  const auto is_hooks = [](const Entry& entry) { return entry.stage == Stage::kHooks; };
  helper_processes_.TakeOver(ladder_begun && std::ranges::any_of(entries_, is_hooks));
  if (!incomplete_) Describe(receipt);
  // The agent's count has to stay, for the next keeper too.
  while (incomplete_ && receipt.resources_size() < setup_.resource_count()) receipt.add_resources();
}

void ResourceTracker::Forgo() {
  for (Entry& entry : entries_) {
    if (entry.moot) continue;
    entry.run.reset();
    Forgo(entry);
  }
}

void ResourceTracker::Forgo(Entry& entry) {
  entry.moot = true;
  entry.look.reset();
  if (IsNamedByHand(entry.holding) && !IsClaim(entry.holding.resource()))
    entry.look = Request::FORGO;
}

bool ResourceTracker::EndWhatHooksLeft() {
  for (Entry& entry : entries_) {
    if (entry.stage == Stage::kMadeByHooks) continue;
    entry.moot = true;
    entry.look.reset();
    entry.run.reset();
  }
  v1::Receipt unread;
  Kill(unread);
  if (Check(/*earlier_gone=*/true, unread) || Concluded()) return true;
  Dispatch();
  return false;
}

void ResourceTracker::NoteProcesses() {
  const BootTime now = BootNow();
  const auto watches_gpus = [](const Entry& entry) { return entry.unclaimed; };
  if (survey_until_ || now < next_sighting_ ||
      std::none_of(entries_.begin(), entries_.end(), watches_gpus)) {
    return;
  }
  std::erase_if(sightings_, [&](const auto& seen) { return now - seen.second > kSightingLife; });
  for (const pid_t pid : tree_.Pids()) {
    if (sightings_.size() < kMostPids / 2) sightings_[pid] = now;
  }
  next_sighting_ = now + (BootNow() - now) * 20;  // A twentieth of a core at most.
}

absl::Status ResourceTracker::Add(const Repeated<wire::TrackedResource>& holdings,
                                  v1::Receipt& receipt) {
  int count = 0;
  size_t bytes = 0;
  for (const Entry& entry : entries_) {
    if (entry.unclaimed) continue;
    ++count;
    bytes += entry.holding.resource().ByteSizeLong();
  }
  const int count_before = count;
  if (holdings.size() == 1 && holdings[0].has_inner_part()) {
    if (Replace(holdings[0], kMostDescribedBytes - std::min(bytes, kMostDescribedBytes))) {
      Describe(receipt);
      Save();
      return absl::OkStatus();
    }
    if (holdings[0].inner_part().finished()) return absl::OkStatus();
  }
  for (const wire::TrackedResource& holding : holdings) {
    RETURN_IF_ERROR(CheckResource(holding.resource()));
    if (holding.resource().has_kubernetes_job()) {
      return Invalid("only the head drives a Kubernetes Job; use `allstop attach JOB ",
                     ShowResource(holding.resource()), "`");
    }
    if (FindEntry(holding) != nullptr) continue;
    if (++count > kMostResources ||
        (bytes += holding.resource().ByteSizeLong()) > kMostDescribedBytes) {
      return Refused("a part can have at most ", kMostResources, " resources, of 48 KiB in all");
    }
  }
  if (count == count_before) return absl::OkStatus();
  if (incomplete_) return Refused("the part's record of its resources has been lost");
  ++batches_;
  for (const wire::TrackedResource& holding : holdings) {
    if (FindEntry(holding) != nullptr) continue;
    Entry& entry = Insert(holding);
    entry.batch = batches_;
    // What could never be checked is refused now.
    if (IsNamedByHand(holding)) entry.look = Request::ATTACH;
    rejections_.erase(ShowResource(holding.resource()));
  }
  Describe(receipt);
  Save();
  return absl::OkStatus();
}

// A job may run any number of inner parts, so each takes the place of one that has finished.
bool ResourceTracker::Replace(const wire::TrackedResource& holding, size_t room) {
  if (incomplete_) return false;
  const v1::Resource& resource = holding.resource();
  auto old = std::ranges::find_if(entries_, [&](const Entry& entry) {
    const wire::InnerPart& inner = entry.holding.inner_part();
    return entry.holding.has_inner_part() && Same(entry.holding.resource(), resource) &&
           inner.runtime_directory() == holding.inner_part().runtime_directory() &&
           inner.key() == holding.inner_part().key();
  });
  if (old == entries_.end() && !holding.inner_part().finished()) {
    old = std::ranges::find_if(entries_, [&](const Entry& entry) {
      const v1::Resource& other = entry.holding.resource();
      return entry.holding.inner_part().finished() && IsOffNode(other) == IsOffNode(resource) &&
             other.ByteSizeLong() + room >= resource.ByteSizeLong();
    });
  }
  if (old == entries_.end() || !CheckResource(resource).ok()) return false;
  entries_.erase(old);
  Insert(holding);
  return true;
}

std::unique_ptr<HelperRun> ResourceTracker::Publish(const wire::Attachment& attachment,
                                                    const wire::Account& account) {
  Request request;
  *request.mutable_tracked()->mutable_account() = account;
  *request.mutable_claims() = attachment.claims();
  auto run = std::make_unique<HelperRun>(loop_, request, kRunTimeout, HelperRun::Place());
  strangers_.Add(run->pid());
  return run;
}

std::optional<absl::Status> ResourceTracker::Admitted(
    const Repeated<wire::TrackedResource>& holdings) const {
  // A refusal comes once nothing is left of the request, which may then be made again.
  for (const wire::TrackedResource& holding : holdings) {
    const Entry* entry = FindEntry(holding);
    if (entry != nullptr && (entry->look == Request::ATTACH || entry->rejected))
      return std::nullopt;
  }
  for (const wire::TrackedResource& holding : holdings) {
    const absl::Status* why = Find(rejections_, ShowResource(holding.resource()));
    if (why != nullptr && IsNamedByHand(holding)) return *why;
  }
  return absl::OkStatus();
}

bool ResourceTracker::Reaches(const wire::TrackedResource& holding) const {
  const Entry* entry = FindEntry(holding);
  return IsOffNode(entry == nullptr ? holding.resource() : entry->holding.resource());
}

ResourceTracker::Stage ResourceTracker::StageOf(const wire::TrackedResource& holding) {
  if (IsClaim(holding.resource())) return Stage::kClaims;
  if (holding.resource().has_hooks()) return Stage::kHooks;
  return EnvironmentOf(holding.exec_context()).contains(kHookVariable) ? Stage::kMadeByHooks
                                                                       : Stage::kMadeByJob;
}

ResourceTracker::Entry& ResourceTracker::Insert(wire::TrackedResource holding) {
  // Podman runs a container below conmon, in the job's own tree. The engine sends it the signal.
  if (holding.resource().has_containers()) tree_.SpareAllNamed("conmon");
  if (holding.resource().containers().engine() == v1::Containers::PODMAN) strangers_.NotePodman();
  const Stage stage = StageOf(holding);
  const auto later = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return std::pair(entry.stage, entry.holding.resource().kind_case()) >
           std::pair(stage, holding.resource().kind_case());
  });
  Entry& entry = *entries_.emplace(later);
  entry.stage = stage;
  entry.moot = holding.inner_part().finished();
  entry.holding = std::move(holding);
  entry.next_watch = BootNow() + kLongestPause;
  return entry;
}

const ResourceTracker::Entry* ResourceTracker::FindEntry(
    const wire::TrackedResource& holding) const {
  for (const Entry& entry : entries_) {
    wire::TrackedResource known = entry.holding;
    known.set_memory(holding.memory());
    known.set_seen(holding.seen());
    // The first look has filled this in, so a repeat of the request lacks it.
    if (known.program().empty() && known.resource().has_containers()) {
      known.mutable_resource()->mutable_containers()->set_remote_host(
          holding.resource().containers().remote_host());
    }
    const bool same_claim = IsClaim(known.resource()) && Same(known.resource(), holding.resource());
    if (!entry.unclaimed && (same_claim || Same(known, holding))) return &entry;
  }
  return nullptr;
}

// The list never gets shorter, since the agent and the head rely on what they have seen of it. So
// a resource is listed only once it can no longer be rejected.
void ResourceTracker::Describe(v1::Receipt& receipt) const {
  std::set<int> unadmitted;
  for (const Entry& entry : entries_) {
    if (entry.look == Request::ATTACH || entry.rejected) unadmitted.insert(entry.batch);
  }
  receipt.clear_resources();
  for (const Entry& entry : entries_) {
    if (entry.unclaimed || unadmitted.contains(entry.batch)) continue;
    *receipt.add_resources() = entry.holding.resource();
  }
}

void ResourceTracker::Save() {
  if (incomplete_) return;
  wire::TrackedResources record = record_;
  for (const Entry& entry : entries_) {
    if (!entry.unclaimed) *record.add_tracked() = entry.holding;
  }
  // Unlike processes, a container or a step may outlast a reboot.
  writer_.Save(HoldingsPath(setup_.directory()), record.SerializeAsString(),
               record.tracked().empty() ? Durability::kUntilReboot : Durability::kSynced);
}

void ResourceTracker::Collect(v1::Receipt& receipt) {
  for (Entry& entry : entries_) {
    const auto result = entry.run ? entry.run->Result() : std::nullopt;
    if (!result) continue;
    Finish(entry, *result, receipt);
    const bool first_look = entry.run_rung == Request::ATTACH;
    if (first_look && entry.last.check().result() == v1::Check::UNKNOWN) {
      Reject(entry);
    } else if (first_look && entry.last.has_resource() &&
               ShowResource(entry.last.resource()) == ShowResource(entry.holding.resource())) {
      *entry.holding.mutable_resource() = entry.last.resource();
      Save();
    }
    if (entry.look == entry.run_rung || entry.run_rung == Request::WATCH) {
      entry.look.reset();
      entry.last.Clear();
      entry.next_run = {};
    }
    if (first_look) Describe(receipt);
  }
  if (entries_.remove_if([](const Entry& one) { return one.rejected && !one.look; }) > 0) Save();
}

// It takes along those that were added with it.
void ResourceTracker::Reject(const Entry& culprit) {
  const v1::Resource& resource = culprit.holding.resource();
  const absl::Status why = Refused(IsClaim(resource) ? "cannot claim " : "cannot follow ",
                                   ShowResource(resource), ": ", culprit.last.check().detail());
  for (Entry& entry : entries_) {
    if (entry.batch != culprit.batch || std::exchange(entry.rejected, true)) continue;
    rejections_[ShowResource(entry.holding.resource())] = why;
    Forgo(entry);
  }
}

void ResourceTracker::Finish(Entry& entry, const absl::StatusOr<wire::HelperResponse>& result,
                             v1::Receipt& receipt) {
  entry.run.reset();
  entry.pause = std::clamp(entry.pause * 3 / 2, kShortestPause, kLongestPause);
  entry.next_run = BootNow() + entry.pause;
  entry.last = result.value_or(wire::HelperResponse());
  v1::Check& check = *entry.last.mutable_check();
  if (!result.ok()) check.set_result(v1::Check::UNKNOWN);
  check.set_detail(Brief(result.ok() ? check.detail() : MessageOf(result.status())));
  if (!result.ok()) return;

  if (result->memory() != entry.holding.memory() || (result->seen() && !entry.holding.seen())) {
    entry.holding.set_memory(result->memory());
    if (result->seen()) entry.holding.set_seen(true);
    if (!entry.unclaimed) Save();
  }
  receipt.set_signalled_count(receipt.signalled_count() + result->signalled_count());
  receipt.set_killed_count(receipt.killed_count() + result->killed_count());
  for (const std::string& warning : result->warnings()) AddWarning(receipt, warning);
  if (pids_.size() < kMostPids) pids_.insert(result->pids().begin(), result->pids().end());
  entry.gone = check.result() == v1::Check::GONE && entry.run_settled && entry.settled;
  if (!entry.gone || !IsClaim(entry.holding.resource())) return;
  for (const v1::GpuMemory& released : result->gpu_memory_released()) {
    auto& known = *receipt.mutable_gpu_memory_released();
    const auto same = [&](const v1::GpuMemory& one) { return one.uuid() == released.uuid(); };
    if (known.size() < kMostGpus && std::none_of(known.begin(), known.end(), same)) {
      *known.Add() = released;
    }
  }
}

void ResourceTracker::Dispatch() {
  ReleaseMountNamespaces();
  const BootTime now = BootNow();
  BootTime wake_at = !rung_ && survey_until_ ? *survey_until_ : kNever;
  for (Entry& entry : entries_) {
    // A hook or an engine that is slow over the signal does not put off the kill.
    if (entry.run_rung == Request::SIGNAL && rung_ == Request::KILL && entry.run &&
        !CleansUp(entry)) {
      entry.cut_short = entry.run->pid() != 0 && entry.last.check().result() != v1::Check::UNKNOWN;
      entry.run.reset();
    }
    if (entry.run_rung == Request::WATCH && rung_) entry.run.reset();
    const bool idle = entry.gone || (entry.moot && entry.look != Request::FORGO);
    if (entry.run || idle || !MayRun(entry)) continue;
    if (BootNow() - now > kLongestRound) {
      wake_at = now;
    } else if (entry.look) {
      Start(entry, *entry.look);
    } else if (rung_) {
      const bool news = entry.run_rung != *rung_ || (entry.settled && !entry.run_settled);
      if (news) entry.pause = {};
      if (news || now >= entry.next_run) {
        Start(entry, *rung_);
      } else {
        wake_at = std::min(wake_at, entry.next_run);
      }
    } else if (entry.holding.watched() && now >= entry.next_watch) {
      entry.watch_pause = std::clamp(entry.watch_pause * 2, kLongestPause, kLongestWatchPause);
      entry.next_watch = now + entry.watch_pause;
      Start(entry, Request::WATCH);
    } else if (entry.holding.watched()) {
      wake_at = std::min(wake_at, entry.next_watch);
    }
  }
  timer_ = loop_.At(wake_at, [] {});
}

// Hooks begin their answer once nothing is left to kill.
bool ResourceTracker::CleansUp(const Entry& entry) {
  return entry.stage == Stage::kHooks && entry.run && entry.run->HasWritten();
}

bool ResourceTracker::HelpersRun() const {
  return std::ranges::any_of(
      entries_, [](const Entry& entry) { return entry.run && entry.stage <= Stage::kHooks; });
}

// One that has to wait is not forgotten, since the ladder and the end of any run wake the loop.
bool ResourceTracker::MayRun(const Entry& entry) const {
  // Each run has three descriptors, and the kill of the processes must find some left.
  const size_t running =
      std::ranges::count_if(entries_, [](const Entry& one) { return !!one.run; });
  if (running > DescriptorLimit() / 8) return false;
  // An inner part's resource is its own keeper's business for as long as that may live.
  if (entry.holding.has_inner_part() && !entry.settled && rung_ != Request::KILL) return false;
  // What the last run has left dies before the next one starts.
  if (entry.stage <= Stage::kHooks && entry.settled && rung_ == Request::KILL &&
      helper_processes_.pending()) {
    return false;
  }
  // One that cannot be killed does not keep the kill hook from its first run.
  const auto may_be_dying = [&](const Entry& other) {
    const bool alive = other.last.check().result() == v1::Check::ALIVE;
    return other.stage == Stage::kMadeByHooks &&
           (other.run || (alive && entry.run_rung == Request::KILL));
  };
  if (entry.stage == Stage::kHooks && rung_ == Request::KILL &&
      std::ranges::any_of(entries_, may_be_dying)) {
    return false;
  }
  // A hook's container is left alone for as long as the hook may be using it.
  return entry.stage != Stage::kMadeByHooks || entry.look ||
         (!HelpersRun() && (entry.settled || rung_ == Request::KILL));
}

// Hooks get the part's shims and door, so that their containers and steps are followed too.
void ResourceTracker::Furnish(wire::ExecContext& surroundings) const {
  const std::string& door = setup_.runtime_directory();
  Environment environment = EnvironmentOf(surroundings);
  if (!environment[kRuntimeDirectoriesVariable].starts_with(door)) {
    surroundings.add_environment(absl::StrCat(kRuntimeDirectoriesVariable, "=", door, ":",
                                              environment[kRuntimeDirectoriesVariable]));
    surroundings.add_environment(
        absl::StrCat("PATH=", ShimDirectory(door), ":", SearchPath(environment)));
  }
  surroundings.add_environment(absl::StrCat(kHookVariable, "=1"));
}

// Among other files, a hook or Podman would find nothing rather than fail, and `docker` may be
// Podman. But Podman's containers from a shim are in the part's tree, and those that come back
// after a reboot do so among the machine's own mounts.
bool ResourceTracker::RunsAmongJobsMounts(const wire::TrackedResource& holding) const {
  const v1::Resource& resource = holding.resource();
  if (!resource.has_containers()) return resource.has_hooks();
  if (setup_.rebooted()) return false;
  const bool can_enter =
      geteuid() == 0 && mount_namespaces_.Get(holding.exec_context().mount_namespace()) >= 0;
  return can_enter ||
         (resource.containers().engine() == v1::Containers::PODMAN && holding.program().empty());
}

void ResourceTracker::Start(Entry& entry, Rung rung) {
  Request request;
  wire::TrackedResource& holding = *request.mutable_tracked() = entry.holding;
  if (entry.unclaimed) *holding.mutable_account() = record_.account();
  if (!holding.has_exec_context()) *holding.mutable_exec_context() = record_.exec_context();
  if (!RunsAmongJobsMounts(holding)) holding.mutable_exec_context()->clear_mount_namespace();
  const bool own = !holding.has_inner_part();
  for (const auto& [name, value] : own ? setup_.job_environment() : StringMap()) {
    holding.mutable_exec_context()->add_environment(absl::StrCat(name, "=", value));
  }
  if (entry.stage == Stage::kHooks) Furnish(*holding.mutable_exec_context());
  request.set_rung(entry.run_rung = rung);
  request.set_had_grace(own && had_grace_ && !entry.cut_short);
  request.set_start_ticks(tree_.leader().start_ticks);
  *request.mutable_policy() = policy_;
  request.set_settled(entry.run_settled = entry.settled && !entry.look);
  request.set_unclaimed(entry.unclaimed);
  request.set_job_id(own ? setup_.job_id() : holding.inner_part().job_id());
  request.set_standalone(setup_.standalone());
  request.set_runtime_directory(setup_.runtime_directory());
  if (IsClaim(holding.resource()) && rung != Request::ATTACH) {
    if (!entry.settled && pids_.size() < kMostPids) {
      for (const pid_t pid : tree_.Pids()) pids_.insert(pid);
    }
    if (tree_.leader().pid != 0) pids_.insert(tree_.leader().pid);
    request.mutable_pids()->Add(pids_.begin(), pids_.end());
  }
  const bool contained =
      entry.stage <= Stage::kHooks && (rung == Request::SIGNAL || rung == Request::KILL);
  for (Entry& other : entries_) {
    if (!contained || other.stage != Stage::kMadeByHooks) continue;
    other.gone = other.run_settled = false;
    // It is not looked at again before the hook ends, so it cannot be called a survivor meanwhile.
    if (entry.stage == Stage::kHooks && other.last.check().result() == v1::Check::ALIVE) {
      other.last.Clear();
    }
  }
  const HelperRun::Place place{contained ? helper_processes_.Open() : "",
                               mount_namespaces_.Get(holding.exec_context().mount_namespace())};
  strangers_.Add(entry.run.emplace(loop_, request, TimeoutFor(holding.resource()), place).pid());
}

// What the processes hold of a device can be seen only while they live.
bool ResourceTracker::Ready() {
  const bool first = !survey_until_;
  if (first) survey_until_ = BootNow() + kSurveyPatience;
  // One that lives is either in the tree, or a stranger that has been given the pid.
  for (const auto& [pid, when] : std::exchange(sightings_, {})) {
    if (!IdOf(pid)) pids_.insert(pid);
  }
  bool surveying = false;
  for (Entry& entry : entries_) {
    if (entry.moot) continue;
    if (first && !entry.look && IsClaim(entry.holding.resource())) entry.look = Request::SURVEY;
    surveying = surveying || entry.look == Request::SURVEY;
  }
  return !surveying || BootNow() >= *survey_until_;
}

void ResourceTracker::Signal(const v1::StopPolicy& policy, v1::Receipt& /*receipt*/) {
  policy_ = policy;
  had_grace_ = true;
}

void ResourceTracker::Kill(v1::Receipt& /*receipt*/) {
  rung_ = Request::KILL;
  if (!HelpersRun()) helper_processes_.Kill();
}

bool ResourceTracker::Check(bool earlier_gone, v1::Receipt& receipt) {
  if (!rung_) rung_ = Request::SIGNAL;
  bool all_gone = !incomplete_;
  if (incomplete_) {
    AddCheck(receipt, "resources", v1::Check::UNKNOWN,
             "the record of the part's resources was lost with its keeper");
    receipt.mutable_checks()->rbegin()->set_permanent(true);
  }
  bool settled = earlier_gone;
  bool past_hooks = false;
  const auto pass_hooks = [&] {
    if (std::exchange(past_hooks, true) || CheckLeftovers(settled, receipt)) return;
    all_gone = false;
    settled = settled && helper_processes_.check().result() == v1::Check::UNKNOWN;
  };
  for (Entry& entry : entries_) {
    if (entry.look == Request::FORGO) all_gone = false;
    if (entry.moot) continue;
    if (entry.stage > Stage::kHooks) pass_hooks();
    entry.settled = settled;
    if (!settled) entry.gone = entry.run_settled = false;
    v1::Check check = entry.last.check();
    if (check.result() == v1::Check::GONE && !entry.gone) check.Clear();
    all_gone = all_gone && entry.gone;
    // One that cannot be checked does not hold up the others.
    settled = settled && (entry.gone || check.result() == v1::Check::UNKNOWN);
    // A shim registers only what it is about to make. But each run of a hook voids the check of
    // what hooks have made, and the wait for a hook says nothing against the node.
    const bool awaits_hook = entry.stage == Stage::kMadeByHooks && check.result() == 0;
    const bool seen = !awaits_hook && (entry.holding.seen() || !entry.holding.program().empty());
    const bool answered = check.result() == v1::Check::GONE || check.result() == v1::Check::ALIVE;
    if (entry.unclaimed && (entry.last.irrelevant() || (check.result() == 0 && !seen))) continue;
    check.set_never_seen(!answered && !seen);
    check.set_resource(entry.unclaimed ? "gpus" : ShowResource(entry.holding.resource()));
    check.set_off_node(IsOffNode(entry.holding.resource()));
    if (check.result() == v1::Check::RESULT_UNSPECIFIED) check.set_detail("not checked yet");
    *receipt.add_checks() = std::move(check);
  }
  pass_hooks();
  return all_gone;
}

// While a helper runs, its own entry is not gone, and the last look stands.
bool ResourceTracker::CheckLeftovers(bool settled, v1::Receipt& receipt) {
  if (settled && !HelpersRun()) {
    helper_processes_.Look();
    if (rung_ == Request::SIGNAL) helper_processes_.SignalOnce(policy_, receipt);
    if (rung_ == Request::KILL) helper_processes_.Kill();
    services_gone_ =
        !helper_processes_.gone() || strangers_.EndIdleServices(rung_ == Request::KILL);
  }
  if (!services_gone_) {
    AddCheck(receipt, "ssh-master", v1::Check::RESULT_UNSPECIFIED,
             "it is being ended or handed over");
    receipt.mutable_checks()->rbegin()->set_never_seen(true);
  }
  if (!helper_processes_.gone()) *receipt.add_checks() = helper_processes_.check();
  return helper_processes_.gone() && services_gone_;
}

bool ResourceTracker::Concluded() const {
  const auto concluded = [](const Entry& entry) {
    const v1::Check& check = entry.last.check();
    if (entry.look == Request::FORGO) return false;
    // One that is not settled waits for something before it.
    return entry.moot || entry.gone || (check.result() == v1::Check::GONE && !entry.settled) ||
           (check.result() == v1::Check::UNKNOWN && check.permanent());
  };
  return std::ranges::all_of(entries_, concluded) && services_gone_ &&
         (helper_processes_.gone() || helper_processes_.check().permanent());
}

void ResourceTracker::NameSurvivors(v1::Receipt& receipt) {
  helper_processes_.NameSurvivors(receipt);
  for (const Entry& entry : entries_) {
    if (entry.last.check().result() != v1::Check::ALIVE) continue;
    for (const v1::Process& found : entry.last.survivors()) {
      const auto same = [&](const v1::Process& one) { return one.pid() == found.pid(); };
      const auto& named = receipt.survivors();
      if (found.pid() != 0 && std::any_of(named.begin(), named.end(), same)) continue;
      receipt.set_survivor_count(receipt.survivor_count() + 1);
      if (named.size() >= kMostNamed) continue;
      v1::Process& survivor = *receipt.add_survivors();
      survivor.set_pid(found.pid());
      survivor.set_name(Brief(found.name()));
      survivor.set_state(Brief(found.state()));
      survivor.set_wait_channel(Brief(found.wait_channel()));
      survivor.set_resource(found.resource().empty() ? ShowResource(entry.holding.resource())
                                                     : Brief(found.resource()));
    }
  }
}

}  // namespace allstop::agent

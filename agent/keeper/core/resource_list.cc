#include "agent/keeper/core/resource_list.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/model/unmatched.h"

namespace allstop::agent {
namespace {

using Request = wire::HelperRequest;
using Stage = ResourceEntry::Stage;

// A status lists the resources, and has to fit a packet.
constexpr size_t kMostListedBytes = 48 << 10;
// A launcher such as pdsh makes one for each machine.
constexpr int kMostWithShims = 256;
constexpr size_t kMostLaunchBytes = 256 << 10;
// A receipt takes 16 warnings, and others need room too.
constexpr int kMostUnmatchedWarnings = 8;

Stage StageOf(const wire::TrackedResource& tracked) {
  if (IsClaim(tracked.resource())) return Stage::kClaims;
  if (TraitsOf(tracked.resource()).role == ResourceTraits::Role::kCommands) return Stage::kHooks;
  return IsMadeByHook(tracked) ? Stage::kMadeByHooks : Stage::kMadeByJob;
}

bool AwaitsAdmission(const ResourceEntry& entry) {
  return entry.look == Request::ATTACH || entry.rejected;
}

// A resource that a user has named is watched for as long as it has matched nothing.
bool IsUnmatched(const ResourceEntry& entry) {
  return IsNamedByHand(entry.tracked) && entry.tracked.watched();
}

// Only the first look can make a resource unmatched. Returns whether the answer changes anything.
bool UpdateUnmatched(ResourceEntry& entry) {
  const bool first_look = entry.run_rung == Request::ATTACH && IsNamedByHand(entry.tracked);
  if (!first_look && !IsUnmatched(entry)) return false;
  const bool unmatched = std::ranges::any_of(entry.last.warnings(), IsUnmatchedWarning);
  if (unmatched == entry.tracked.watched()) return false;
  entry.tracked.set_watched(unmatched);
  return true;
}

// A shim's program may be about to make what a user has named, and that may not last long.
void WatchClosely(std::vector<ResourceEntry>& entries, const wire::TrackedResource& shimmed) {
  for (ResourceEntry& entry : entries) {
    const bool same_kind = entry.resource().kind_case() == shimmed.resource().kind_case();
    if (!same_kind || !IsUnmatched(entry) || entry.watch_pause == absl::ZeroDuration()) continue;
    entry.next_watch.reset();
    entry.watch_pause = {};
  }
}

void WarnOfUnmatched(const std::vector<ResourceEntry>& entries, v1::Receipt& receipt) {
  EraseUnmatchedWarnings(*receipt.mutable_warnings());
  int count = 0;
  for (const ResourceEntry& entry : entries) {
    if (entry.moot || !IsUnmatched(entry) || ++count > kMostUnmatchedWarnings) continue;
    AddWarning(receipt, UnmatchedWarning(entry.resource()));
  }
}

// The first look at a resource may have told others that it is the part's, which has to be undone.
void Forgo(ResourceEntry& entry) {
  entry.moot = true;
  entry.look.reset();
  if (IsNamedByHand(entry.tracked) && !IsClaim(entry.resource())) entry.look = Request::FORGO;
}

}  // namespace

void ResourceList::SetJob(wire::TrackedResources job) {
  job_ = std::move(job);
  unsaved_ = true;
}

void ResourceList::Load(const wire::KeeperSetup& setup,
                        const absl::StatusOr<wire::TrackedResources>& stored) {
  job_ = stored.value_or(wire::TrackedResources());
  incomplete_ = (!stored.ok() && !absl::IsNotFound(stored.status())) ||
                job_.tracked_size() < std::max(setup.resource_count(), receipt_.resources_size());
  for (const wire::TrackedResource& tracked : job_.tracked()) {
    ResourceEntry& entry = Insert(tracked);
    entry.moot |= setup.rebooted() && IsClaim(tracked.resource());
    if (tracked.moot() && !entry.moot) Forgo(entry);
    entry.tracked.clear_moot();
    entry.tracked.clear_awaits_first_look();
    if (!tracked.awaits_first_look() || entry.moot) continue;
    entry.look = Request::ATTACH;
    entry.batch = ++batches_;
  }
  for (const wire::TrackedResource& earlier : job_.unclaimed()) {
    for (ResourceEntry& entry : entries_) {
      if (entry.unclaimed && Same(entry.resource(), earlier.resource())) entry.tracked = earlier;
    }
  }
  job_.clear_tracked();
  job_.clear_unclaimed();
  if (!incomplete_) return ListInReceipt();
  lost_ones_never_seen_ = setup.resources_never_seen();
  // The agent's count is what shows the loss, so it has to stay for the next keeper too.
  while (receipt_.resources_size() < setup.resource_count()) receipt_.add_resources();
}

void ResourceList::AddUnclaimed(const wire::TrackedResource& tracked) {
  Insert(tracked).unclaimed = true;
}

absl::Status ResourceList::Add(const Repeated<wire::TrackedResource>& batch) {
  int count = 0;
  size_t bytes = 0;
  for (const ResourceEntry& entry : entries_) {
    if (entry.unclaimed) continue;
    ++count;
    bytes += entry.resource().ByteSizeLong();
  }
  if (batch.size() == 1 && batch[0].has_inner_part() &&
      (ReplaceInnerPart(batch[0], kMostListedBytes - std::min(bytes, kMostListedBytes)) ||
       batch[0].inner_part().finished())) {
    return absl::OkStatus();
  }
  const int count_before = count;
  for (const wire::TrackedResource& tracked : batch) {
    RETURN_IF_ERROR(CheckResource(tracked.resource()));
    if (IsDrivenByHead(tracked.resource())) {
      return Invalid("only the head drives a Kubernetes Job; use `allstop attach JOB ",
                     ShowResource(tracked.resource()), "`");
    }
    if (Find(tracked) != nullptr) continue;
    const int most = IsNamedByHand(tracked) ? kMostResources : kMostWithShims;
    if (++count > most || (bytes += tracked.resource().ByteSizeLong()) > kMostListedBytes) {
      return Refused("a part can have at most ", most, " resources, of 48 KiB in all");
    }
  }
  if (count > count_before && incomplete_) {
    return Refused("the part's record of its resources has been lost");
  }
  for (const wire::TrackedResource& tracked : batch) {
    AddLaunches(tracked);
    if (!tracked.program().empty()) WatchClosely(entries_, tracked);
  }
  if (count == count_before) return absl::OkStatus();
  ++batches_;
  for (const wire::TrackedResource& tracked : batch) {
    if (Find(tracked) != nullptr) continue;
    ResourceEntry& entry = Insert(tracked);
    entry.batch = batches_;
    // A resource that cannot be checked would leave the part STUCK, so it is tried out now.
    if (NeedsFirstLook(tracked)) entry.look = Request::ATTACH;
    rejections_.erase(ShowResource(tracked.resource()));
  }
  ListInReceipt();
  unsaved_ = true;
  return absl::OkStatus();
}

void ResourceList::AddMet(const wire::TrackedResource& tracked, bool if_it_starts_work) {
  if (incomplete_) return;  // The part can never be verified anyway.
  if (const ResourceEntry* known = Find(tracked)) {
    // The ladder's find must not be dropped with an earlier one.
    ResourceEntry& entry = entries_[known - entries_.data()];
    if (!if_it_starts_work && entry.look == Request::ATTACH) entry.look.reset();
    // Its command line has to be read before the launch can be withdrawn.
    if (if_it_starts_work && !entry.look) entry.look = Request::WATCH;
    AddLaunches(tracked);
  } else if (ResourceEntry& entry = Insert(tracked); if_it_starts_work) {
    entry.batch = ++batches_;
    entry.look = Request::ATTACH;
  }
  ListInReceipt();
  unsaved_ = true;
}

// Calls of a program that are described alike share an entry, since a job may make any number.
void ResourceList::AddLaunches(const wire::TrackedResource& tracked) {
  const ResourceEntry* known = Find(tracked);
  if (known == nullptr || tracked.launches().empty()) return;
  ResourceEntry& entry = entries_[known - entries_.data()];
  Repeated<wire::Launch>& launches = *entry.tracked.mutable_launches();
  for (const wire::Launch& launch : tracked.launches()) {
    const auto same = [&](const wire::Launch& one) {
      return Same(one, launch) || (launch.id() != 0 && one.id() == launch.id());
    };
    if (std::ranges::none_of(launches, same)) *launches.Add() = launch;
  }
  // One launch that nobody withdraws stands for any number.
  if (entry.tracked.ByteSizeLong() > kMostLaunchBytes) {
    launches.Clear();
    launches.Add();
  }
  EndRun(entry);
  OnLaunchesChanged(entry);
}

void ResourceList::OnReturned(uint64_t launch_id) {
  for (ResourceEntry& entry : entries_) {
    Repeated<wire::Launch>& launches = *entry.tracked.mutable_launches();
    const auto launch = std::ranges::find(launches, launch_id, &wire::Launch::id);
    if (launch == launches.end()) continue;
    launches.erase(launch);
    if (!TraitsOf(entry.resource()).run_outlasts_launch || entry.run_settled) EndRun(entry);
    OnLaunchesChanged(entry);
  }
}

void ResourceList::OnListed(uint64_t launch_id) {
  for (ResourceEntry& entry : entries_) {
    for (wire::Launch& launch : *entry.tracked.mutable_launches()) {
      if (launch.id() != launch_id) continue;
      launch.set_listed(true);
      unsaved_ = true;
    }
  }
}

void ResourceList::OnLaunchesChanged(ResourceEntry& entry) {
  entry.gone = entry.run_settled = false;
  entry.last.Clear();
  entry.next_run = {};
  unsaved_ = true;
}

// A job may run any number of inner parts, but the list is bounded and never gets shorter. So an
// inner part's resource takes the place of its own earlier entry, or of one that has finished.
bool ResourceList::ReplaceInnerPart(const wire::TrackedResource& tracked, size_t room) {
  if (incomplete_) return false;
  const v1::Resource& resource = tracked.resource();
  auto old = std::ranges::find_if(entries_, [&](const ResourceEntry& entry) {
    const wire::InnerPart& inner = entry.tracked.inner_part();
    return entry.tracked.has_inner_part() && Same(entry.resource(), resource) &&
           inner.runtime_directory() == tracked.inner_part().runtime_directory() &&
           inner.key() == tracked.inner_part().key();
  });
  if (old == entries_.end() && !tracked.inner_part().finished()) {
    old = std::ranges::find_if(entries_, [&](const ResourceEntry& entry) {
      return entry.tracked.inner_part().finished() &&
             IsOffNode(entry.resource()) == IsOffNode(resource) &&
             entry.resource().ByteSizeLong() + room >= resource.ByteSizeLong();
    });
  }
  if (old == entries_.end() || !CheckResource(resource).ok()) return false;
  EndRun(*old);
  entries_.erase(old);
  Insert(tracked);
  ListInReceipt();
  unsaved_ = true;
  return true;
}

std::optional<absl::Status> ResourceList::Admitted(
    const Repeated<wire::TrackedResource>& batch) const {
  // A refusal waits until nothing is left of the request, so that it can then be made again.
  for (const wire::TrackedResource& tracked : batch) {
    const ResourceEntry* entry = Find(tracked);
    if (entry != nullptr && AwaitsAdmission(*entry)) return std::nullopt;
  }
  for (const wire::TrackedResource& tracked : batch) {
    const auto why = rejections_.find(ShowResource(tracked.resource()));
    if (why != rejections_.end() && NeedsFirstLook(tracked)) return why->second;
  }
  return absl::OkStatus();
}

bool ResourceList::ReachesOffNode(const wire::TrackedResource& tracked) const {
  const ResourceEntry* entry = Find(tracked);
  return IsOffNode(entry == nullptr ? tracked.resource() : entry->resource());
}

void ResourceList::OnAnswer(ResourceEntry& entry, bool answered) {
  const wire::HelperResponse& answer = entry.last;
  if (answered &&
      (answer.memory() != entry.tracked.memory() || (answer.seen() && !entry.tracked.seen()))) {
    entry.tracked.set_memory(answer.memory());
    if (answer.seen()) entry.tracked.set_seen(true);
    unsaved_ |= !entry.unclaimed || !entry.gone;
  }
  if (answered && UpdateUnmatched(entry)) {
    WarnOfUnmatched(entries_, receipt_);
    unsaved_ = true;
  }
  const bool first_look = entry.run_rung == Request::ATTACH;
  // Work that the keeper has met is there whether or not a helper could look at it.
  if (first_look && entry.last_result() == v1::Check::UNKNOWN &&
      (answered || !entry.resource().has_unfollowed())) {
    Reject(entry);
  } else if (first_look && answer.has_resource() &&
             ShowResource(answer.resource()) == ShowResource(entry.resource())) {
    *entry.tracked.mutable_resource() = answer.resource();
  }
  unsaved_ |= first_look;
  // What a mere look has found is not a check for the ladder.
  if (entry.look == entry.run_rung || entry.run_rung == Request::WATCH) {
    if (entry.look == entry.run_rung) entry.look.reset();
    entry.last.Clear();
    entry.next_run = {};
  }
  if (first_look) ListInReceipt();

  const auto is_forgone = [](const ResourceEntry& one) { return one.rejected && !one.look; };
  for (ResourceEntry& one : entries_) {
    if (is_forgone(one)) EndRun(one);
  }
  unsaved_ |= std::erase_if(entries_, is_forgone) > 0;
}

// A batch is added whole or not at all, so the culprit takes the others along.
void ResourceList::Reject(const ResourceEntry& culprit) {
  const absl::Status why =
      Refused(IsClaim(culprit.resource()) ? "cannot claim " : "cannot follow ",
              ShowResource(culprit.resource()), ": ", culprit.last.check().detail());
  for (ResourceEntry& entry : entries_) {
    if (entry.batch != culprit.batch || std::exchange(entry.rejected, true)) continue;
    rejections_[ShowResource(entry.resource())] = why;
    Forgo(entry);
  }
}

void ResourceList::ForgoAll() {
  for (ResourceEntry& entry : entries_) {
    if (entry.moot) continue;
    EndRun(entry);
    Forgo(entry);
    unsaved_ = true;
  }
  WarnOfUnmatched(entries_, receipt_);
}

void ResourceList::KeepOnlyWhatHooksMade() {
  for (ResourceEntry& entry : entries_) {
    if (entry.stage == Stage::kMadeByHooks) continue;
    entry.moot = true;
    entry.look.reset();
    EndRun(entry);
  }
}

void ResourceList::EndRun(ResourceEntry& entry) {
  if (entry.run) tasks_.emplace_back(EndHelper{*entry.run});
  entry.run.reset();
}

std::optional<wire::TrackedResources> ResourceList::TakeUnsaved() {
  if (!has_unsaved()) return std::nullopt;
  unsaved_ = false;
  wire::TrackedResources record = job_;
  for (const ResourceEntry& entry : entries_) {
    wire::TrackedResource& stored =
        entry.unclaimed ? *record.add_unclaimed() : *record.add_tracked();
    stored = entry.tracked;
    stored.set_awaits_first_look(AwaitsAdmission(entry) && NeedsFirstLook(stored));
    stored.set_moot(entry.moot && !entry.rejected && !entry.unclaimed);
  }
  return record;
}

ResourceEntry& ResourceList::Insert(const wire::TrackedResource& tracked) {
  const Stage stage = StageOf(tracked);
  const std::pair place(stage, CheckRank(tracked.resource()));
  const auto later = std::ranges::find_if(entries_, [&](const ResourceEntry& entry) {
    return std::pair(entry.stage, CheckRank(entry.resource())) > place;
  });
  ResourceEntry& entry = *entries_.emplace(later);
  entry.tracked = tracked;
  entry.stage = stage;
  entry.moot = tracked.inner_part().finished();
  return entry;
}

const ResourceEntry* ResourceList::Find(const wire::TrackedResource& tracked) const {
  for (const ResourceEntry& entry : entries_) {
    if (entry.unclaimed) continue;
    // A repeat of a request lacks what helpers have filled in since.
    wire::TrackedResource known = entry.tracked;
    known.set_memory(tracked.memory());
    known.set_seen(tracked.seen());
    if (IsUnmatched(entry)) known.set_watched(tracked.watched());
    *known.mutable_launches() = tracked.launches();
    if (known.program().empty() &&
        Same(AsWritten(known.resource()), AsWritten(tracked.resource()))) {
      *known.mutable_resource() = tracked.resource();
    }
    const bool same_claim = IsClaim(known.resource()) && Same(known.resource(), tracked.resource());
    if (same_claim || Same(known, tracked)) return &entry;
  }
  return nullptr;
}

// The agent and the head rely on what they have seen of the list, so it must never get shorter. A
// resource is therefore listed only once it can no longer be rejected.
void ResourceList::ListInReceipt() {
  std::set<int> unadmitted;
  for (const ResourceEntry& entry : entries_) {
    if (AwaitsAdmission(entry)) unadmitted.insert(entry.batch);
  }
  receipt_.clear_resources();
  for (const ResourceEntry& entry : entries_) {
    if (entry.unclaimed || unadmitted.contains(entry.batch)) continue;
    *receipt_.add_resources() = entry.resource();
  }
  WarnOfUnmatched(entries_, receipt_);
}

}  // namespace allstop::agent

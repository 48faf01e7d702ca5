#include "agent/keeper/core/resource_checks.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/unmatched.h"

namespace allstop::agent {
namespace {

using Stage = ResourceEntry::Stage;

constexpr size_t kLongestDetail = 512;
constexpr int kMostGpus = 128;

std::string Brief(absl::string_view text) { return Printable(text.substr(0, kLongestDetail)); }

// A resource that cannot be checked keeps the part from being gone, but must not keep the later
// ones from being ended and checked.
bool LetsLaterOnesSettle(const ResourceEntry& entry) {
  return entry.moot || entry.gone || entry.last_result() == v1::Check::UNKNOWN;
}

bool IsConcluded(const ResourceEntry& entry) {
  if (entry.look == wire::HelperRequest::FORGO) return false;
  // One that looks gone but is not settled only waits for something before it.
  return entry.moot || entry.gone || (entry.last_result() == v1::Check::GONE && !entry.settled) ||
         (entry.last_result() == v1::Check::UNKNOWN && entry.last.check().permanent());
}

void AddCheckOf(const ResourceEntry& entry, v1::Receipt& receipt) {
  v1::Check check = entry.last.check();
  if (check.result() == v1::Check::GONE && !entry.gone) check.Clear();
  const bool unchecked = check.result() == v1::Check::RESULT_UNSPECIFIED;
  // A shim registers only what it is about to make, so that counts as seen. But each run of a hook
  // voids the check of what hooks have made, and the wait for a hook says nothing against the node.
  const bool awaits_hook = entry.stage == Stage::kMadeByHooks && unchecked;
  const bool seen = !awaits_hook && (entry.tracked.seen() || !entry.tracked.program().empty());
  if (entry.unclaimed && (entry.last.irrelevant() || (unchecked && !seen))) return;
  check.set_never_seen(!seen && check.result() != v1::Check::GONE &&
                       check.result() != v1::Check::ALIVE);
  check.set_resource(entry.unclaimed ? KindOf(entry.resource()).unclaimed->name
                                     : ShowResource(entry.resource()));
  check.set_off_node(IsOffNode(entry.resource()));
  if (unchecked) check.set_detail("not checked yet");
  *receipt.add_checks() = std::move(check);
}

// Several claims may cover one GPU.
void AddReleasedMemory(const wire::HelperResponse& answer, Repeated<v1::GpuMemory>& known) {
  for (const v1::GpuMemory& released : answer.gpu_memory_released()) {
    const auto same = [&](const v1::GpuMemory& one) { return one.uuid() == released.uuid(); };
    if (known.size() < kMostGpus && std::ranges::none_of(known, same)) *known.Add() = released;
  }
}

}  // namespace

void RecordAnswer(ResourceEntry& entry, const absl::StatusOr<wire::HelperResponse>& answer,
                  v1::Receipt& receipt) {
  entry.last = answer.value_or(wire::HelperResponse());
  v1::Check& check = *entry.last.mutable_check();
  if (!answer.ok()) check.set_result(v1::Check::UNKNOWN);
  check.set_detail(Brief(answer.ok() ? check.detail() : MessageOf(answer.status())));
  if (!answer.ok() || entry.run_rung == wire::HelperRequest::NOTIFY) return;

  receipt.set_signalled_count(receipt.signalled_count() + answer->signalled_count());
  receipt.set_killed_count(receipt.killed_count() + answer->killed_count());
  for (const std::string& warning : answer->warnings()) {
    // ResourceList sees to those, since a later look can withdraw them.
    if (!IsUnmatchedWarning(warning)) AddWarning(receipt, warning);
  }
  entry.gone = check.result() == v1::Check::GONE && entry.run_settled && entry.settled;
  if (entry.gone && IsClaim(entry.resource())) {
    AddReleasedMemory(*answer, *receipt.mutable_gpu_memory_released());
  }
}

bool LeftoversAreSettled(const ResourceList& list) {
  return std::ranges::all_of(list.entries(), [](const ResourceEntry& entry) {
    return entry.stage > Stage::kHooks || LetsLaterOnesSettle(entry);
  });
}

Ladder::Found CheckResources(bool processes_gone, ResourceList& list, const Leftovers& leftovers,
                             v1::Receipt& receipt) {
  if (list.incomplete()) {
    AddCheck(receipt, kResourcesCheck, v1::Check::UNKNOWN,
             "the record of the part's resources was lost with its keeper");
    v1::Check& check = *receipt.mutable_checks()->rbegin();
    check.set_permanent(true);
    check.set_never_seen(list.lost_ones_never_seen());
  }
  bool all_gone = !list.incomplete() && leftovers.gone();
  bool settled = processes_gone;
  bool jobs_work_gone = processes_gone;
  bool work_gone = processes_gone && leftovers.gone();
  const auto check_stages = [&](Stage first, Stage last) {
    for (ResourceEntry& entry : list.entries()) {
      if (entry.look == wire::HelperRequest::FORGO) all_gone = false;
      if (entry.moot || entry.stage < first || entry.stage > last) continue;
      entry.settled = settled;
      // Work that could not be checked may have undone what a hook or a device's check has seen.
      const bool earlier_gone = entry.stage == Stage::kClaims ? work_gone : jobs_work_gone;
      const bool outdated = (entry.stage == Stage::kHooks || entry.stage == Stage::kClaims) &&
                            std::exchange(entry.behind_work, !earlier_gone) && earlier_gone;
      if (!settled || outdated) entry.gone = entry.run_settled = false;
      if (entry.stage == Stage::kMadeByJob) jobs_work_gone = jobs_work_gone && entry.gone;
      if (entry.stage != Stage::kClaims) work_gone = work_gone && entry.gone;
      all_gone = all_gone && entry.gone;
      settled = settled && LetsLaterOnesSettle(entry);
      AddCheckOf(entry, receipt);
    }
  };
  check_stages(Stage::kMadeByJob, Stage::kHooks);
  leftovers.AddChecks(receipt);
  settled = settled && (leftovers.gone() || leftovers.unknown());
  check_stages(Stage::kMadeByHooks, Stage::kClaims);

  if (all_gone) return Ladder::Found::kNothing;
  return leftovers.concluded() && std::ranges::all_of(list.entries(), IsConcluded)
             ? Ladder::Found::kHopeless
             : Ladder::Found::kSomething;
}

void NameSurvivors(const ResourceList& list, v1::Receipt& receipt) {
  for (const ResourceEntry& entry : list.entries()) {
    if (entry.last_result() != v1::Check::ALIVE) continue;
    for (const v1::Process& found : entry.last.survivors()) {
      const auto same = [&](const v1::Process& one) { return one.pid() == found.pid(); };
      if (found.pid() != 0 && std::ranges::any_of(receipt.survivors(), same)) continue;
      receipt.set_survivor_count(receipt.survivor_count() + 1);
      if (receipt.survivors_size() >= kMostNamedProcesses) continue;
      v1::Process& survivor = *receipt.add_survivors();
      survivor.set_pid(found.pid());
      survivor.set_name(Brief(found.name()));
      survivor.set_state(Brief(found.state()));
      survivor.set_wait_channel(Brief(found.wait_channel()));
      survivor.set_resource(found.resource().empty() ? ShowResource(entry.resource())
                                                     : Brief(found.resource()));
    }
  }
}

}  // namespace allstop::agent

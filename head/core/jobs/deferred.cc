#include "head/core/jobs/deferred.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/orders.h"
#include "head/core/shared/messages.h"

namespace allstop::head {
namespace {

// This is far below the backlog at which a stream is given up for dead, and few enough that a
// cancel behind them is not held up.
constexpr size_t kReleasesPerHeartbeat = 1000;

bool HasSshParts(const Job& job) {
  return std::ranges::any_of(
      job.parts, [](const auto& named) { return named.second.record->generation() > 0; });
}

bool AwaitsOwnStart(const std::pair<const std::string, Part>& named) {
  const Part& part = named.second;
  return part.record->generation() == 0 && !part.status().receipt().has_start_time();
}

void SendDeferredStarts(JobState& state) {
  for (; !state.deferred_starts.empty(); state.deferred_starts.pop_front()) {
    // A job that failed for want of a store may have ended, and have left memory, meanwhile.
    if (state.jobs.InMemory(state.deferred_starts.front()) == nullptr) continue;
    Job& job = state.jobs.at(state.deferred_starts.front());
    if (!state.journal.Settled(job.start_revision)) return;
    if (!state.journal.Stored(job.start_revision)) {
      // A job whose own parts all run does not depend on a part for remote commands.
      if (HasSshParts(job) && std::ranges::none_of(job.parts, AwaitsOwnStart)) continue;
      const std::string why = "the job could not be stored: " + MessageOf(state.journal.error());
      StopJob(state, job, MakeCause(v1::Cause::PART_FAILED, "", why, state.wall), {});
    } else if (!job.record->job().has_cause()) {
      // The parts that run already are told of the others once, when all have been admitted.
      const bool complete = !AwaitsNodes(job.spec(), job.parts.size()) && !HasSshParts(job);
      for (const auto& [name, part] : job.parts) {
        if (complete || !part.status().receipt().has_start_time()) SendOrder(state, job, part);
      }
    }
  }
}

void SendDeferredConfirmations(JobState& state) {
  for (; !state.deferred_confirmations.empty(); state.deferred_confirmations.pop_front()) {
    const DeferredMessage& deferred = state.deferred_confirmations.front();
    if (!state.journal.Stored(deferred.revision)) return;
    Send(state, deferred.link) = deferred.message;
  }
}

void EndDeferredJobs(JobState& state) {
  for (const auto& [id, revision] : std::exchange(state.deferred_ends, {})) {
    if (!state.awaiting_nodes_since.contains(id)) continue;
    if (state.journal.Stored(revision)) {
      Review(state, state.jobs.at(id));
    } else {
      state.deferred_ends[id] = revision;
    }
  }
}

void SendDeferredDisarmings(JobState& state) {
  std::erase_if(state.deferred_disarmings, [&](const auto& deferred) {
    if (!state.journal.Settled(deferred.second)) return false;
    const NodeSet* set = Find(state.sets, deferred.first);
    if (set != nullptr && !set->armed()) SendRenewals(state, *set);
    return true;
  });
}

}  // namespace

void DeferStart(JobState& state, Job& job) {
  state.allowances.Note(*job.record, job.parts.size());
  job.start_revision = state.journal.latest();
  std::erase(state.deferred_starts, job.id());
  state.deferred_starts.push_back(job.id());
}

void SendDeferred(JobState& state) {
  SendDeferredStarts(state);
  SendDeferredConfirmations(state);
  EndDeferredJobs(state);
  SendDeferredDisarmings(state);
}

void SendReleases(JobState& state, Node& node) {
  size_t room = kReleasesPerHeartbeat;
  std::erase_if(node.releases, [&](const DeferredMessage& deferred) {
    if (room == 0 || !state.journal.Stored(deferred.revision)) return false;
    --room;
    Send(state, deferred.link) = deferred.message;
    return true;
  });
}

}  // namespace allstop::head

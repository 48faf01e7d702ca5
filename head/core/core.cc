#include "head/core/core.h"

#include "common/model/outcome.h"
#include "head/core/admissions.h"
#include "head/core/epochs.h"
#include "head/core/fallback.h"
#include "head/core/jobs.h"
#include "head/core/kubernetes.h"
#include "head/core/messages.h"
#include "head/core/node_sets.h"
#include "head/core/off_node.h"
#include "head/core/parts.h"
#include "head/core/power_watch.h"
#include "head/core/records.h"
#include "head/core/retention.h"

namespace allstop::head {
namespace {

void SendHeldStarts(State& state) {
  for (; !state.held_starts.empty(); state.held_starts.pop_front()) {
    Job& job = state.jobs.at(state.held_starts.front());
    if (!state.journal.Settled(job.start_revision)) return;
    if (!state.journal.Stored(job.start_revision)) {
      const std::string why = "the job could not be stored: " + MessageOf(state.journal.error());
      StopJob(state, job, MakeCause(v1::Cause::PART_FAILED, "", why, state.wall), {});
    } else if (!job.record.job().has_cause()) {
      // The parts that run already are told of the others once, when all have joined.
      const bool complete = !AwaitsNodes(job.spec(), job.parts.size());
      for (const auto& [name, part] : job.parts) {
        if (complete || !part.record.part().receipt().has_start_time()) SendOrder(state, job, part);
      }
    }
  }
}

void SendHeldConfirmations(State& state) {
  for (; !state.held_confirmations.empty(); state.held_confirmations.pop_front()) {
    const HeldConfirmation& held = state.held_confirmations.front();
    if (!state.journal.Stored(held.revision)) return;
    Send(state, held.link) = held.message;
  }
}

void SendHeldDisarmings(State& state) {
  std::erase_if(state.held_disarmings, [&](const auto& held) {
    if (!state.journal.Settled(held.second)) return false;
    const NodeSet* set = Find(state.sets, held.first);
    if (set != nullptr && !set->armed()) SendRenewals(state, *set);
    return true;
  });
}

}  // namespace

void SetTime(State& state, const Instant& now) {
  state.clock.Advance(now.boot);
  state.boot = now.boot;
  state.wall = now.wall;
  state.aging.Advance(now);
}

void Tick(State& state) {
  GiveUpOnJoins(state);
  ForgetOldFences(state);
  for (auto& [name, set] : state.sets) {
    if (ResumeHold(state, set)) AnnounceTerms(state, set);
    ApplyFallback(state, set);
    WatchPower(state, set);
  }
  WatchKubernetes(state);
  RepeatAttestations(state);
  NoteJobsBeyondAgents(state);
  TrimFinishedJobs(state);
  Retire(state);
}

void OnWritten(State& state, const absl::Status& status) {
  state.journal.OnWritten(status, state.now());
}

Effects TakeEffects(State& state) {
  if (!Leads(state)) return {};
  SendHeldStarts(state);
  SendHeldConfirmations(state);
  SendHeldDisarmings(state);
  state.effects.write = state.journal.TakeWrite(state.now());
  return std::exchange(state.effects, {});
}

}  // namespace allstop::head

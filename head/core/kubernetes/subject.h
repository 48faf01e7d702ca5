// One Kubernetes workload, and what a look at it means for its receipt.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "head/core/jobs/state.h"
#include "head/core/types/kubernetes.h"
#include "head/core/types/settings.h"

namespace allstop::head {

struct KubernetesWatch {
  // No command can have made the workload before then.
  absl::Time given_at;
  // When the call that is under way began.
  std::optional<AwakeTime> call_time;
  AwakeTime next_call;
  absl::Duration backoff;
  // Set once the ladder has begun.
  std::optional<AwakeTime> stop_time;
  AwakeTime kill_at = kNever;
  // The pods' grace in seconds when the last look began, and 0 before the ladder.
  int64_t grace_at_look = 0;
  // Since when the job's parts on nodes have all been gone.
  std::optional<AwakeTime> alone_since;
  // Since when every look has found nothing.
  std::optional<AwakeTime> quiet_since;
  // The record's entry, with what later looks have added. Unset until the first look begins.
  std::optional<wire::PodsSeen> pods;
  // How many looks there have been since `pods` was last saved.
  int unsaved_looks = 0;
  // What the last deletion ran into.
  std::string delete_error;
};

// A controller works from a cache, so it can make a pod just after its object was deleted.
inline constexpr absl::Duration kSettling = absl::Milliseconds(500);

// One Kubernetes workload, and a copy of its part to change.
struct Subject {
  Subject(JobState& state, const OffNodeId& id, KubernetesWatch& its_watch);

  const v1::KubernetesJob& target() const { return part.resource().kubernetes_job(); }
  v1::Receipt& receipt() { return *part.mutable_receipt(); }
  AwakeTime stuck_at() const { return watch.kill_at + terms.kill_timeout; }
  bool deleted() const {
    return part.receipt().has_signal_time() || part.receipt().has_kill_time();
  }

  Job& job;
  KubernetesWatch& watch;
  v1::OffNodePart part;
  wire::PodsSeen& pods;
  ClusterTerms terms;
};

// Whether nothing of the workload is left that would have to be deleted or waited for.
bool IsQuiet(const Subject& subject, const WorkloadSnapshot& seen);

// Each of these puts the result of a look into the subject's part.
void NoteAlive(Subject& subject, const WorkloadSnapshot& seen);
void NoteUnknown(Subject& subject, const absl::Status& why);
void NoteQuiet(const JobState& state, Subject& subject, const WorkloadSnapshot& seen,
               AwakeTime asked_at);

// For a deletion that is about to begin. Its rung is on record before its result is, which a crash
// may lose.
void NoteRung(const JobState& state, Subject& subject, const WorkloadSnapshot& seen);

// Takes out of `seen` all that is below a root whose uid `is_other`, but for the vanished pods
// among those `known`.
void LeaveOutRoots(WorkloadSnapshot& seen, const wire::PodsSeen& known,
                   const std::function<bool(const std::string& uid)>& is_other);

// A name stands for whatever has it for as long as the job's commands can make a workload. One that
// comes later is a retry's, and is taken out of `seen`. So is one that a backup does not know, if
// the job may have ended since. Returns whether `subject.pods` has changed.
bool LeaveOutNamesakes(Subject& subject, WorkloadSnapshot& seen, AwakeTime asked_at);

}  // namespace allstop::head

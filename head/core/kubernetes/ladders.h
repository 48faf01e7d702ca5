#pragma once

#include <map>
#include <string>

#include "allstop/v1/resource.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "head/core/jobs/state.h"
#include "head/core/kubernetes/subject.h"
#include "head/core/types/kubernetes.h"

namespace allstop::head {

// The ladders of Kubernetes workloads, which the head runs itself. Each has at most one call under
// way, and each deletion follows a fresh look. All that a restart needs is in the job's record.
class KubernetesLadders {
 public:
  explicit KubernetesLadders(JobState& state) : state_(state) {}

  // Takes in the pods that were seen when a workload was attached, since they may vanish before the
  // next look.
  void NoteFirstSnapshot(const std::string& job_id, const v1::KubernetesJob& target,
                         WorkloadSnapshot seen);

  // Finds the workloads that jobs have been given, and starts the calls that are due.
  void Tick();

  // The results of a KubernetesCall.
  void OnLooked(const KubernetesCall& call, absl::StatusOr<WorkloadSnapshot> snapshot);
  void OnDeleted(const KubernetesCall& call, const absl::Status& status);

 private:
  void UpdateWatches();
  void LookIfDue(const OffNodeId& id, KubernetesWatch& watch);
  void StartCall(KubernetesWatch& watch, KubernetesCall call);
  void Judge(Subject& subject, const KubernetesCall& call, const WorkloadSnapshot& seen,
             AwakeTime asked_at);

  JobState& state_;
  // The workloads that were not gone at the last tick.
  std::map<OffNodeId, KubernetesWatch> watches_;
  // How many calls are under way, by cluster.
  std::map<std::string, int> calls_;
  // Until then, the workloads that are found were given to an earlier head.
  bool has_ticked_ = false;
};

}  // namespace allstop::head

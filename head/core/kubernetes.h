// The ladder for Kubernetes Jobs, which the head runs itself. Each has at most one call under way,
// and each deletion follows a fresh look. All that a restart needs is in the job's record.
#pragma once

#include "head/core/state.h"

namespace allstop::head {

// Gives the job an off-node part for the Kubernetes Job, unless it has one. Returns whether it did.
bool HoldKubernetesJob(State& state, Job& job, const v1::KubernetesJob& target);

// The same for each Kubernetes Job among the resources.
void HoldKubernetesJobs(State& state, Job& job, const Repeated<v1::Resource>& resources);

// Takes in the pods that were seen when `target` was attached, since they may vanish before the
// next look.
void NoteFirstSighting(State& state, const std::string& job_id, const v1::KubernetesJob& target,
                       JobSnapshot seen);

// For a job that has been loaded.
void ResumeKubernetesJobs(State& state, const Job& job);

// For each tick.
void WatchKubernetes(State& state);

// The results of a KubernetesCall.
void OnLooked(State& state, const KubernetesCall& call, absl::StatusOr<JobSnapshot> snapshot);
void OnDeleted(State& state, const KubernetesCall& call, const absl::Status& status);

// Why a job without nodes has ended, once its Kubernetes Jobs have all ended by themselves.
v1::Cause CauseWithoutNodes(const State& state, const Job& job);

}  // namespace allstop::head

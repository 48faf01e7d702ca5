#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/config/config.h"
#include "common/os/subprocess.h"
#include "head/core/types/kubernetes.h"
#include "head/core/types/settings.h"

namespace allstop::head {

// One Kubernetes cluster, through kubectl. Calls block, have deadlines, and may run side by side.
class Kubectl {
 public:
  // From a table [kubernetes.NAME].
  explicit Kubectl(const Config& table);

  const ClusterTerms& terms() const { return terms_; }

  // With a uid, it sees only that Job and its pods. Without, all that have the name. It also
  // finds out which pods have vanished since the look that gave `known`. That takes a second, so an
  // `urgent` look that finds something to delete leaves it to the next.
  absl::StatusOr<JobSnapshot> Look(const v1::KubernetesJob& target,
                                   const wire::PodsSeen& known = {}, bool urgent = false) const;

  // Deletes what was seen, and nothing that has taken its name since. It does not wait.
  absl::Status Delete(const v1::KubernetesJob& target, const JobSnapshot& seen,
                      int64_t grace_seconds) const;

  // Fails unless the API server answers, and grants all that the above need.
  absl::Status CheckRights() const;

  // When the kubeconfig's token or certificate expires. InfiniteFuture if it does not, or not say.
  absl::Time CredentialExpiry() const;

 private:
  using Rows = std::vector<std::vector<std::string>>;

  absl::StatusOr<RunResult> Run(const Argv& command, const std::string& input = "") const;
  absl::Status Do(const Argv& command, const std::string& input = "") const;
  // One row for each object, with the values at the JSON paths in `columns`.
  absl::StatusOr<Rows> List(Argv command, const std::vector<std::string>& columns) const;
  absl::StatusOr<std::string> CurrentVersion(const v1::KubernetesJob& target) const;
  absl::StatusOr<std::vector<JobSnapshot::Vanished>> Trace(const v1::KubernetesJob& target,
                                                           const wire::PodsSeen& known,
                                                           JobSnapshot& seen) const;
  absl::Status AskNodes(std::vector<JobSnapshot::Vanished>& vanished) const;
  absl::Status SetFinalizer(const v1::KubernetesJob& target, const std::string& uid, bool on) const;

  Argv program_;
  absl::Duration timeout_;
  ClusterTerms terms_;
};

using Clusters = std::map<std::string, std::shared_ptr<const Kubectl>>;

Clusters ReadClusters(const Config& file);

}  // namespace allstop::head

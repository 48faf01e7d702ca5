#pragma once

#include <map>
#include <memory>
#include <string>

#include "common/config/config.h"
#include "common/os/subprocess.h"
#include "head/core/types/settings.h"

namespace allstop::head {

// One Kubernetes cluster, through kubectl. Calls block, have deadlines, and may run side by side.
class Kubectl {
 public:
  // From a table [kubernetes.NAME].
  explicit Kubectl(const Config& table);

  const ClusterTerms& terms() const { return terms_; }

  absl::StatusOr<RunResult> Run(const Argv& command, const std::string& input = "") const;

  // What the command prints. Fails unless it exits with 0.
  absl::StatusOr<std::string> Output(const Argv& command, const std::string& input = "") const;

 private:
  Argv program_;
  absl::Duration timeout_;
  ClusterTerms terms_;
};

using Clusters = std::map<std::string, std::shared_ptr<const Kubectl>>;

Clusters ReadClusters(const Config& file);

}  // namespace allstop::head

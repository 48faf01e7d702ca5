// The head drives a Kubernetes workload, in head/core. All that a node does is to notice what a job
// starts with kubectl.
#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

struct KubectlLine {
  // Such as "apply". Receipts show nothing else, since the other arguments can hold secrets.
  std::string verb;
  // It gives the cluster work, and returns.
  bool hands_over = false;
  // It runs a command in the cluster, which a signal to kubectl does not end.
  bool waits = false;
  // It starts nothing, but stays until a workload has got somewhere.
  bool watches = false;
};

KubectlLine ReadKubectlLine(const Argv& arguments);

}  // namespace allstop::resources

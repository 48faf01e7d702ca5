// What the core's requests take and return, where the API has no message for it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "allstop/v1/access_service.pb.h"
#include "allstop/v1/node.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/utf8.h"
#include "common/model/requests.h"
#include "head/core/types/kubernetes.h"

namespace allstop::head {

// Names the look-up of one request's job ids.
using LookUpId = uint64_t;

// What to tell a caller whose request needed the history.
inline absl::Status CannotReadStore(const absl::Status& why) {
  return WithReason(absl::UnavailableError(
                        absl::StrCat("the head cannot read its store: ", AsUtf8(why.message()))),
                    reason::kStoreFailed);
}

// Whose jobs the caller may act on.
enum class Reach { kAnyJob, kOwnJobs };

// Fails unless `actor` may act on the job.
inline absl::Status CheckReach(const v1::Job& job, const std::string& actor, Reach reach) {
  return reach == Reach::kAnyJob || job.owner() == actor ? absl::OkStatus()
                                                         : NotYours(job.id(), job.owner());
}

struct Cancelled {
  std::vector<std::string> job_ids;
  std::vector<std::string> unknown_ids;
  std::vector<std::string> unsearched_nodes;
};

struct AttachPlan {
  // With their clusters filled in. Each has to be looked for, and pinned.
  std::vector<v1::KubernetesJob> kubernetes_jobs;
  // The other resources, and the nodes whose keepers get them.
  Repeated<v1::Resource> for_parts;
  std::vector<std::string> nodes;
};

// A Kubernetes Job with its uid filled in, and the look that found it.
struct PinnedJob {
  v1::KubernetesJob target;
  WorkloadSnapshot seen;
};

struct Held {
  v1::NodeSet node_set;
  // An agent that has these terms knows of the hold.
  int64_t terms_version = 0;
};

struct Fenced {
  std::vector<std::string> nodes;
  v1::FallbackPolicy::Action action;
};

struct Enrollment {
  std::string token_id;
  std::string key_id;
  // The token is for one use.
  bool spends = false;
  v1::Principal principal;
  std::string node_set;
  // For a node.
  std::string instance_id;
  // Set if this provider has yet to confirm that the caller is that instance.
  std::string provider;
  // An admin has named the instance, which will do if the provider has no way to confirm it.
  bool declared = false;
  // The name has belonged to another machine, which is to be locked out.
  bool replaces = false;
  // Only the provider's word shows that the caller has a right to that.
  bool needs_proof = false;
  // The provider has no way to confirm the instance, and no admin has named it.
  bool unconfirmed = false;
  v1::FallbackPolicy policy;
};

// What the API has to know of a node in order to ask its agent something.
struct NodeStatus {
  std::string name;
  // Empty for a node in no set.
  std::string node_set;
  // Its stream is open, and its heartbeats arrive.
  bool live = false;
  // This head has only just taken over, and the agent has yet to find it.
  bool expected = false;
  bool off = false;
  // The provider has yet to say whether that still holds.
  bool power_in_question = false;
  bool being_fenced = false;
  bool instance_unconfirmed = false;
  bool quarantined = false;
  // Empty if all is well.
  std::string problem;
};

}  // namespace allstop::head

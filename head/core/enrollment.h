// Trading a token for a certificate.
#pragma once

#include <string>

#include "allstop/v1/access_service.pb.h"
#include "head/core/state.h"

namespace allstop::head {

struct Enrollment {
  std::string token_id;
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
};

// Changes nothing.
absl::StatusOr<Enrollment> PlanEnrollment(const State& state, const v1::EnrollRequest& request,
                                          const std::string& key_id);

// Takes a plan that has just been made, and that its provider has confirmed.
absl::Status Enroll(State& state, const v1::EnrollRequest& request, const std::string& key_id,
                    const Enrollment& plan, const std::string& caller_host);

}  // namespace allstop::head

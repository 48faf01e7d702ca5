// The parts around an `allstop exec`, whose kill would cut its wait short. They keep each of
// its named resources in reserve. Shims tell all parts at once, so what they attach is not
// repeated.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

class OuterParts {
 public:
  // There are none unless the request is about such a resource, be it the part's own or one that it
  // has taken over. Those that only this process's PATH shows are added to the request's
  // environment.
  explicit OuterParts(wire::HelperRequest& request);

  // For a resource that has passed its first look.
  absl::Status Reserve(const wire::HelperResponse& response) const { return Tell(response, false); }

  // For one that is gone or forgone. A part that misses this ends the resource at its own end.
  void Release(const wire::HelperResponse& response) const { Tell(response, true).IgnoreError(); }

 private:
  absl::Status Tell(const wire::HelperResponse& response, bool finished) const;

  const wire::HelperRequest& request_;
  // What the outer parts know the resource by.
  wire::InnerPart inner_;
  // Innermost first.
  std::vector<std::string> runtime_directories_;
};

}  // namespace allstop::resources

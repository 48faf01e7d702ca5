// What the core asks its driver to do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/records.h"
#include "head/core/types/kubernetes.h"

namespace allstop::head {

// Names one stream from an agent. Zero is none.
using LinkId = uint64_t;

// A batch of nodes for one method of one provider.
struct PowerCall {
  enum class Kind { kDescribe, kPowerOff, kCheck };

  Kind kind;
  std::string node_set;
  std::string provider;
  v1::FallbackPolicy::Action action{};
  std::vector<std::string> nodes;
  std::vector<std::string> instance_ids;
};

struct Effects {
  // The store has to do reads and writes, and answer them, in the order in which they were taken.
  // Of the two here, the read comes first.
  std::optional<Query> read;
  std::optional<Changes> write;
  // A write is being kept back for a moment, so TakeEffects has to be called again by then.
  absl::Duration flush_within = kNever;
  // Sends come before closes.
  std::vector<std::pair<LinkId, wire::LinkResponse>> sends;
  std::vector<std::pair<LinkId, absl::Status>> closes;
  std::vector<PowerCall> power_calls;
  std::vector<KubernetesCall> kubernetes_calls;
  // The head's own node is about to go: end every wait now.
  bool answer_waiters = false;
};

}  // namespace allstop::head

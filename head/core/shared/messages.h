// What the head tells agents about their sets. Nothing is queued for a node without a stream: the
// welcome on its next stream says it all again.
#pragma once

#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "head/core/shared/state.h"
#include "head/core/types/effects.h"

namespace allstop::head {

// Adds an empty message for the caller to fill in.
wire::LinkResponse& Send(SharedState& state, LinkId link);

void CloseLink(SharedState& state, Node& node, const absl::Status& why);

// Tells an agent that its node is in no set, and closes the stream.
void Dismiss(SharedState& state, LinkId link, const std::string& node);

wire::Renewal MakeRenewal(const SharedState& state, const NodeSet& set, Node& node);

void SendRenewals(SharedState& state, const NodeSet& set);

}  // namespace allstop::head

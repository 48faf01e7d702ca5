// What the head tells agents. Nothing is queued for a node without a stream: the welcome on its
// next stream says it all again.
#pragma once

#include <optional>

#include "head/core/state.h"

namespace allstop::head {

// Adds an empty message for the caller to fill in.
wire::LinkResponse& Send(State& state, LinkId link);

void CloseLink(State& state, Node& node, const absl::Status& why);

// Tells an agent that its node is in no set, and closes the stream.
void Dismiss(State& state, LinkId link, const std::string& node);

// The cancel that applies to a part, if any.
std::optional<wire::Cancel> CancelFor(const Job& job, const Part& part);

// Unset while there is nothing to say: the job has no command yet, or is not stored yet.
std::optional<wire::PartOrder> OrderFor(const State& state, const Job& job, const Part& part);
void SendOrder(State& state, const Job& job, const Part& part);

wire::JobHeader HeaderOf(const Job& job);

// Tells every open part of a header that has grown.
void SendHeaders(State& state, const Job& job);

// Notes what only the head knows to be unfinished, so that agents do not call it gone without it.
void NoteJobsBeyondAgents(State& state);

wire::Renewal MakeRenewal(const State& state, const NodeSet& set, Node& node);
void SendRenewals(State& state, const NodeSet& set);

}  // namespace allstop::head

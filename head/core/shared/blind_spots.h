// What a head does not know of a node.
//
// A store that has followed a node from the start knows every job there, so a job that it lacks
// does not exist. That ends when the store is a backup, when the node comes from another head, or
// when the agent loses its state. These marks record such gaps, and only this module reads or
// changes them.
//
// The head may lack jobs that the node has:
//   awaits_first_agent  Of the whole store. It is new, so it may stand in for a lost one, and does
//                       not even know which nodes to ask.
//   unheard             This head has neither read a hello of the agent nor seen the node off. A
//                       store can go back in time without a sign, as when a plain copy is put back,
//                       so every head starts with this mark on every node. Not stored.
//   foreign             The agent's last hello was turned away, and it may hold jobs. It follows
//                       another store, or its node is in no set. Not stored.
//   unaccounted         The store is a backup, or has taken the node over, and no hello of the
//                       agent has been read to its end since.
//   has_unread_parts    The agent has told of parts that are not gone, and the head is still
//                       looking their jobs up in the history. Not stored.
//   has_untracked_parts The agent holds a part of a job that the head could not take on. Only the
//                       agent's report tells which job that is.
//   take_over           An admin lets the agent leave another store for this one. It lasts until
//                       the agent shows that it has.
//   seen_off            The provider calls the node off, but that was not enough to end its parts,
//                       since they may reach beyond the node in ways that the head never heard of.
//
// The agent may lack jobs that the node once had, so it cannot say that they never started:
//   newcomer            This head has met the agent's state as a new one. Not stored.
//   first_welcome_time  The same for later heads, which can only compare it with a job's time.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// The node may have jobs, or resources of a job, that this store has never heard of.
bool IsUnaccounted(const Node& node);

inline constexpr char kAnyNodeYetToCall[] = "any node that has yet to call";

inline bool AwaitsFirstAgent(const SharedState& state) {
  return state.record->awaits_first_agent();
}

// Where a search of this store is not enough: one for `job_ids`, or else for jobs with the
// `labels`.
std::vector<std::string> UnsearchedNodes(const SharedState& state,
                                         const Repeated<std::string>& job_ids,
                                         const StringMap& labels);

// A part that counts as gone is running again, by its agent's word.
bool HasComeBack(const Node& node, const std::string& job_id);

// How a job has come to a head.
enum class Provenance {
  kMadeHere,
  // It was loaded, or was made so early that an earlier head may have had a job of that id.
  kMayBeOlder,
  kRecovered,
};

// The node may have been admitted to a job of the set without this store's knowledge.
bool MayBeAdmittedUnseen(const Node& node, const NodeSet& set, Provenance job);

// The agent's reports have not been read since the head's start, a restore or a take-over.
inline bool AwaitsFirstHello(const Node& node) {
  return node.unheard || node.record->unaccounted();
}

// A restore or a take-over has left the node unaccounted, and its lease has yet to run out.
bool IsExpectedToReport(const SharedState& state, const NodeSet& set, const Node& node);

// What the node may have is unknown and may reach beyond it, so its being off is no evidence.
bool NeedsAdminsWord(const SharedState& state, const Node& node);

// The node is off and its parts wait for an admin, so another power-off would tell nothing new.
inline bool WasSeenOff(const Node& node) { return node.record->seen_off(); }

inline bool HasUnreadParts(const Node& node) { return node.has_unread_parts; }

inline bool MayLeaveOtherStore(const Node& node) { return node.record->take_over(); }

// Whether the agent would have a record of a job that was made then, had it ever reached the node.
bool WouldRemember(const Node& node, absl::Time job_create_time);

// Lets the agent say the same to its peers.
void NoteFirstWelcomeIn(wire::Welcome& welcome, const Node& node);

void NoteNewStore(SharedState& state);
// For each tick. A first start cannot be told from a loss, so the wait for a first agent ends once
// any that could reach the head would have called.
void GiveUpOnFirstAgent(SharedState& state);

// An agent names this store from its welcome on, and no later head could then tell that its state
// was new. So that has to be stored first. Notes it, and returns whether the welcome has to wait
// for the node's record.
bool NoteNewcomerFirst(SharedState& state, Node& node, const wire::Hello& hello);

// A hello is refused, dismissed because its node is in no set, or welcomed.
void NoteRefused(const SharedState& state, Node& node, const wire::Hello& hello);
void NoteDismissed(Node& node, const wire::Hello& hello);
// Call it before the node's record takes the hello's incarnation.
void NoteWelcomed(SharedState& state, Node& node, const wire::Hello& hello);

// Every report of a hello has been read. `follows_store` says that it named this store.
void NoteHelloRead(SharedState& state, Node& node, bool follows_store);
// If the agent's stream ends before they are read, the mark stays until its next one.
void NoteUnreadParts(Node& node, bool any);

void NoteAddedToSet(SharedState& state, Node& node);
// The node has got another instance id or provider.
void NoteOtherInstance(SharedState& state, Node& node);
void NoteSeenOff(SharedState& state, Node& node);
// An admin says that the node no longer exists.
void NoteConfirmedOff(SharedState& state, Node& node);
// Everything that the node had counts as gone.
void NoteGone(SharedState& state, Node& node);

// For a node's record as it goes into a backup.
void NoteBackedUp(wire::NodeRecord& record);

// Lets the node's agent leave another head's store for this one.
void TakeOver(SharedState& state, Node& node);

absl::Status TakeOverNodes(SharedState& state, const std::string& actor,
                           const v1::TakeOverNodesRequest& request);

// The node's leftovers may have changed.
void NoteLeftovers(SharedState& state, Node& node);

}  // namespace allstop::head

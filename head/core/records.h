// Between the state and the store.
#pragma once

#include <string>

#include "head/core/state.h"

namespace allstop::head {

// Fills an empty state from the store's records. An empty store gets `new_store_id`.
absl::Status Load(State& state, const Records& records, const std::string& new_store_id);

// Only the wall clock tells how much of a stored hold was used up before the head's start, and it
// is most often wrong just after a boot. So this is repeated at each tick, and lengthens the hold
// if the clock has been set back. Returns whether it has.
bool ResumeHold(State& state, NodeSet& set);

// What has happened since a backup is unknown to a head that starts from it, which may take a node
// that has long left for one that has failed. So it powers nothing off until an admin has looked.
absl::Status MarkAsBackup(Records& records);

void SaveHead(State& state);
void Save(State& state, const NodeSet& set);
void Save(State& state, const Job& job);
void Save(State& state, const Part& part);
// Deletes the record of a node that is in no set.
void Save(State& state, const Node& node);
void Save(State& state, const wire::TokenRecord& token);
void Save(State& state, const wire::KeyRecord& keys);
void DeleteSetRecord(State& state, const std::string& name);
void DeleteRecord(State& state, const Part& part);
void DeleteRecord(State& state, const wire::TokenRecord& token);

inline constexpr size_t kTombstonesPerUser = 1000;

// With an `owner`, the tombstone is only for that owner's job, and may push out an older one.
// Returns whether it is new.
bool SaveTombstone(State& state, const std::string& job_id, const wire::Cancel& cancel,
                   const std::string& owner = "");
const wire::Cancel* FindTombstone(const State& state, const std::string& job_id,
                                  const std::string& owner);

struct EventFields {
  v1::Event::Kind kind;
  std::string job_id;
  std::string node_set;
  std::string nodes;
  std::string actor;
  std::string detail;
};

// For one actor and one job. Later cancels take effect, but leave no event.
inline constexpr int kMostCancelEvents = 10;

void AddEvent(State& state, const EventFields& fields);

}  // namespace allstop::head

#include "agent/daemon/core/records.h"

#include <utility>

namespace allstop::agent {
namespace {

constexpr char kAgentKey[] = "agent";
constexpr char kRosterKey[] = "roster";
constexpr char kPartPrefix[] = "part/";

}  // namespace

Changes NewRecords(const Settings& settings, const std::string& state_id) {
  wire::AgentRecord record;
  record.set_node(settings.node);
  record.set_state_id(state_id);
  record.set_boot_id(settings.boot_id);
  return {{kAgentKey, record.SerializeAsString()}};
}

absl::StatusOr<State> LoadRecords(Settings settings, const Records& records) {
  const std::string* own = Find(records, kAgentKey);
  if (own == nullptr) return absl::DataLossError("the store has records, but no id");
  wire::AgentRecord agent;
  RETURN_IF_ERROR(ParseRecord(kAgentKey, *own, agent));
  if (agent.node() != settings.node) {
    return Refused("it holds the state of the node ", agent.node(), ", not of ", settings.node);
  }
  wire::Roster roster;
  if (const std::string* stored = Find(records, kRosterKey)) {
    RETURN_IF_ERROR(ParseRecord(kRosterKey, *stored, roster));
  }
  State state{.settings = std::move(settings),
              .record = Stored(kAgentKey, agent),
              .roster = Stored(kRosterKey, std::move(roster))};
  if (agent.has_lease() && agent.boot_id() == state.settings.boot_id) {
    state.lease.Resume(agent.lease());
  }
  RETURN_IF_ERROR(ForEachRecord<wire::AgentPartRecord>(records, kPartPrefix, [&](auto& record) {
    InsertPart(state, std::move(record));
    return true;
  }));
  return state;
}

Part& InsertPart(State& state, wire::AgentPartRecord record) {
  const std::string id = record.report().job_id();
  return state.parts.emplace(id, Part{Stored(kPartPrefix + id, std::move(record))}).first->second;
}

void Announce(State& state, Part& part) {
  Edit(state, part).set_released(false);
  if (part.keeper) part.keeper->released = false;
  state.unreported.insert(part.id());
}

wire::AgentRecord& EditAgentRecord(State& state) {
  wire::AgentRecord& record = state.record.Edit(state.journal);
  record.set_boot_id(state.settings.boot_id);
  record.clear_lease();
  if (state.lease.lease()) *record.mutable_lease() = *state.lease.lease();
  return record;
}

}  // namespace allstop::agent

#include "agent/daemon/core/records.h"

#include "absl/strings/strip.h"
#include "common/base/utf8.h"
#include "common/model/names.h"

namespace allstop::agent {
namespace {

constexpr char kAgentKey[] = "agent";
constexpr char kRosterKey[] = "roster";
constexpr char kJobCgroupPrefix[] = "job-";

}  // namespace

Shelf::Entry Part::Pack() const {
  return {
      record.SerializeAsString(),
      record.expired() ? std::nullopt : std::optional(FromProto(report().receipt().gone_time()))};
}

Part Part::Unpack(const std::string& packed) {
  Part part;
  ALLSTOP_CHECK(ParseMending(packed, part.record));
  return part;
}

absl::Status LoadRecords(State& state, const Records& records, const std::string& new_state_id) {
  if (records.empty()) {
    state.record.set_node(state.settings.node);
    state.record.set_state_id(new_state_id);
    SaveAgent(state);
    return absl::OkStatus();
  }
  const std::string* own = Find(records, kAgentKey);
  if (own == nullptr) return absl::DataLossError("the store has records, but no id");
  RETURN_IF_ERROR(ParseRecord(kAgentKey, *own, state.record));
  if (state.record.node() != state.settings.node) {
    return Refused("it holds the state of the node ", state.record.node(), ", not of ",
                   state.settings.node);
  }
  if (state.record.has_lease() && state.record.boot_id() == state.settings.boot_id) {
    state.lease.Renew(state.record.lease());
  }
  if (const std::string* roster = Find(records, kRosterKey)) {
    RETURN_IF_ERROR(ParseRecord(kRosterKey, *roster, state.roster));
  }
  Shelf::Entries finished;
  RETURN_IF_ERROR(ForEachRecord<wire::AgentPartRecord>(records, "part/", [&](const auto& record) {
    Part part{.record = record};
    if (IsFinished(state, part)) {
      finished[part.id()] = part.Pack();
    } else {
      state.parts[record.report().job_id()] = std::move(part);
    }
    return true;
  }));
  state.parts.StartWith(std::move(finished));
  return absl::OkStatus();
}

bool IsFinished(const State& state, const Part& part) {
  return part.gone() && part.record.released() && state.journal.Stored(part.revision) &&
         !state.active.contains(part.id()) && !state.unreported.contains(part.id());
}

bool ShelveParts(State& state) {
  return state.parts.Shelve([&](const Part& part) { return IsFinished(state, part); });
}

void SaveAgent(State& state) {
  state.record.set_boot_id(state.settings.boot_id);
  state.record.clear_lease();
  if (state.lease.lease()) *state.record.mutable_lease() = *state.lease.lease();
  state.journal.Put(kAgentKey, state.record);
}

void SaveRoster(State& state) { state.journal.Put(kRosterKey, state.roster); }

std::string PartKey(const std::string& job_id) { return "part/" + job_id; }

void Save(State& state, Part& part) {
  state.journal.Put(PartKey(part.id()), part.record);
  part.revision = state.journal.latest();
}

std::string CgroupRoot(const State& state) {
  if (state.settings.cgroup_parent.empty()) return "";
  return absl::StrCat(state.settings.cgroup_parent, "/allstop-", state.settings.node, "-",
                      state.record.state_id());
}

std::string PartTag(const State& state, const std::string& job_id) {
  return absl::StrCat(job_id, "-", state.record.state_id());
}

std::string JobCgroup(const std::string& root, const std::string& job_id) {
  return absl::StrCat(root, "/", kJobCgroupPrefix, job_id);
}

std::optional<std::string> JobOfCgroup(const std::string& name) {
  absl::string_view id = name;
  if (!absl::ConsumePrefix(&id, kJobCgroupPrefix) || !CheckJobId(id).ok()) return std::nullopt;
  return std::string(id);
}

}  // namespace allstop::agent

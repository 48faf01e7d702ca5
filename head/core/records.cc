#include "head/core/records.h"

#include "allstop/internal/v1/shelf.pb.h"
#include "common/model/outcome.h"
#include "head/core/kubernetes.h"
#include "head/core/parts.h"

namespace allstop::head {
namespace {

constexpr char kHeadKey[] = "head";
constexpr size_t kEventsKept = 10'000;
constexpr size_t kLongestDetail = 2048;
// For one actor and one job. Attaching again is as harmless as cancelling again, and as easy.
constexpr int kMostAttachEvents = 100;

std::string EventKey(int64_t sequence) {
  return absl::StrCat("event/", absl::Dec(sequence, absl::kZeroPad20));
}

std::string OlderEventKey(int64_t sequence) { return "older-" + EventKey(sequence); }

// What befalls a job counts as its owner's doing. What a caller does to jobs is kept apart from
// the rest, so that an orchestrator's jobs do not push out its own tokens and fences.
std::string SourceOf(const v1::Event& event, const std::string& job_owner) {
  if (event.job_id().empty()) return event.actor();
  return "jobs of " + (event.actor().empty() ? job_owner : event.actor());
}

std::string Shortened(const std::string& text) {
  if (text.size() <= kLongestDetail) return text;
  size_t end = kLongestDetail;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80)
    --end;  // Mid-character.
  return text.substr(0, end) + "...";
}

bool IsOneTooMany(Job& job, const EventFields& fields) {
  const bool attach = fields.kind == v1::Event::RESOURCES_ATTACHED;
  if (!attach && fields.kind != v1::Event::JOB_CANCELLING) return false;
  int& count = job.event_counts[{fields.kind, fields.actor}];
  if (count == (attach ? kMostAttachEvents : kMostCancelEvents)) return true;
  ++count;
  return false;
}

absl::Status LoadEvents(State& state, const Records& records) {
  // Looking the jobs up would take them all off the shelf, so the first actor stands for the owner.
  std::map<std::string, std::string> owners;
  const auto source_of = [&](const v1::Event& event) {
    return SourceOf(event, owners.try_emplace(event.job_id(), event.actor()).first->second);
  };
  RETURN_IF_ERROR(ForEachRecord<v1::Event>(records, "older-event/", [&](const v1::Event& event) {
    const std::optional<int64_t> dropped = state.older_events.Add(source_of(event), event);
    if (dropped) state.journal.Delete(OlderEventKey(*dropped));
    return true;
  }));
  return ForEachRecord<v1::Event>(records, "event/", [&](const v1::Event& event) {
    state.events.push_back({.event = event, .source = source_of(event)});
    return true;
  });
}

std::string PartKey(const Part& part) {
  return absl::StrCat("part/", part.record.job_id(), "/", part.node());
}

std::string TombstoneName(const std::string& job_id, const std::string& owner) {
  return owner.empty() ? job_id : absl::StrCat(job_id, "/", owner);
}

absl::Status LoadAccess(State& state, const Records& records) {
  RETURN_IF_ERROR(ForEachRecord<wire::TokenRecord>(records, "token/", [&](const auto& record) {
    return state.tokens.emplace(record.token().id(), record).second;
  }));
  return ForEachRecord<wire::KeyRecord>(records, "keys/", [&](const auto& record) {
    return state.keys.emplace(record.holder(), record).second;
  });
}

absl::Status LoadSetsAndNodes(State& state, const Records& records) {
  RETURN_IF_ERROR(ForEachRecord<wire::NodeSetRecord>(records, "set/", [&](const auto& record) {
    NodeSet& set = state.sets[record.name()];
    set.record = record;
    set.latest_hold_end = state.boot + FromProto(record.hold());
    ResumeHold(state, set);
    return true;
  }));
  return ForEachRecord<wire::NodeRecord>(records, "node/", [&](const auto& record) {
    Node& node = state.nodes[record.name()];
    node.record = record;
    node.last_heard = state.now();
    NodeSet* set = SetOf(state, node);
    if (set == nullptr) return false;
    set->nodes.insert(node.name());
    // The machine may have been launched anew meanwhile. If the provider cannot tell, its agent
    // can.
    if (record.has_fence() && record.fence().launch_id().empty()) {
      node.power.next_request = state.now() + FromProto(set->policy().ack_timeout());
    }
    return true;
  });
}

// False if the job's set is missing.
bool ResumeJob(State& state, const wire::ShelvedJob& stored) {
  Job& job = state.jobs[stored.job().job().id()];
  job.record = stored.job();
  ResumeKubernetesJobs(state, job);
  for (const wire::PartRecord& part : stored.parts()) AttachPart(state, job, part);
  if (job.open_parts == 0 && !IsFinal(job.record.job().state()) &&
      AwaitsNodes(job.spec(), job.parts.size())) {
    state.unjoined_since[job.id()] = state.now();
  }
  if (job.record.job().node_set().empty()) return true;
  NodeSet* set = Find(state.sets, job.record.job().node_set());
  if (set != nullptr) ++set->open_jobs;
  return set != nullptr;
}

Shelf::Entry EntryFor(const wire::ShelvedJob& shelved) {
  const v1::Job& job = shelved.job().job();
  return {shelved.SerializeAsString(),
          job.expired() ? std::nullopt : std::optional(FromProto(job.end_time()))};
}

absl::Status LoadJobs(State& state, const Records& records) {
  RETURN_IF_ERROR(ForEachRecord<wire::PartRecord>(records, "part/", [&](const auto& record) {
    return records.contains("job/" + record.job_id());
  }));
  Shelf::Entries finished;
  RETURN_IF_ERROR(ForEachRecord<wire::JobRecord>(records, "job/", [&](const auto& record) {
    const std::string& id = record.job().id();
    wire::ShelvedJob stored;
    *stored.mutable_job() = record;
    ForEachRecord<wire::PartRecord>(records, "part/" + id + "/", [&](const auto& part) {
      *stored.add_parts() = part;
      return true;
    }).IgnoreError();  // Each has been parsed above.
    state.allowances.Note(record, stored.parts_size());
    if (!IsFinal(record.job().state())) return ResumeJob(state, stored);
    finished[id] = EntryFor(stored);
    return true;
  }));
  state.jobs.StartWith(std::move(finished));
  return ForEachRecord<wire::TombstoneRecord>(records, "tombstone/", [&](const auto& record) {
    state.tombstones[TombstoneName(record.job_id(), record.owner())] = record.cancel();
    if (!record.owner().empty()) state.users_tombstones[record.owner()].push_back(record.job_id());
    return true;
  });
}

}  // namespace

Shelf::Entry Job::Pack() const {
  wire::ShelvedJob shelved;
  *shelved.mutable_job() = record;
  for (const auto& [node, part] : parts) *shelved.add_parts() = part.record;
  return EntryFor(shelved);
}

Job Job::Unpack(const std::string& packed) {
  wire::ShelvedJob shelved;
  ALLSTOP_CHECK(shelved.ParseFromString(packed));
  Job job{.record = std::move(*shelved.mutable_job())};
  for (wire::PartRecord& stored : *shelved.mutable_parts()) {
    Part& part = job.parts[stored.part().node()];
    part.record = std::move(stored);
  }
  return job;
}

absl::Status Load(State& state, const Records& records, const std::string& new_store_id) {
  if (records.empty()) {
    state.record.set_store_id(new_store_id);
    SaveHead(state);
    return absl::OkStatus();
  }
  const std::string* head = Find(records, kHeadKey);
  if (head == nullptr) return absl::DataLossError("the store has records, but no id");
  RETURN_IF_ERROR(ParseRecord(kHeadKey, *head, state.record));
  RETURN_IF_ERROR(LoadSetsAndNodes(state, records));
  RETURN_IF_ERROR(LoadJobs(state, records));
  RETURN_IF_ERROR(LoadAccess(state, records));
  return LoadEvents(state, records);
}

bool ResumeHold(State& state, NodeSet& set) {
  const absl::Duration used = state.wall - FromProto(set.record.hold_start_time());
  const BootTime end =
      std::min(state.boot + FromProto(set.record.hold()) - used, set.latest_hold_end);
  // The two clocks are not read at the same moment, so a small difference is no step.
  const bool held = set.hold_end > state.boot;
  if (end <= (held ? set.hold_end + absl::Seconds(1) : state.boot)) return false;
  set.hold_end = end;
  set.patient_until = state.now() + (end - state.boot);
  return true;
}

absl::Status MarkAsBackup(Records& records) {
  wire::HeadRecord head;
  RETURN_IF_ERROR(ParseRecord(kHeadKey, records[kHeadKey], head));
  head.set_fencing_suspended(true);
  head.set_from_backup(true);
  head.clear_recent_fences();
  records[kHeadKey] = head.SerializeAsString();
  for (auto& [key, value] : records) {
    if (!key.starts_with("node/")) continue;
    wire::NodeRecord node;
    RETURN_IF_ERROR(ParseRecord(key, value, node));
    node.set_unaccounted(true);
    node.set_seen_off(false);
    node.clear_fence();  // It may have been called off since. If not, its cause is still there.
    value = node.SerializeAsString();
  }
  return absl::OkStatus();
}

void SaveHead(State& state) { state.journal.Put(kHeadKey, state.record); }

void Save(State& state, const NodeSet& set) { state.journal.Put("set/" + set.name(), set.record); }

void Save(State& state, const Job& job) {
  state.allowances.Note(job.record, job.parts.size());
  state.journal.Put("job/" + job.id(), job.record);
}

void Save(State& state, const Part& part) { state.journal.Put(PartKey(part), part.record); }

void Save(State& state, const Node& node) {
  if (node.record.node_set().empty()) return state.journal.Delete("node/" + node.name());
  state.journal.Put("node/" + node.name(), node.record);
}

void Save(State& state, const wire::TokenRecord& token) {
  state.journal.Put("token/" + token.token().id(), token);
}

void Save(State& state, const wire::KeyRecord& keys) {
  state.journal.Put("keys/" + keys.holder(), keys);
}

void DeleteSetRecord(State& state, const std::string& name) { state.journal.Delete("set/" + name); }

void DeleteRecord(State& state, const Part& part) { state.journal.Delete(PartKey(part)); }

void DeleteRecord(State& state, const wire::TokenRecord& token) {
  state.journal.Delete("token/" + token.token().id());
}

bool SaveTombstone(State& state, const std::string& job_id, const wire::Cancel& cancel,
                   const std::string& owner) {
  const std::string name = TombstoneName(job_id, owner);
  if (!state.tombstones.emplace(name, cancel).second) return false;
  wire::TombstoneRecord record;
  record.set_job_id(job_id);
  *record.mutable_cancel() = cancel;
  record.set_owner(owner);
  state.journal.Put("tombstone/" + name, record);
  if (owner.empty()) return true;
  std::deque<std::string>& ids = state.users_tombstones[owner];
  for (ids.push_back(job_id); ids.size() > kTombstonesPerUser; ids.pop_front()) {
    state.tombstones.erase(TombstoneName(ids.front(), owner));
    state.journal.Delete("tombstone/" + TombstoneName(ids.front(), owner));
  }
  return true;
}

const wire::Cancel* FindTombstone(const State& state, const std::string& job_id,
                                  const std::string& owner) {
  const wire::Cancel* general = Find(state.tombstones, job_id);
  return general != nullptr ? general : Find(state.tombstones, TombstoneName(job_id, owner));
}

void AddEvent(State& state, const EventFields& fields) {
  Job* job = Find(state.jobs.at_hand(), fields.job_id);
  if (job != nullptr && IsOneTooMany(*job, fields)) return;
  v1::Event event;
  event.set_sequence(state.events.empty() ? 1 : state.events.back().event.sequence() + 1);
  *event.mutable_time() = ToProto(state.wall);
  event.set_kind(fields.kind);
  event.set_job_id(fields.job_id);
  event.set_node_set(fields.node_set);
  event.set_nodes(fields.nodes);
  event.set_actor(fields.actor);
  event.set_detail(Shortened(fields.detail));
  state.journal.Put(EventKey(event.sequence()), event);
  std::string source = SourceOf(event, job == nullptr ? "" : job->record.job().owner());
  state.events.push_back({std::move(event), state.journal.latest(), std::move(source)});
  if (state.events.size() <= kEventsKept) return;

  LoggedEvent& oldest = state.events.front();
  state.journal.Delete(EventKey(oldest.event.sequence()));
  state.journal.Put(OlderEventKey(oldest.event.sequence()), oldest.event);
  const auto dropped = state.older_events.Add(oldest.source, std::move(oldest.event));
  if (dropped) state.journal.Delete(OlderEventKey(*dropped));
  state.older_events_revision = oldest.revision;
  state.events.pop_front();
}

}  // namespace allstop::head

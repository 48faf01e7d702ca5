#include "head/core/types/event_log.h"

namespace allstop::head {
namespace {

constexpr size_t kEventsKept = 10'000;
constexpr size_t kLongestDetail = 2048;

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

}  // namespace

absl::Status EventLog::Load(const Records& records, Journal& journal) {
  // Most of these jobs are no longer in memory, so a job's first actor stands for its owner.
  std::map<std::string, std::string> owners;
  const auto source_of = [&](const v1::Event& event) {
    return SourceOf(event, owners.try_emplace(event.job_id(), event.actor()).first->second);
  };
  RETURN_IF_ERROR(ForEachRecord<v1::Event>(records, "older-event/", [&](const v1::Event& event) {
    const std::optional<int64_t> dropped = older_.Add(source_of(event), event);
    if (dropped) journal.Delete(OlderEventKey(*dropped));
    return true;
  }));
  return ForEachRecord<v1::Event>(records, "event/", [&](const v1::Event& event) {
    recent_.push_back({.event = event, .source = source_of(event)});
    return true;
  });
}

void EventLog::Add(const EventFields& fields, absl::Time time, Journal& journal) {
  v1::Event event;
  event.set_sequence(recent_.empty() ? 1 : recent_.back().event.sequence() + 1);
  *event.mutable_time() = ToProto(time);
  event.set_kind(fields.kind);
  event.set_job_id(fields.job_id);
  event.set_node_set(fields.node_set);
  event.set_nodes(fields.nodes);
  event.set_actor(fields.actor);
  event.set_detail(Shortened(fields.detail));
  journal.Put(EventKey(event.sequence()), event);
  std::string source = SourceOf(event, fields.job_owner);
  recent_.push_back({std::move(event), journal.latest(), std::move(source)});
  if (recent_.size() <= kEventsKept) return;

  LoggedEvent& oldest = recent_.front();
  journal.Delete(EventKey(oldest.event.sequence()));
  journal.Put(OlderEventKey(oldest.event.sequence()), oldest.event);
  const auto dropped = older_.Add(oldest.source, std::move(oldest.event));
  if (dropped) journal.Delete(OlderEventKey(*dropped));
  older_revision_ = oldest.revision;
  recent_.pop_front();
}

}  // namespace allstop::head

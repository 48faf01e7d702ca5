#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "allstop/v1/event_service.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/records.h"
#include "head/core/types/older_events.h"

namespace allstop::head {

struct EventFields {
  v1::Event::Kind kind;
  std::string job_id;
  std::string node_set;
  std::string nodes;
  std::string actor;
  std::string detail;
  // Of the job, if it is known.
  std::string job_owner;
};

struct LoggedEvent {
  v1::Event event;
  Revision revision = 0;
  // Whose share of the older events it will count against.
  std::string source;
};

// The events that `allstop events` shows. Each is stored with the change that it tells of.
class EventLog {
 public:
  absl::Status Load(const Records& records, Journal& journal);
  void Add(const EventFields& fields, absl::Time time, Journal& journal);

  // The newest events, without gaps.
  const std::deque<LoggedEvent>& recent() const { return recent_; }

  // What is kept of those before them, by sequence.
  const std::map<int64_t, v1::Event>& older() const { return older_.by_sequence(); }
  // The revision with which the last of the older events was first stored.
  Revision older_revision() const { return older_revision_; }

 private:
  std::deque<LoggedEvent> recent_;
  OlderEvents older_;
  Revision older_revision_ = 0;
};

}  // namespace allstop::head

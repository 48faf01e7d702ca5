// A job and its parts. Only members named `record` are stored.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/event_service.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/outcome.h"
#include "common/model/stored.h"

namespace allstop::head {

inline constexpr char kJobPrefix[] = "job/";
inline constexpr char kPartPrefix[] = "part/";

inline std::string PartKey(const wire::PartRecord& record) {
  return absl::StrCat(kPartPrefix, record.job_id(), "/", record.part().node());
}

struct Part {
  explicit Part(const wire::PartRecord& stored) : record(PartKey(stored), stored) {}

  const std::string& node() const { return record->part().node(); }
  // The latest that is known of the part. Only ChangePart changes it.
  const v1::Part& status() const { return progress ? *progress : record->part(); }

  Stored<wire::PartRecord> record;
  // A ladder in progress is not worth a write, since the agent reports it again to the next head.
  std::optional<v1::Part> progress;
  // When the part was told to stop.
  std::optional<AwakeTime> stop_time;
  // When the ladder has to have ended. Set by the agent's acknowledgement.
  std::optional<AwakeTime> ladder_deadline;
  // The kill timeout that the deadline allows for.
  absl::Duration kill_timeout;
  // The agent has missed a deadline.
  bool overdue = false;
  // It answers and has taken the order, so only the end of the ladder is late.
  bool only_slow = false;
  // As for its node, but of this part alone.
  std::optional<AwakeTime> trouble_since;
  std::optional<AwakeTime> failed_since;
};

struct Job {
  explicit Job(const wire::JobRecord& stored) : record(kJobPrefix + stored.job().id(), stored) {}

  const std::string& id() const { return record->job().id(); }
  const v1::JobSpec& spec() const { return record->job().spec(); }
  bool ended() const { return IsFinal(record->job().state()); }

  Stored<wire::JobRecord> record;
  // By node.
  std::map<std::string, Part> parts;
  // Parts that are not gone.
  int open_parts = 0;
  // Parts that have neither completed nor been lost.
  int working_parts = 0;
  // Parts on nodes that are not among its own.
  int ssh_parts = 0;
  // That of the part with the rank 0.
  std::string first_node;
  // When this head made the job, and under which terms of its set. Zero for one that it has loaded.
  AwakeTime added_at;
  int64_t terms_version = 0;
  // An agent has told this head of a part that still runs, so no other head has seen the job end.
  bool seen_running = false;
  // Nothing starts until this is stored.
  Revision start_revision = 0;
  // Set once the job has been moved to the history, to the revision that covers the move.
  std::optional<Revision> moved_revision;
  // Who has cancelled it and why, so that a repeat makes no second event.
  std::set<std::pair<std::string, std::string>> cancels;
  // How many events of a kind each actor has caused.
  std::map<std::pair<v1::Event::Kind, std::string>, int> event_counts;
};

// How many nodes of its own the job has, or is to have.
inline int NumNodesOf(const Job& job) {
  return std::max(job.spec().num_nodes(), static_cast<int>(job.parts.size()) - job.ssh_parts);
}

}  // namespace allstop::head

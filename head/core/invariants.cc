#include "head/core/invariants.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/history.h"
#include "common/model/natural_end.h"
#include "common/model/outcome.h"
#include "head/core/history/mover.h"
#include "head/core/jobs/job.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Keeps the first rule that is broken.
class Checker {
 public:
  explicit Checker(const State& state) : state_(state) {}

  absl::Status CheckAll() {
    for (const auto& [name, set] : state_.sets) CheckSet(set);
    for (const auto& [name, node] : state_.nodes) CheckNode(node);
    for (const auto& [id, job] : state_.jobs.open()) CheckJob(job);
    for (const auto& [id, job] : state_.jobs.finished()) {
      Require(job.ended(), id, "is set aside only when it is final");
      CheckJob(job);
    }
    Require(members_ == 0, "the sets", "list exactly the nodes that name them");
    Require(links_ == state_.links.size(), "the links", "are those of the nodes");
    Require(open_parts_ == 0, "the nodes", "list exactly the parts that are not gone");
    for (const auto& [id, since] : state_.awaiting_nodes_since) {
      const Job* job = Find(state_.jobs.open(), id);
      Require(job != nullptr && !job->ended() && job->open_parts == 0, id,
              "awaits nodes only while it is unfinished and has no open part");
    }
    return broken_;
  }

 private:
  void Require(bool holds, absl::string_view subject, const char* rule) {
    if (holds || !broken_.ok()) return;
    broken_ = absl::InternalError(absl::StrCat("it is not true that ", subject, " ", rule));
  }

  void CheckSet(const NodeSet& set) {
    members_ += std::ssize(set.nodes);
    const auto is_open_here = [&](const auto& entry) {
      return !entry.second.ended() && entry.second.record->job().node_set() == set.name();
    };
    Require(set.open_jobs == std::ranges::count_if(state_.jobs.open(), is_open_here), set.name(),
            "counts its unfinished jobs");
  }

  void CheckNode(const Node& node) {
    const NodeSet* set = SetOf(state_, node);
    open_parts_ += std::ssize(node.open_jobs);
    if (!node.record->node_set().empty()) {
      --members_;
      Require(set != nullptr && set->nodes.contains(node.name()), node.name(),
              "is in the set that it names");
    }
    if (node.link != 0) {
      ++links_;
      const std::string* name = Find(state_.links, node.link);
      Require(name != nullptr && *name == node.name(), node.name(), "owns its link");
      Require(set != nullptr, node.name(), "has a link only while it is in a set");
    }
    Require(!node.record->has_fence() || set != nullptr, node.name(),
            "has a fence only while it is in a set");
    Require(!node.trouble_since || !node.open_jobs.empty(), node.name(),
            "is in trouble only while it has a part");
  }

  void CheckJob(const Job& job) {
    const v1::Job& stored = job.record->job();
    int open = 0;
    int working = 0;
    for (const auto& [name, part] : job.parts) {
      CheckPart(job, part);
      open += static_cast<int>(!IsGone(part.status().outcome()));
      working += static_cast<int>(IsWorking(part.status()));
    }
    open_parts_ -= open;
    Require(job.open_parts == open, job.id(), "counts its open parts");
    Require(stored.has_cause() == (stored.state() != v1::Job::RUNNING), job.id(),
            "runs until it has a cause to end");
    Require(stored.has_cause() || !stored.has_cancel_policy(), job.id(),
            "is stopped only with a cause");
    Require(!job.moved_revision || (job.ended() && job.record.revision() <= *job.moved_revision),
            job.id(), "is in the history only as it finally is");
    if (job.ended()) {
      Require(open == 0 && OffNodePartsAreGone(stored), job.id(),
              "is final only with evidence for each part");
    } else {
      Require(job.working_parts == working, job.id(), "counts its working parts");
      Require(open > 0 || !OffNodePartsAreGone(stored) ||
                  state_.awaiting_nodes_since.contains(job.id()),
              job.id(), "ends once nothing is left of it");
    }
  }

  void CheckPart(const Job& job, const Part& part) {
    const v1::Part& status = part.status();
    Require(status.rank() >= 0 && status.rank() < std::ssize(job.parts), job.id(),
            "ranks its parts from zero");
    if (IsGone(status.outcome())) {
      Require(!part.progress && !part.overdue, job.id(),
              "stores the evidence for a part that is gone");
      return;
    }
    const Node* node = Find(state_.nodes, part.node());
    Require(node != nullptr && node->open_jobs.contains(job.id()), job.id(),
            "is listed by the node of each open part");
    Require(part.stop_time || !(job.record->job().has_cancel_policy() || status.has_lost()),
            job.id(), "has a deadline for each part that it stops");
  }

  const State& state_;
  absl::Status broken_;
  // Each of these is counted up from one side of an index, and down from the other.
  int64_t members_ = 0;
  int64_t open_parts_ = 0;
  size_t links_ = 0;
};

template <typename Record>
bool Matches(const Records& records, const std::string& key, const Record& in_memory) {
  const std::string* value = Find(records, key);
  if (value == nullptr) return false;
  // Equal messages can differ in their bytes, since the entries of a map come in any order.
  Record stored;
  return *value == in_memory.SerializeAsString() ||
         (stored.ParseFromString(*value) && Same(stored, in_memory));
}

}  // namespace

absl::Status CheckInvariants(const State& state) { return Checker(state).CheckAll(); }

absl::Status CheckStored(const State& state, const Records& records) {
  std::set<std::string> keys;
  absl::Status status;
  const auto check = [&](const std::string& key, const auto& record) {
    keys.insert(key);
    if (!Matches(records, key, record)) {
      status.Update(absl::InternalError("the store differs from memory in " + key));
    }
  };
  check(kHeadKey, *state.record);
  for (const auto& [name, set] : state.sets) check(kSetPrefix + name, *set.record);
  for (const auto& [name, node] : state.nodes) {
    if (!node.record->node_set().empty()) check(kNodePrefix + name, *node.record);
  }
  for (const auto* jobs : {&state.jobs.open(), &state.jobs.finished()}) {
    for (const auto& [id, job] : *jobs) {
      if (job.moved_revision) {
        check(HistoryKey(id), HistoryOf(job));
        continue;
      }
      check(kJobPrefix + id, *job.record);
      for (const auto& [name, part] : job.parts) check(PartKey(*part.record), *part.record);
    }
  }
  for (const auto& [key, value] : records) {
    for (const char* prefix : {kSetPrefix, kNodePrefix, kJobPrefix, kPartPrefix}) {
      if (key.starts_with(prefix) && !keys.contains(key)) {
        status.Update(absl::InternalError("only the store has " + key));
      }
    }
  }
  return status;
}

}  // namespace allstop::head

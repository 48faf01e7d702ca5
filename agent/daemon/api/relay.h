#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/daemon/api/peers.h"
#include "agent/daemon/core/relayed_job.h"

namespace allstop::agent {

// One cancel, get or wait without the head: asks each node of the jobs, over and over, until the
// jobs are over or the time is up. It never fences.
class Relay {
 public:
  struct Request {
    std::vector<std::string> job_ids;
    StringMap label_selector;
    std::optional<v1::JobFilter> filter;
    std::optional<wire::Cancel> cancel;
    // Zero waits only for each node's first answer.
    absl::Duration timeout;
    bool return_when_stalled = false;
    // Nothing takes longer than this.
    absl::Duration time_limit = absl::InfiniteDuration();
    // If set, nothing is cancelled until it has been found to be this user's. Naming another's job
    // ends the relay with `refuse` instead of `done`.
    std::string owner;
    std::function<void(const absl::Status&)> refuse;
    // If set, it is told of the reports that the relay keeps. An error from it goes to `refuse`.
    std::function<absl::Status(size_t bytes)> reserve;
  };

  // About what the questions of a relay take up, in a set of that many nodes.
  static size_t BytesFor(const Request& request, size_t nodes);

  // Fills in `jobs`, `not_found_job_ids`, `unsearched_nodes`, `store_error` and `relay_node`.
  using Done = std::function<void(const v1::CancelJobsResponse&)>;

  // Destroying the relay abandons it, but not the cancels that have gone out. `done` must not.
  Relay(Driver& driver, Peers& peers, Request request, Done done);

  // Those given, or those that the search has found so far.
  const std::vector<std::string>& job_ids() const { return request_.job_ids; }

  // Whether every node that has not yet said "gone" has answered its latest question.
  bool heard_from_all() const;

 private:
  bool Selects() const { return !request_.label_selector.empty() || request_.filter; }
  bool Searches() const { return request_.job_ids.empty() || !request_.owner.empty(); }
  const wire::Roster& roster() { return borrowed_ ? *borrowed_ : *driver_.state().roster; }
  std::set<std::string> NodesOf(const wire::JobHeader& job);
  size_t CountNodesToAsk();
  void Survey();
  void Begin();
  void Search();
  void OnSearched(const std::string& node, const absl::StatusOr<wire::RelayResponse>& response);
  bool MayKeep(const std::string& node, const wire::RelayResponse& response);
  void NoteHeaderless(const std::string& node, const wire::RelayResponse& response);
  void Refuse(const absl::Status& why);
  void Follow();
  void TakeLastWords(const std::string& job_id);
  wire::RelayRequest Question() const;
  void Ask(const std::string& node, bool wait);
  void OnAnswer(const std::string& node, const absl::StatusOr<wire::RelayResponse>& response);
  bool Concerns(const std::string& node) const;
  std::set<std::string> Unreachable();
  void ReviewSoon();
  void Review();
  v1::CancelJobsResponse Summarize();
  void Finish();

  Driver& driver_;
  Peers& peers_;
  Request request_;
  Done done_;
  const BootTime time_limit_;
  BootTime deadline_;
  // The more nodes are asked at once, the longer each is given.
  absl::Duration answer_time_;
  // For a large set: the whole roster from a hub.
  std::shared_ptr<const wire::Roster> borrowed_;
  // Whether the set may have nodes that this relay does not know.
  bool lacks_roster_ = false;
  // Some node has heard of work that only the head could find, or of a set that this one has not.
  bool head_knows_more_ = false;
  std::map<std::string, RelayedJob> jobs_;
  // The nodes of each job that is known.
  std::map<std::string, std::set<std::string>> nodes_of_;
  // The nodes whose first answer is outstanding, and those whose last attempt failed.
  std::set<std::string> awaited_;
  std::set<std::string> silent_;
  std::set<std::string> unsearched_;
  // Of the questions that are under way.
  std::map<std::string, BootTime> asked_at_;
  // By job, the nodes that have an unfinished part and know nothing else of the job.
  std::map<std::string, std::set<std::string>> headerless_;
  std::set<std::string> with_lost_parts_;
  // The ids that a search has yet to find.
  std::set<std::string> sought_;
  // The size of each node's largest answer.
  std::map<std::string, size_t> kept_;
  std::string store_error_;
  std::map<std::string, Subscription> calls_;
  Subscription timer_;
  Subscription review_;
  bool review_due_ = false;
};

}  // namespace allstop::agent

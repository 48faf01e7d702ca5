#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "head/core/core.h"
#include "head/core/state.h"
#include "tests/sim/network.h"

namespace allstop::sim {

// Runs the head's real core, as head/driver/driver.cc does.
class Head : public Daemon {
 public:
  Head(World& world, Machine& machine);

  Machine& machine() const { return machine_; }

  // The core, with its time brought up to now.
  head::Core& core();
  const head::State& peek() const { return core_.inspect(); }

  // What the head knows of an id, wherever it keeps that. Null if it has no such job.
  const head::Job* JobNamed(const std::string& id) const;
  bool HasTombstone(const std::string& id) const;

  // Runs a request that names these jobs, once they have been looked up. If that fails, it is
  // dropped.
  void WithJobs(const std::vector<std::string>& ids, const Task& request);

  // By its own clock.
  bool Leads();

  void Receive(Stream& stream, const wire::LinkRequest& message);
  void OnStreamEnded(const Stream& stream);

  // Calls `answer` once every change so far is stored, or the store has failed.
  void WhenSettled(std::function<void(bool stored)> answer);

 private:
  struct Waiter {
    Revision revision;
    Time since;
    std::function<void(bool)> answer;
  };

  struct Request {
    head::LookUpId look_up;
    Time since;
    Task run;
  };

  // A job of the history, and the bytes that it was parsed from.
  struct Parsed {
    std::string value;
    std::optional<head::Job> job;
  };

  void Flush() override;
  void OnDeath() override;
  void Tick();
  void ShowOracle();
  void CheckCore();
  void ServeRequests();
  void ServeWaiters();
  void NoteEvents();

  World& world_;
  Machine& machine_;
  head::Core core_;
  std::map<head::LinkId, Stream*> streams_;
  std::set<head::LinkId> ended_;
  std::deque<Request> requests_;
  std::deque<Waiter> waiters_;
  mutable std::map<std::string, Parsed> history_;
  Revision checked_revision_ = 0;
  Revision compared_revision_ = -1;
  size_t events_noted_ = 0;
};

// Hands a request to the head, which drops it unless it leads by then.
void CallHead(World& world, const std::function<void(Head&)>& request);

}  // namespace allstop::sim

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/sim/cloud.h"
#include "tests/sim/election.h"
#include "tests/sim/network.h"
#include "tests/sim/oracle.h"
#include "tests/sim/random.h"

namespace allstop::sim {

inline constexpr char kProvider[] = "cloud";

// How often each kind of thing has happened.
using Tally = std::map<std::string, int64_t>;

// Everything in one run.
struct World {
  World(Plan what_happens, uint64_t seed, bool trace, Tally& counts);

  Time now() const { return scheduler.now(); }
  bool calm() const { return now() >= plan.calm_at; }
  const JobPlan& JobNamed(const std::string& id) const;
  std::string NewId(const std::string& kind) { return absl::StrCat(kind, daemons.size()); }

  template <typename Program, typename... Arguments>
  Program& Start(Arguments&&... arguments) {
    auto program = std::make_unique<Program>(*this, std::forward<Arguments>(arguments)...);
    return static_cast<Program&>(*daemons.emplace_back(std::move(program)));
  }

  // Does nothing if the head is alive, its machine is down, or heads are elected.
  void StartHead();

  void Count(const std::string& what) { ++tally[what]; }

  template <typename... Pieces>
  void Trace(absl::string_view who, const Pieces&... pieces) const {
    if (tracing) Print(who, absl::StrCat(pieces...));
  }
  void TraceMessage(absl::string_view to, absl::string_view from, const Message& message) const;
  void Print(absl::string_view who, const std::string& text) const;

  // Ends the run after the current step. The first failure is the one that counts.
  template <typename... Pieces>
  void Fail(const Pieces&... pieces) {
    if (failure.empty()) failure = absl::StrCat(pieces...);
    Trace("FAILED", pieces...);
  }

  const Plan plan;
  const bool tracing;
  Tally& tally;
  Random random;
  Scheduler scheduler;
  std::map<std::string, Machine> machines;
  Network network{*this};
  Cloud cloud{*this};
  Election election{*this};
  Oracle oracle{*this};
  Machine* head_machine = nullptr;
  Disk head_disk;
  Head* head = nullptr;
  // When the last hold on each set ends.
  std::map<std::string, Time> held_until;
  // When each node that has been removed, and each set that has been deleted, is to be put back.
  std::map<std::string, Time> out_until;
  std::vector<std::unique_ptr<Daemon>> daemons;
  std::string failure;
};

// Returns the promise that the run broke, and how, or nothing. The seed decides what the plan
// leaves open, such as latencies.
std::string Simulate(Plan plan, uint64_t seed, bool trace, Tally& tally);

}  // namespace allstop::sim

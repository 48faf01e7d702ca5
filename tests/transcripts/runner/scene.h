#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "tests/transcripts/runner/command.h"
#include "tests/transcripts/runner/memory_store.h"

namespace allstop::transcripts {

using Lines = std::vector<std::string>;

// One core, with a clock, a store and stand-ins for all that it talks to.
class Scene {
 public:
  virtual ~Scene() = default;

  // Returns what the core did. Fails if the command is malformed, or an invariant is broken.
  absl::StatusOr<Lines> Run(Command command);

 protected:
  // Returns false for a verb that it does not know.
  virtual bool Do(const std::string& verb, Command& command) = 0;
  // The clock has moved on by a tick.
  virtual void Tick() = 0;
  // Checks the invariants, and carries out the core's effects. Returns whether there were any.
  virtual bool Round() = 0;
  // The core has come to rest.
  virtual void AtRest() {}

  // For `restart`.
  void CrashStore(Command& command);

  // Lines that differ only in their node, and come at one moment, are folded into one.
  void Say(const std::string& before, const std::string& node = "", const std::string& after = "");
  // Whether `text` differs from what was last noted under `key`, which at first is empty.
  bool IsNews(const std::string& key, const std::string& text);
  bool Watches(const std::string& topic) const { return watched_.contains(topic); }
  // Ends the transcript, unless the status is OK.
  void Require(const absl::Status& status) { status_.Update(status); }

  Instant now_{absl::Hours(1), absl::FromUnixSeconds(1'800'000'000)};
  MemoryStore store_;

 private:
  struct Line {
    std::string before;
    std::vector<std::string> nodes;
    std::string after;
  };

  void Wait(absl::Duration duration);
  void Settle(const std::string& prefix);

  Records copy_;
  std::vector<Line> said_;
  Lines output_;
  std::map<std::string, std::string> noted_;
  std::set<std::string> watched_;
  absl::Status status_;
};

std::unique_ptr<Scene> NewHeadScene();
std::unique_ptr<Scene> NewAgentScene();

// Such as "requested", or "node-lost on n2".
std::string ShowCause(const v1::Cause& cause);
std::string ShowOutcome(v1::Part::Outcome outcome, const v1::Receipt& receipt);

// Reads what has become of a part from the command, and makes the report say so.
void ReadOutcome(Command& command, absl::Time time, wire::PartReport& report);

}  // namespace allstop::transcripts

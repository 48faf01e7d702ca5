#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "head/core/types/effects.h"

namespace allstop::transcripts {

// Stands in for an agent before the head's core. It starts a part and acknowledges a cancel when it
// is told to, but a part that runs ends only when the transcript says so.
struct FakeAgent {
  wire::LinkRequest Hello(const Instant& now);
  wire::LinkRequest Heartbeat(const Instant& now);
  wire::LinkRequest Report(const std::string& job_id);
  // Returns the answer, if there is one.
  std::optional<wire::LinkRequest> Obey(const wire::PartOrder& order, absl::Time time);
  // Gives the part a cancel, unless it has one.
  void Stop(const std::string& job_id, const v1::Cause& cause);
  void Reboot(absl::Time time);

  std::string node;
  int boots = 1;
  int wipes = 0;
  // Zero while it has no stream.
  head::LinkId link = 0;
  // Its stream is open, but nothing passes.
  bool hung = false;
  BootTime next_heartbeat;
  // What it has heard from heads.
  std::string store_id;
  int64_t epoch = 0;
  wire::Renewal renewal;
  // Until they are released.
  std::map<std::string, wire::PartReport> parts;
};

}  // namespace allstop::transcripts

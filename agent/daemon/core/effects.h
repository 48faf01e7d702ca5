// What the core asks its driver to do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/model/records.h"

namespace allstop::agent {

struct KeeperCommand {
  enum class Kind {
    // Start a keeper with `setup`, which starts the job's command.
    kLaunch,
    // Connect to the part's keeper, or else start a replacement with `setup`.
    kAttach,
    // Connect to the part's keeper, if it still has one.
    kFind,
    // Send setup.order.
    kOrder,
    // Send setup.order, which is the last.
    kDismiss,
    // Kill a keeper that does not answer.
    kEvict,
    // Kill a keeper that has nothing left to do before the machine goes down.
    kAbandon,
    // Kill everything in setup.cgroup, or without one, below `subreaper`.
    kKillGroup,
  };

  Kind kind;
  std::string job_id;
  // Without the fields that come from the agent's config.
  wire::KeeperSetup setup;
  // Set for a part that has no cgroup.
  wire::ProcessId subreaper;
};

struct Dial {
  absl::Duration connect_timeout;
  absl::Duration network_timeout;
};

struct LogLine {
  std::string text;
  std::string job;
};

struct Effects {
  // The store has to do these in the order in which they come. The answers go to OnRead and
  // OnWritten.
  std::optional<Query> read;
  std::optional<Changes> write;
  // Drop the stream to the head, if there is one.
  bool hang_up = false;
  // Then open a new one. The first of `sends` is its hello.
  std::optional<Dial> dial;
  std::vector<wire::LinkRequest> sends;
  std::vector<KeeperCommand> keeper_commands;
  // For `allstop-helper drive`. Each has to be answered, through OnSecondLook.
  std::vector<wire::HelperRequest> second_looks;
  // Jobs whose cancel is to be relayed to the peers.
  std::vector<std::string> relays;
  // Level-triggered: set for as long as the node should power itself off.
  std::optional<v1::FallbackPolicy::Action> power_off;
  // The node is shutting down, and the agent has done all that it can.
  bool exit = false;
  std::vector<LogLine> log_lines;
  // Call TakeEffects again by then.
  BootTime wake_at = kNever;
};

}  // namespace allstop::agent

#pragma once

#include <csignal>
#include <optional>
#include <string>

#include "cli/exec/host.h"
#include "cli/exec/job_control.h"
#include "cli/exec/warnings.h"
#include "common/os/event_loop.h"

namespace allstop::cli {

// Starts the command below a reaper, and stands in for it towards the caller until the keeper has
// given the part's outcome.
class CommandProxy {
 public:
  CommandProxy(const ExecOptions& options, Host& host, std::string runtime_directory)
      : options_(options), host_(host), runtime_directory_(std::move(runtime_directory)) {}

  // The outcome is VERIFIED or STUCK.
  absl::StatusOr<wire::PartProgress> Run();

  // The signal with which a service manager has stopped this process, or zero.
  int stopped_by_manager() const;

 private:
  absl::StatusOr<StringMap> Greet();
  void OnSignal(int signal);
  void ReadKeeper();
  void ReadNews();
  void FindKeeper();

  const ExecOptions& options_;
  Host& host_;
  const std::string runtime_directory_;
  EventLoop loop_;
  JobControl control_;
  std::optional<Warnings> warnings_;
  Fd keeper_;
  Fd news_;
  wire::PartProgress progress_;
  // To be repeated to each new keeper.
  std::optional<wire::JobSocketRequest> stop_;
  // The signal that has led to that.
  int stop_signal_ = 0;
  // As in ReaperNews.
  bool cgroup_terminated_ = false;
  // The reaper has no child left, or has died.
  bool reaper_done_ = false;
  BootTime keeper_lost_at_;
  absl::Status trouble_;
  Subscription keeper_watch_;
  Subscription news_watch_;
  Subscription timer_;
};

}  // namespace allstop::cli

#pragma once

#include <map>
#include <optional>
#include <string>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/model/lease_watch.h"
#include "common/os/event_loop.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// Powers this machine off, or reboots it, with the programs that its config names. The only proof
// that one has worked is that nothing runs any more, so it runs them all in order, and then again.
class PowerSwitch {
 public:
  // It takes only the programs from `setup`.
  PowerSwitch(EventLoop& loop, const wire::KeeperSetup& setup)
      : loop_(loop),
        programs_{{v1::FallbackPolicy::STOP, setup.stop_programs()},
                  {v1::FallbackPolicy::TERMINATE, setup.terminate_programs()},
                  {v1::FallbackPolicy::REBOOT, setup.reboot_programs()}} {}

  // Level-triggered. Without an action, a program that is still running is killed.
  void Set(std::optional<v1::FallbackPolicy::Action> action, const LeaseWatch& lease);

  const std::optional<Child>& running() const { return child_; }

 private:
  void RunNext();
  void OnExit();

  EventLoop& loop_;
  std::map<v1::FallbackPolicy::Action, Repeated<wire::Program>> programs_;
  std::optional<v1::FallbackPolicy::Action> action_;
  std::string instance_id_;
  int next_ = 0;
  absl::Duration backoff_;
  std::optional<Child> child_;
  Fd output_;
  Subscription exit_watch_;
  Subscription timer_;
};

}  // namespace allstop::agent

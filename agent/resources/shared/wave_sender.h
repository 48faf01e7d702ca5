// StopPolicy.AUTO for processes that are not the keeper's, such as a container's or a step's.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "common/signalling/waves.h"

namespace allstop::resources {

// Some processes, and the way to them.
struct ProcessPlace {
  // With their details. Unset if they cannot be listed.
  std::function<std::optional<std::vector<SeenProcess>>()> look;
  // Returns how many have got the signal.
  std::function<int(const Wave& wave, int signal)> send;
  // Returns when the next look is due.
  std::function<void(const std::vector<ProcessId>& awaited)> pause;
};

ProcessPlace LocalPlace(std::function<std::vector<pid_t>()> list);

class WaveSender {
 public:
  // `of_ranks` is as in SignalWaves.
  WaveSender(ProcessPlace place, const v1::StopPolicy& policy, bool of_ranks);

  // Looks for the first time, and sends nothing. False if that fails, or nothing needs waves.
  bool NeedsWaves();

  // Sends the first wave, and returns how many processes it has reached.
  int Begin();
  // Sends the others, for as long as the grace lasts.
  void Finish();
  // The same in a child, since a run of the helper has to answer. It is among the part's leftovers.
  void FinishInBackground();

 private:
  const ProcessPlace place_;
  const int signal_;
  const BootTime kill_at_;
  SignalWaves waves_;
  Wave wave_;
};

// For the rung NOTIFY. Unset if the processes cannot be listed.
std::optional<int> SendNotice(const ProcessPlace& place, int signal);

}  // namespace allstop::resources

// The looks and the signals of SignalWaves, for processes on this machine.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/signalling/family.h"
#include "common/signalling/waves.h"

namespace allstop {

// Those that have a live thread, without their details.
std::vector<SeenProcess> SeeProcesses(const std::vector<pid_t>& pids);

bool AnyHandles(const std::vector<SeenProcess>& processes, int signal);

// Fills in the details. It remembers the slow ones from one look to the next, and waits only a
// moment for a process that is stuck.
class ProcessDetails {
 public:
  void AddTo(std::vector<SeenProcess>& processes);

 private:
  std::map<ProcessId, SeenProcess> known_;
  // Reading the command line of one of these has not returned.
  std::set<ProcessId> stuck_;
};

// From the file "status".
SignalMask PendingSignals(absl::string_view status);

// Notes a process's descriptor, given the target of its link in /proc.
void NoteDescriptor(int descriptor, const std::string& target, SeenProcess& process);

// Returns those that have got the signal.
std::vector<ProcessId> SendWave(const Wave& wave, int signal);

}  // namespace allstop

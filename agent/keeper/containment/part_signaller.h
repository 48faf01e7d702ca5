#pragma once

#include <optional>
#include <set>
#include <vector>

#include "agent/keeper/containment/tree_stopper.h"
#include "agent/keeper/core/tasks.h"
#include "common/signalling/local_processes.h"
#include "common/signalling/waves.h"

namespace allstop::agent {

// Sends the polite signal to the trees of a part, of which the first is its own, and notes for the
// receipt who has got it and who has exited since.
class PartSignaller {
 public:
  using Trees = std::vector<TreeStopper*>;

  // For ProcessTask's kSignal and kFollowSignal.
  ProcessReport Advance(const Trees& trees, const v1::StopPolicy& policy, const ProcessTask& task);

  // A command that was kept waiting for its savers ends by the signal, and so with the exit code
  // that it would have had without them.
  void BeforeKill(const v1::StopPolicy& policy);

  // A later keeper goes on with the waves, and signals nobody twice.
  void NoteForSuccessor(wire::KeeperStatus& status) const;
  void TakeOver(const wire::KeeperStatus& last);

  // Sends a signal that is not meant to end the job, and returns how many processes got it.
  static int Notify(const Trees& trees, const std::string& signal);

  // The exit of one of these calls for Advance.
  std::set<ProcessId> Awaited() const;

  // Whether the process is acting on the signal, or was started by one that is.
  bool AnswersSignal(pid_t pid) const;

 private:
  bool HasBeenOvertaken(const Trees& trees, const std::vector<SeenProcess>& seen, int signal,
                        ProcessReport& report);
  void SendNext(const Trees& trees, std::vector<SeenProcess> seen, const v1::StopPolicy& policy,
                const ProcessTask& task, ProcessReport& report);
  void NoteSignalled(const std::vector<SeenProcess>& seen, const std::set<pid_t>& pids, int count,
                     v1::Moment::Kind kind, ProcessReport& report);
  void NoteExits(ProcessReport& report);

  // Until then, whoever has signalled `allstop exec` may be about to signal its command too.
  std::optional<BootTime> start_at_;
  std::optional<SignalWaves> waves_;
  ProcessDetails details_;
  bool finished_ = false;
  BootTime next_look_;
  // Those that have had the signal from such a sender.
  std::set<pid_t> overtaken_;
  // While there are waves: those that have had the signal, and the command if it has not and would
  // die of it.
  std::set<ProcessId> reached_;
  std::optional<ProcessId> waiting_command_;
  // Some of those that have had the signal, and have yet to exit.
  std::vector<SeenProcess> watched_;
};

}  // namespace allstop::agent

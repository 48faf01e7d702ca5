// Gives a job's processes one polite signal each, in an order that lets them save. It does no I/O:
// a caller shows it the processes again and again, and sends what it returns.
//
// First come the receivers of receivers.h, wave after wave, and last all the rest. In between:
//
// - The shells above them are stopped, so that no script goes on to its next command, or ends
//   before its trap has run.
// - A launcher, or any other parent, is stopped once one of its ranks has exited while others save,
//   so that it cannot kill those. After the last one it is left to end by itself, as its ranks on
//   other nodes may need it, and as make would delete a target that it had not seen finished.
// - A program may pass the signal on to its children. They are stopped for a moment, since a signal
//   then stays pending, which shows whether it does. If it does not, and is still idle after half
//   of the grace, they get the signal too.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/base/time.h"
#include "common/signalling/family.h"
#include "common/signalling/receivers.h"

namespace allstop {

// To be done in this order.
struct Wave {
  // SIGSTOP, which has to take effect before the next step.
  std::vector<ProcessId> stop;
  std::vector<ProcessId> signal;
  // SIGCONT, which those of `signal` get too.
  std::vector<ProcessId> resume;
  // No wave follows. If it is also the first, nothing had anything to save.
  bool last = false;
};

class SignalWaves {
 public:
  // With `of_ranks`, the processes are below a launcher that is not among them.
  SignalWaves(int signal, bool of_ranks) : signal_(signal), of_ranks_(of_ranks) {}

  // Somebody else has given the signal to this process.
  void NoteSignalled(const SeenProcess& process);

  // Whether the job has work that saves beyond these processes, as in a container.
  void NoteSavesElsewhere(bool saves) { history_.saves_elsewhere = saves; }

  Wave Next(BootTime now, BootTime kill_at, const std::vector<SeenProcess>& processes);

  // The exit of one of these calls for the next look at once. Otherwise it is due after kInterval.
  const std::vector<ProcessId>& awaited() const { return awaited_; }
  static constexpr absl::Duration kInterval = absl::Milliseconds(100);

  // Whether the process has had the signal, or was started by one that had.
  bool HasReached(const ProcessId& id) const { return reached_.contains(id); }

 private:
  struct Listener {
    // The program that may pass the signal on to it, and that program's CPU time then.
    ProcessId teller;
    uint64_t tellers_ticks = 0;
    // Until then it is stopped.
    BootTime until;
    bool stopped = true;
    // It is another rank, and may be told at a later step, unseen.
    bool peer = false;
  };

  void Meet(const Family& family);
  void Listen(const Family& family, Wave& wave);
  void TendLaunchers(const Family& family, const Receivers& found, Wave& wave);
  void Hold(const Family& family, const Receivers& found, Wave& wave);
  void ReleaseReaders(const Family& family, Wave& wave);
  void Release(const Family& family, const ProcessId& id, Wave& wave);
  void Begin(const Family& family, const SeenProcess& receiver, Wave& wave);
  void SignalCommand(const Family& family, const SeenProcess& command, Wave& wave);
  void Signal(const SeenProcess& process, Wave& wave);
  bool HasSaverBelow(const Family& family, const SeenProcess& process) const;
  bool MayEnd(const Family& family);

  const int signal_;
  const bool of_ranks_;
  BootTime now_;
  BootTime begun_at_ = kNever;
  absl::Duration grace_;

  // Those of the first look.
  std::set<ProcessId> original_;
  std::set<ProcessId> met_;
  std::set<ProcessId> reached_;
  SignalHistory history_;
  // Those that were above a saver when it exited.
  std::set<ProcessId> bereaved_;
  std::map<ProcessId, std::vector<ProcessId>> ancestors_of_savers_;
  std::map<ProcessId, Listener> listeners_;
  // The stopped shells and launchers, and whether each may have output to read.
  std::map<ProcessId, bool> held_;
  std::set<ProcessId> released_;
  // For each launcher that has had busy processes below it, and for the whole job: the first look
  // at which that was no longer so.
  std::map<ProcessId, BootTime> launchers_;
  BootTime last_busy_ = -kNever;
  std::vector<ProcessId> awaited_;
};

// Those that get a signal which is not meant to end the job.
std::vector<ProcessId> ReceiversOfNotice(const std::vector<SeenProcess>& processes, int signal);

}  // namespace allstop

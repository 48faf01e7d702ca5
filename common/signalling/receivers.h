// Which processes a polite signal is for, under StopPolicy.AUTO.
//
// It is for the topmost program of each branch that handles it. Shells, wrappers and launchers are
// passed over for what is below them, and so is a program that only waits for its child. Those that
// handle the signal get their turn once nothing below them is busy. So does the reader of a pipe,
// once nothing is busy that writes to it.
#pragma once

#include <set>

#include "common/signalling/family.h"

namespace allstop {

// What earlier looks have led to.
struct SignalHistory {
  // These are not to get the signal: they have had it, or have started since the first one did.
  std::set<ProcessId> passed;
  // They have had it, and act on it.
  std::set<ProcessId> savers;
  // They were waiting for a busy child when they were stopped, which hides that.
  std::set<ProcessId> waiters;
  // Launchers that are left to end by themselves, since other nodes' ranks may still need them.
  std::set<ProcessId> ending_launchers;
  // A trap on EXIT cleans up, and may kill what the script has started in the background or in a
  // container. So it waits for every program that saves, for as long as there is time.
  bool cleanups_can_wait = false;
  bool saves_elsewhere = false;
};

struct Receivers {
  // To get the signal now.
  Family::Processes due;
  // They stand for work elsewhere, and end when that does.
  Family::Processes clients;
  // Those that have one of these two, a saver or an ending launcher below them. Parents come first.
  Family::Processes above;
  // Something has yet to end, or to get its turn, before the rest may be signalled.
  bool busy = false;
};

// With `ends_inner_jobs`, the signal is one that makes `allstop exec` run a ladder of its own.
Receivers FindReceivers(const Family& family, const SignalHistory& history, bool ends_inner_jobs);

// The processes that a program may pass the signal on to, as far as they would act on it.
Family::Processes HandlersBelow(const Family& family, const SeenProcess& program);

}  // namespace allstop

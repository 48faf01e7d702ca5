#include "common/signalling/receivers.h"

#include <algorithm>
#include <iterator>
#include <string>

namespace allstop {
namespace {

class Search {
 public:
  Search(const Family& family, const SignalHistory& history, bool ends_inner_jobs)
      : family_(family), history_(history), ends_inner_jobs_(ends_inner_jobs) {}

  Receivers Run() {
    for (const SeenProcess* root : family_.roots()) found_.busy |= Visit(*root, /*depth=*/0);
    DeferReaders();
    // A trap may signal its whole process group, and so reach savers that are not below it.
    const auto is_shell = [&](const SeenProcess* process) {
      return family_.RoleOf(*process) == SignalRole::kShell;
    };
    const auto is_saving = [&](const ProcessId& id) {
      const SeenProcess* saver = family_.Find(id);
      return saver != nullptr && !is_shell(saver);
    };
    const auto was_held = [&](const SeenProcess* process) {
      return is_shell(process) && process->stat.state == 'T';
    };
    const bool saving = std::ranges::any_of(history_.savers, is_saving);
    if (saving) std::erase_if(found_.due, was_held);
    if (history_.cleanups_can_wait &&
        (saving || history_.saves_elsewhere || !std::ranges::all_of(found_.due, is_shell))) {
      DeferCleanups();
    }
    std::ranges::reverse(found_.above);
    return found_;
  }

 private:
  // No real launch line is nested this deep, and the stack has an end.
  static constexpr int kDeepest = 256;

  // Returns whether the process, or one below it, is busy or about to be.
  bool Visit(const SeenProcess& process, int depth) {
    if (process.spared) {
      // Behind a shim that stays, the client ends only when that passes the signal on.
      const SeenProcess* parent = family_.ParentOf(process);
      if (parent != nullptr && parent->stat.name == "allstop-shim") return false;
      found_.clients.push_back(&process);
      return true;
    }
    if (history_.savers.contains(process.id())) return true;
    const SignalRole role = family_.RoleOf(process);
    const bool handles = family_.Handles(process) && !history_.passed.contains(process.id());
    if (role == SignalRole::kInnerJob && ends_inner_jobs_) {
      return handles && process.stat.name == "allstop" && Choose(process);
    }
    const bool acts = handles && (role == SignalRole::kProgram || role == SignalRole::kShell);
    const bool waits = WaitsForChild(process) || history_.waiters.contains(process.id());
    if (acts && role == SignalRole::kProgram && !waits) return Choose(process);

    bool busy_below = false;
    for (const SeenProcess* child : family_.ChildrenOf(process)) {
      busy_below |= depth < kDeepest && Visit(*child, depth + 1);
    }
    if (busy_below) found_.above.push_back(&process);
    return busy_below || history_.ending_launchers.contains(process.id()) ||
           (acts && Choose(process));
  }

  bool Choose(const SeenProcess& process) {
    found_.due.push_back(&process);
    return true;
  }

  void DeferCleanups() {
    const auto cleans_up = [&](const SeenProcess* one) { return family_.HasExitTrap(*one); };
    std::ranges::copy_if(found_.due, std::inserter(found_.above, found_.above.begin()), cleans_up);
    std::erase_if(found_.due, cleans_up);
  }

  void DeferReaders() {
    std::set<std::string> pipes;
    const auto add_outputs = [&](const SeenProcess* process) {
      pipes.insert(process->outputs.begin(), process->outputs.end());
    };
    for (const Family::Processes* list : {&found_.due, &found_.clients, &found_.above}) {
      std::ranges::for_each(*list, add_outputs);
    }
    for (const SeenProcess* process : family_.all()) {
      const ProcessId id = process->id();
      if (history_.savers.contains(id) || history_.ending_launchers.contains(id)) {
        add_outputs(process);
      }
    }
    for (size_t known = 0; known != pipes.size();) {
      known = pipes.size();
      for (const SeenProcess* process : family_.all()) {
        if (pipes.contains(process->input)) add_outputs(process);
      }
    }
    Family::Processes first = found_.due;
    std::erase_if(first, [&](const SeenProcess* one) { return pipes.contains(one->input); });
    // In a ring of pipes, somebody has to begin.
    const bool stuck = first.empty() && found_.clients.empty() && history_.savers.empty() &&
                       history_.ending_launchers.empty();
    if (!stuck) found_.due = first;
  }

  const Family& family_;
  const SignalHistory& history_;
  const bool ends_inner_jobs_;
  Receivers found_;
};

}  // namespace

Receivers FindReceivers(const Family& family, const SignalHistory& history, bool ends_inner_jobs) {
  return Search(family, history, ends_inner_jobs).Run();
}

Family::Processes HandlersBelow(const Family& family, const SeenProcess& program) {
  Family::Processes handlers;
  for (Family::Processes left = family.ChildrenOf(program); !left.empty();) {
    const SeenProcess& process = *left.back();
    left.pop_back();
    const SignalRole role = family.RoleOf(process);
    if (process.spared || role == SignalRole::kInnerJob) continue;
    if (role == SignalRole::kProgram && family.Handles(process)) {
      handlers.push_back(&process);
    } else {
      const Family::Processes& children = family.ChildrenOf(process);
      left.insert(left.end(), children.begin(), children.end());
    }
  }
  return handlers;
}

}  // namespace allstop

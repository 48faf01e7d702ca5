#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/keeper/core/keeper_core.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "gmock/gmock.h"

namespace allstop::agent {

// Drives a KeeperCore as the real driver does, in a world that the test scripts. It checks the
// invariants after every round.
class ScriptedKeeper : public testing::Test {
 protected:
  ScriptedKeeper() {
    *setup_.mutable_stop_policy() = DefaultStopPolicy();
    setup_.set_cgroup("/part");
    Restart({});
  }

  void Restart(const wire::KeeperStatus& earlier) {
    runs_.clear();
    core_.emplace(now_, setup_, earlier, /*most_helpers=*/8);
  }

  // The keeper dies, and another takes over from what it has saved.
  void Replace() {
    Restart(wire::KeeperStatus(core_->status()));
    core_->TakeOver(record_, agent::Leftovers::Group::kUnused);
  }

  void Round() {
    core_->BeginRound({now_, {}}, on_disk_);
    while (std::optional<KeeperTask> task = core_->NextTask(now_)) {
      std::visit([this](const auto& one) { Do(one); }, *task);
    }
    for (const Reply& reply : core_->TakeReplies(now_, on_disk_)) {
      replies_.push_back(!reply.answer        ? "wait"
                         : reply.answer->ok() ? "ok"
                                              : MessageOf(*reply.answer));
    }
    wish_ = core_->EndRound(now_, on_disk_, abandoned_);
    ASSERT_EQ(core_->CheckInvariants(), absl::OkStatus());
  }

  // Wakes the keeper only when it has asked to be.
  void RunUntil(int seconds) {
    for (Round(); wish_.wake_at <= absl::Seconds(seconds); Round()) {
      ASSERT_GT(wish_.wake_at, now_);
      now_ = wish_.wake_at;
    }
    now_ = absl::Seconds(seconds);
  }

  void Stop(const std::string& signal, int grace) {
    wire::KeeperOrder order;
    order.mutable_stop()->set_signal(signal);
    order.mutable_stop()->mutable_grace()->set_seconds(grace);
    core_->OnOrder(order);
  }

  // Ends the run of the helper for that resource, and runs a round.
  void Answer(const std::string& name, const absl::StatusOr<v1::Check::Result>& result,
              const std::vector<std::string>& warnings = {}) {
    const auto run = runs_.extract(name);
    ASSERT_TRUE(run) << "no helper runs for " << name;
    wire::HelperResponse response;
    response.mutable_check()->set_result(result.value_or(v1::Check::RESULT_UNSPECIFIED));
    response.mutable_warnings()->Add(warnings.begin(), warnings.end());
    core_->OnHelperAnswer(
        {now_, {}}, run.mapped(),
        result.ok() ? absl::StatusOr<wire::HelperResponse>(response) : result.status());
    Round();
  }

  // What the keeper has done since the last call.
  std::vector<std::string> Done() { return std::exchange(log_, {}); }
  v1::Part::Outcome outcome() const { return core_->status().outcome(); }
  const v1::Receipt& receipt() const { return core_->status().receipt(); }

  // The world.
  BootTime now_;
  absl::StatusOr<bool> cgroup_populated_ = true;
  bool kill_works_ = true;
  bool has_leftovers_ = false;
  bool on_disk_ = true;
  std::optional<bool> abandoned_ = false;
  absl::StatusOr<wire::TrackedResources> record_ = absl::NotFoundError("no record");

  wire::KeeperSetup setup_;
  std::optional<KeeperCore> core_;
  KeeperCore::Wish wish_;
  std::vector<std::string> replies_;

 private:
  void Note(const std::string& what) {
    log_.push_back(absl::StrCat(absl::FormatDuration(now_), " ", what));
  }

  void Do(StartCommand /*task*/) {
    Note("start the command");
    core_->OnStarted({now_, {}}, /*leader_pid=*/-1, /*leader_start_ticks=*/1);
  }

  void Do(const ProcessTask& task) {
    using Action = ProcessTask::Action;
    const bool of_part = task.tree == ProcessTask::Tree::kPart;
    if (of_part && task.action == Action::kSignal) Note(core_->signal_policy().signal());
    if (task.action == Action::kListAndKill) Note("KILL");
    if ((task.action == Action::kListAndKill || task.action == Action::kKill) && kill_works_) {
      if (of_part) cgroup_populated_ = false;
      if (!of_part && std::exchange(has_leftovers_, false)) Note("kill the leftovers");
    }
    core_->OnProcessTaskDone(
        task, {.resident_bytes = 100,
               .count = 1,
               .evidence = {.has_cgroup = true,
                            .cgroup_populated = of_part ? cgroup_populated_ : has_leftovers_,
                            .subreaper = ProcessEvidence::Subreaper::kChildless,
                            .has_escapees = false,
                            .escapee_cgroups_removed = true,
                            .cgroup_still_empty = true}});
  }

  void Do(const NotifyProcesses& task) {
    Note("notice " + task.signal);
    core_->OnNotified(1);
  }

  void Do(const StartHelper& task) {
    const std::string name = ShowResource(task.request.tracked().resource());
    runs_[name] = task.run;
    Note(absl::StrCat(wire::HelperRequest::Rung_Name(task.request.rung()), " ", name,
                      task.request.settled() ? ", settled" : ""));
  }

  void Do(EndHelper task) {
    std::erase_if(runs_, [&](const auto& run) {
      if (run.second == task.run) Note("end the helper of " + run.first);
      return run.second == task.run;
    });
  }

  void Do(const SaveResources& task) { record_ = task.record; }

  std::map<std::string, RunId> runs_;
  std::vector<std::string> log_;
};

}  // namespace allstop::agent

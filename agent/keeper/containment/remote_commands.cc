#include "agent/keeper/containment/remote_commands.h"

#include <utility>

#include "common/part/files.h"
#include "common/part/process_ids.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostFormerReapers = 256;

// Of several trees, the one that is furthest from gone speaks for all.
int DistanceFromGone(const ProcessEvidence& evidence) {
  const Verdict verdict = Judge(evidence);
  if (verdict.gone()) return evidence.begun ? 1 : 0;
  if (verdict.result == v1::Check::ALIVE) return 4;
  return verdict.permanent ? 2 : 3;
}

void Merge(ProcessReport more, ProcessReport& report) {
  report.resident_bytes += more.resident_bytes;
  for (const auto& [name, launches] : more.past_shims) report.past_shims[name].MergeFrom(launches);
  report.count += more.count;
  for (const v1::Process& process : more.named) {
    if (report.named.size() < kMostNamedProcesses) *report.named.Add() = process;
  }
  if (DistanceFromGone(more.evidence) > DistanceFromGone(report.evidence)) {
    report.evidence = std::move(more.evidence);
  }
}

}  // namespace

absl::Status RemoteCommands::Add(const ProcessId& reaper, uid_t owner, const std::string& tag) {
  const absl::StatusOr<Cgroup> login = Cgroup::Of(reaper.pid);
  const std::string cgroup = !tag.empty() && login.ok() && login->IsWritable()
                                 ? login->Child(RemoteCgroupName(tag, reaper.pid)).path()
                                 : "";
  Command& command = commands_.try_emplace(reaper, cgroup, exempt_).first->second;
  if (absl::Status status = command.tree.TakeChildOf(reaper, owner); !status.ok()) {
    if (!cgroup.empty()) Cgroup(cgroup).Remove().IgnoreError();
    commands_.erase(reaper);
    return status;
  }
  command.noted.set_leader_pid(command.tree.leader().pid);
  command.noted.set_leader_start_ticks(command.tree.leader().start_ticks);
  return absl::OkStatus();
}

void RemoteCommands::OnReport(const ProcessId& reaper, const wire::ReaperReport& report,
                              bool may_forget) {
  ProcessTree& tree = commands_.at(reaper).tree;
  tree.OnReaperReport(report);
  if (may_forget && report.empty() && Judge(tree.Look(/*killed=*/false)).gone()) {
    if (former_reapers_.size() == kMostFormerReapers) former_reapers_.pop_front();
    former_reapers_.push_back(reaper);
    commands_.erase(reaper);
  }
}

void RemoteCommands::TakeOver(const wire::KeeperStatus& last, bool lost) {
  Repeated<wire::KeeperStatus> noted = last.remote_commands();
  // Nothing can vouch for a tree that has no cgroup, and a subreaper that does not exist.
  if (lost) noted.Add()->mutable_subreaper()->set_pid(-1);
  for (const wire::KeeperStatus& one : noted) {
    Command& command =
        commands_.try_emplace(FromProto(one.subreaper()), one.cgroup(), exempt_).first->second;
    command.tree.TakeOver(one, /*rebooted=*/false);
    command.noted = one;
  }
}

void RemoteCommands::NoteForSuccessor(bool census, wire::KeeperStatus& status) {
  status.clear_remote_commands();
  for (auto& [reaper, command] : commands_) {
    command.tree.NoteForSuccessor(census, command.noted);
    *status.add_remote_commands() = command.noted;
  }
}

void RemoteCommands::DismissReapers() {
  for (auto& [reaper, command] : commands_) command.tree.DismissReaper();
}

std::vector<pid_t> RemoteCommands::Pids() {
  std::vector<pid_t> pids;
  for (auto& [reaper, command] : commands_) {
    for (const pid_t pid : command.tree.Pids()) pids.push_back(pid);
  }
  return pids;
}

std::vector<pid_t> RemoteCommands::ReaperPids() const {
  std::vector<pid_t> pids;
  const auto add = [&](const ProcessId& reaper) {
    if (IdOf(reaper.pid).value_or(reaper) == reaper) pids.push_back(reaper.pid);
  };
  for (const auto& [reaper, command] : commands_) add(reaper);
  for (const ProcessId& reaper : former_reapers_) add(reaper);
  return pids;
}

std::vector<TreeStopper*> RemoteCommands::Stoppers(const TreeStopper& own) {
  std::vector<TreeStopper*> stoppers;
  for (auto& [reaper, command] : commands_) {
    command.stopper.KnowShimsOf(own);
    stoppers.push_back(&command.stopper);
  }
  return stoppers;
}

void RemoteCommands::Do(ProcessTask::Action action, const v1::StopPolicy& policy,
                        const TreeStopper& own, ProcessReport& report) {
  for (auto& [reaper, command] : commands_) {
    if (action == ProcessTask::Action::kLook) {
      command.tree.FindUnreapedLeader();
    } else {
      command.stopper.KnowShimsOf(own);
    }
    Merge(command.stopper.Do(action, policy), report);
  }
}

}  // namespace allstop::agent

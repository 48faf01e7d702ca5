#include "agent/keeper/core/start_gate.h"

#include <algorithm>

#include "common/model/resources.h"

namespace allstop::agent {
namespace {

// Both leave time for the first look at the command's resources.
constexpr absl::Duration kLaunchPatience = absl::Seconds(40);
constexpr absl::Duration kReaperPatience = absl::Seconds(45);

}  // namespace

StartGate::StartGate(BootTime now, const wire::KeeperSetup& setup, ResourceList& resources)
    : setup_(setup), resources_(resources) {
  if (setup.has_caller() && !setup.has_adoptee() && !setup.only_remote_commands()) {
    awaited_ = Awaited::kReaper;
    deadline_ = now + kReaperPatience;
  } else if (setup.has_command() && !setup.has_caller()) {
    awaited_ = Awaited::kPlan;
    deadline_ = now + kLaunchPatience;
  }
}

absl::Status StartGate::OnPrepared() {
  if (awaited_ == Awaited::kPlan) awaited_ = Awaited::kRecord;
  if (setup_.has_adoptee()) return absl::OkStatus();
  for (const v1::Resource& resource : setup_.command().resources()) {
    if (IsDrivenByHead(resource)) continue;
    wire::TrackedResource& tracked = *named_.Add();
    *tracked.mutable_resource() = resource;
    *tracked.mutable_account() = resources_.job().account();
  }
  return resources_.Add(named_);
}

// A standalone `allstop exec` may have to wait for the head of a job around it, for any length of
// time. No deadline is needed, since its connection closes if it leaves.
void StartGate::OnExecGreeted() {
  if (setup_.standalone()) deadline_ = kNever;
}

void StartGate::OnExecAwaitsHead(BootTime now) {
  if (awaited_ == Awaited::kReaper && deadline_ != -kNever && deadline_ != kNever) {
    deadline_ = now + kReaperPatience;
  }
}

void StartGate::OnExecLeft() {
  if (awaited_ == Awaited::kReaper) deadline_ = -kNever;
}

void StartGate::Clear() {
  awaited_ = Awaited::kNothing;
  deadline_ = kNever;
}

// Resources that are named to a part whose command never starts are left alone. `allstop exec` may
// still be naming some, so its reaper stays awaited.
void StartGate::Close() {
  if (awaited_ == Awaited::kRecord || awaited_ == Awaited::kReaper) resources_.ForgoAll();
  if (awaited_ != Awaited::kReaper) Clear();
}

std::optional<absl::Status> StartGate::Advance(BootTime now, bool on_disk, bool off_node_noted) {
  if (awaited_ == Awaited::kRecord) {
    std::optional<absl::Status> recorded = Recorded(on_disk, off_node_noted);
    if (!recorded && now < deadline_) return std::nullopt;
    if (!recorded) recorded = Refused("the part's resources could not be put on record");
    if (!recorded->ok()) resources_.ForgoAll();
    Clear();
    return recorded;
  }
  if (now < deadline_) return std::nullopt;
  deadline_ = kNever;
  return Refused(awaited_ == Awaited::kPlan
                     ? "the node's user database or disk does not answer"
                     : "`allstop exec` left before it had started the command");
}

std::optional<absl::Status> StartGate::Recorded(bool on_disk, bool off_node_noted) const {
  std::optional<absl::Status> admitted = resources_.Admitted(named_);
  if (!admitted || !admitted->ok() || named_.empty()) return admitted;
  // The head has the resources as they were written. If a first look finds one to be on another
  // machine, the head has to hear of it, or it would take a power-off for that resource's end.
  const auto is_news = [this](const wire::TrackedResource& tracked) {
    return !IsOffNode(tracked.resource()) && resources_.ReachesOffNode(tracked);
  };
  if (!on_disk || (!off_node_noted && std::ranges::any_of(named_, is_news))) return std::nullopt;
  return admitted;
}

}  // namespace allstop::agent

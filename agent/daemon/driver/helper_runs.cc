#include "agent/daemon/driver/helper_runs.h"

#include <csignal>
#include <utility>

#include "common/base/find.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostHelpers = 4;

}  // namespace

Subscription HelperRuns::Enqueue(std::string input, absl::Duration timeout, Done done) {
  const uint64_t id = next_id_++;
  Request& request = requests_[id];
  request.input = std::move(input);
  request.done = std::move(done);
  request.timer = loop_.After(timeout, [this, id] {
    Finish(id, Refused(requests_.at(id).started ? "the search hangs in a driver or on a process"
                                                : "earlier searches have yet to end"));
  });
  StartWaiting();
  return Subscription([this, id] { Drop(id); });
}

void HelperRuns::StartWaiting() {
  for (auto& entry : requests_) {
    if (helpers_.size() >= kMostHelpers) return;
    if (std::exchange(entry.second.started, true)) continue;
    const uint64_t id = entry.first;
    if (const absl::Status status = Start(id, entry.second.input); !status.ok()) {
      entry.second.timer = loop_.After({}, [this, id, status] { Finish(id, status); });
    }
  }
}

absl::Status HelperRuns::Start(uint64_t id, const std::string& input) {
  ASSIGN_OR_RETURN(const Fd file, MemoryFile(input));
  ASSIGN_OR_RETURN(Fd output, MemoryFile(""));
  ASSIGN_OR_RETURN(Child child, Child::Spawn({.argv = {SiblingProgram("allstop-helper"), mode_},
                                              .descriptors = {file.get(), output.get()}}));
  Helper& helper = helpers_.emplace(id, Helper{std::move(child), std::move(output)}).first->second;
  helper.exit_watch = loop_.WhenReadable(helper.child.pidfd().get(), [this, id] { OnExit(id); });
  return absl::OkStatus();
}

void HelperRuns::OnExit(uint64_t id) {
  const auto entry = helpers_.extract(id);
  const Helper& helper = entry.mapped();
  const int exit_code = helper.child.Wait();
  absl::Status status = helper.child.StartError();
  if (exit_code != 0) status.Update(Refused("allstop-helper exited with ", exit_code));
  status.ok() ? Finish(id, helper.output.get()) : Finish(id, status);
  StartWaiting();
}

void HelperRuns::Finish(uint64_t id, const absl::StatusOr<int>& result) {
  const auto entry = requests_.extract(id);
  Drop(id);
  if (!entry.empty()) entry.mapped().done(result);
}

void HelperRuns::Drop(uint64_t id) {
  requests_.extract(id);
  if (const Helper* helper = Find(helpers_, id)) SendSignal(helper->child.pidfd(), SIGKILL);
}

}  // namespace allstop::agent

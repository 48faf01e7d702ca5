#include "agent/daemon/driver/holder_finder.h"

#include <csignal>

#include "absl/strings/str_join.h"
#include "agent/daemon/core/views.h"
#include "common/model/finding.h"
#include "common/model/holders.h"
#include "common/model/requests.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostHelpers = 4;

wire::HolderSearch MakeSearch(const State& state, const Repeated<std::string>& device_paths) {
  wire::HolderSearch search;
  *search.mutable_device_paths() = device_paths;
  for (const std::string& id : state.active) {
    const Part& part = state.parts.at(id);
    if (part.gone()) continue;
    wire::HolderSearch::Part& shown = *search.add_parts();
    shown.set_job_id(id);
    search.set_gpu_watcher(GpuWatcherName(state));
    if (part.record->boot_id() != state.settings.boot_id) continue;
    shown.set_cgroup(part.record->cgroup());
    shown.set_subreaper_pid(part.record->subreaper().pid());
    shown.set_subreaper_start_ticks(part.record->subreaper().start_ticks());
    if (!part.keeper) continue;
    for (const wire::KeeperStatus& command : part.keeper->remote_commands) {
      wire::HolderSearch::Part& remote = *search.add_parts();
      remote.set_job_id(id);
      remote.set_cgroup(command.cgroup());
      remote.set_subreaper_pid(command.subreaper().pid());
      remote.set_subreaper_start_ticks(command.subreaper().start_ticks());
    }
  }
  return search;
}

// Why the holders may not be all, or empty.
std::string DoubtsOf(const absl::StatusOr<wire::HolderListing>& listing) {
  if (!listing.ok()) return MessageOf(listing.status());
  std::vector<std::string> doubts(listing->errors().begin(), listing->errors().end());
  for (const std::string& spot : listing->blind_spots()) {
    if (std::count(doubts.begin(), doubts.end(), spot) == 0) doubts.push_back(spot);
  }
  return absl::StrJoin(doubts, "; ");
}

}  // namespace

void HolderFinder::Serve(rpc::Server& server) {
  const auto handle = [this](const rpc::Call& call, const v1::ListHoldersRequest& request) {
    ASSIGN_OR_RETURN(const std::set<std::string> nodes, CheckHolderRequest(request));
    const State& state = driver_.state();
    if (nodes.size() > nodes.count(state.settings.node) ||
        (!request.node_set().empty() && request.node_set() != state.roster->node_set())) {
      return Refused("this agent answers only for ", state.settings.node);
    }
    ASSIGN_OR_RETURN(const absl::Duration timeout,
                     CheckTimeout(ToProto(kHolderSearchTime), call->time_left()));
    auto search = std::make_shared<Subscription>(
        List(request, timeout, [call](const auto& response) { call->Reply(response); }));
    call->OnEnded([search] {});  // Keeps it for as long as the call lasts.
    return absl::OkStatus();
  };
  server.Handle<v1::ListHoldersRequest>(handle);
}

Subscription HolderFinder::Answer(const v1::ListHoldersRequest& request,
                                  const Driver::Reply& reply) {
  return List(request, kHolderSearchTime, [reply](const v1::ListHoldersResponse& response) {
    wire::Answer answer;
    *answer.mutable_holders() = response;
    reply(answer);
  });
}

Subscription HolderFinder::Diagnose(std::function<void(const std::optional<v1::Finding>&)> done) {
  return Look(
      MakeSearch(driver_.state(), {}), kHolderSearchTime,
      [done = std::move(done)](const auto& listing) {
        const std::string doubts = DoubtsOf(listing);
        if (!listing.ok() || !listing->errors().empty()) {
          return done(MakeFinding("gpu", Refused(doubts), ""));
        }
        if (!doubts.empty()) return done(MakeWarning("gpu", doubts));
        if (!listing->has_gpu_count()) return done(std::nullopt);
        const std::string detail =
            "the driver lists the users of " + Count(listing->gpu_count(), "GPU");
        done(
            listing->in_pid_namespace()
                ? MakeWarning("gpu", detail + ", but the agent cannot see beyond its PID namespace")
                : MakeFinding("gpu", absl::OkStatus(), detail));
      });
}

Subscription HolderFinder::FindStrays(Done done) {
  const State& state = driver_.state();
  wire::HolderSearch search = MakeSearch(state, {});
  search.set_strays_only(true);
  for (const v1::Holder& stray : state.strays) {
    if (stray.suspect()) search.add_suspect_pids(stray.pid());
  }
  // With a watcher's name the driver is asked in any case. Only it can say that a leak has drained.
  if (!state.strays.empty()) search.set_gpu_watcher(GpuWatcherName(state));
  return Look(std::move(search), kHolderSearchTime, std::move(done));
}

Subscription HolderFinder::List(const v1::ListHoldersRequest& request, absl::Duration timeout,
                                std::function<void(const v1::ListHoldersResponse&)> done) {
  return Look(MakeSearch(driver_.state(), request.device_paths()), timeout,
              [node = driver_.config().name, done = std::move(done)](const auto& listing) {
                v1::ListHoldersResponse response;
                if (listing.ok()) *response.mutable_holders() = listing->holders();
                for (v1::Holder& holder : *response.mutable_holders()) holder.set_node(node);
                if (const std::string doubts = DoubtsOf(listing); !doubts.empty()) {
                  (*response.mutable_errors())[node] = Printable(doubts);
                }
                done(response);
              });
}

Subscription HolderFinder::Look(wire::HolderSearch request, absl::Duration timeout, Done done) {
  const uint64_t id = next_id_++;
  Search& search = searches_[id];
  search.request = std::move(request);
  search.done = std::move(done);
  search.timer = driver_.loop().After(timeout, [this, id] {
    Finish(id, Refused(searches_.at(id).started ? "the search hangs in a driver or on a process"
                                                : "earlier searches have yet to end"));
  });
  StartWaiting();
  return Subscription([this, id] { Drop(id); });
}

void HolderFinder::StartWaiting() {
  for (auto& entry : searches_) {
    if (helpers_.size() >= kMostHelpers) return;
    if (std::exchange(entry.second.started, true)) continue;
    const uint64_t id = entry.first;
    if (const absl::Status status = Start(id, entry.second.request); !status.ok()) {
      entry.second.timer = driver_.loop().After({}, [this, id, status] { Finish(id, status); });
    }
  }
}

absl::Status HolderFinder::Start(uint64_t id, const wire::HolderSearch& request) {
  ASSIGN_OR_RETURN(const Fd input, MemoryFile(request.SerializeAsString()));
  ASSIGN_OR_RETURN(Fd output, MemoryFile(""));
  ASSIGN_OR_RETURN(Child child, Child::Spawn({.argv = {SiblingProgram("allstop-helper"), "holders"},
                                              .descriptors = {input.get(), output.get()}}));
  Helper& helper = helpers_.emplace(id, Helper{std::move(child), std::move(output)}).first->second;
  helper.exit_watch =
      driver_.loop().WhenReadable(helper.child.pidfd().get(), [this, id] { OnExit(id); });
  return absl::OkStatus();
}

void HolderFinder::OnExit(uint64_t id) {
  const auto entry = helpers_.extract(id);
  const Helper& helper = entry.mapped();
  const int exit_code = helper.child.Wait();
  absl::Status status = helper.child.StartError();
  wire::HolderListing listing;
  if (exit_code != 0) {
    status.Update(Refused("allstop-helper exited with ", exit_code));
  } else if (lseek(helper.output.get(), 0, SEEK_SET) != 0 ||
             !listing.ParseFromFileDescriptor(helper.output.get())) {
    status = Refused("allstop-helper's answer cannot be read");
  }
  status.ok() ? Finish(id, listing) : Finish(id, status);
  StartWaiting();
}

void HolderFinder::Finish(uint64_t id, const absl::StatusOr<wire::HolderListing>& result) {
  const auto entry = searches_.extract(id);
  Drop(id);
  if (!entry.empty()) entry.mapped().done(result);
}

void HolderFinder::Drop(uint64_t id) {
  searches_.extract(id);
  if (const Helper* helper = Find(helpers_, id)) SendSignal(helper->child.pidfd(), SIGKILL);
}

}  // namespace allstop::agent

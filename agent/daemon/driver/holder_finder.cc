#include "agent/daemon/driver/holder_finder.h"

#include "absl/strings/str_join.h"
#include "agent/daemon/core/views.h"
#include "common/model/finding.h"
#include "common/model/holders.h"
#include "common/model/requests.h"

namespace allstop::agent {
namespace {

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
  return helpers_.Run<wire::HolderListing>(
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
  return helpers_.Run<wire::HolderListing>(search, kHolderSearchTime, std::move(done));
}

Subscription HolderFinder::List(const v1::ListHoldersRequest& request, absl::Duration timeout,
                                std::function<void(const v1::ListHoldersResponse&)> done) {
  return helpers_.Run<wire::HolderListing>(
      MakeSearch(driver_.state(), request.device_paths()), timeout,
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

}  // namespace allstop::agent

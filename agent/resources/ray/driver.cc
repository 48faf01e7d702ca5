// Ray calls a job STOPPED, and an actor DEAD, while their processes live. So its word counts only
// for two things: that the job will start nothing more, and which nodes there are. The job is gone
// when a look on each of those nodes, made after that, has found nothing of it.
#include "agent/resources/ray/driver.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/resources/ray/own_cluster.h"
#include "agent/resources/ray/probe.h"
#include "agent/resources/ray/processes.h"
#include "agent/resources/ray/workers.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/matching.h"
#include "agent/resources/shared/search_path.h"
#include "agent/resources/shared/stamps.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"

namespace allstop::resources {
namespace {

using Request = wire::HelperRequest;

// The dashboard goes on with a submission whose client has died, and may have to wait for its job
// agent first. This is how long such a submission may lag behind a later one.
constexpr absl::Duration kSubmissionTime = absl::Seconds(3);
constexpr absl::Duration kEndingTogether = absl::Seconds(10);
// How long the first signal may wait for the first look on the other nodes.
constexpr absl::Duration kLongestFirstLook = absl::Seconds(5);
constexpr absl::Duration kLongestLookAtReturn = absl::Seconds(10);

bool WasNotClear(const wire::RayMemory::FarNode& far) {
  return !far.report().survivors().empty() || !far.report().doubt().empty();
}

class RayDriver {
 public:
  RayDriver(const Request& request, wire::RayMemory& memory, wire::HelperResponse& response)
      : request_(request),
        which_(request.tracked().resource().ray_jobs()),
        memory_(memory),
        response_(response),
        ray_(memory.server()) {}

  // Fills in `listed_` and `jobs_`.
  absl::Status FindJobs() {
    ASSIGN_OR_RETURN(const std::string session, ray_.SessionName());
    if (session != memory_.server().session_name()) {
      return Refused("another Ray cluster has taken the place of the job's");
    }
    reached_ = true;
    ASSIGN_OR_RETURN(listed_, ray_.Jobs());
    std::ranges::copy_if(listed_, std::back_inserter(jobs_),
                         [&](const wire::RayJob& job) { return IsOurs(job); });
    if (!jobs_.empty()) NoteMatch(response_);
    for (const wire::RayJob& job : jobs_) Note(job);
    memory_.set_running(!std::ranges::all_of(jobs_, HasEnded));
    return absl::OkStatus();
  }

  absl::Status Advance() {
    // A run that the kill has cut short may have stopped the job, and has left no note of that.
    const bool may_have_run =
        which_.has_tag() ? !request_.tracked().launches().empty() : memory_.running();
    if (killing() && !memory_.has_trail() && may_have_run) memory_.set_stopped(true);
    const absl::Status asked = AskRay();
    if (!asked.ok()) {
      // The look below may end the job, which Ray would then take for its own end.
      if (may_have_run) memory_.set_stopped(true);
      // Without Ray's lists, any of the workers may be serving a detached actor.
      workers_ = {};
      *workers_.everywhere.mutable_shared_ids() = memory_.own_ids();
      for (const auto& [node_id, far] : memory_.far_nodes()) {
        if (!WasNotClear(far)) continue;
        doubts_.push_back(
            absl::StrCat("the last look on another node was not clear, and ", asked.message()));
      }
      // A job may have taken the cluster down, or closed its tunnel, when it was done with it.
      if (reached_ || HasRayletOf(memory_.server().session_name())) {
        doubts_.push_back(MessageOf(asked));
      } else {
        blind_ = absl::StrCat("Allstop cannot look on Ray's nodes (", asked.message(), ")");
      }
    }
    only_look_ = asked.ok() && AwaitsFirstLooks();
    bool looked_here = false;
    for (const wire::RayNode& node : nodes_) {
      if (node.state() != "ALIVE") {
        NoteDeadNode(node);
      } else if (only_look_ && !IsUnseen(node)) {
        continue;  // The job is still running, which keeps it from being gone.
      } else if (FindRaylet(node.node_id())) {
        LookHere(node.node_id());
        looked_here = true;
      } else if (memory_.start_time() != 0) {
        LookThroughProbe(node);
      }
    }
    if (!looked_here && !only_look_) LookHere("");
    if (asked.ok()) Attribute(unknown_ids_);
    StopThroughRay();
    return Judge();
  }

 private:
  bool killing() const { return request_.rung() == Request::KILL; }

  bool HasDriver(const wire::RayNode& node) const {
    return std::ranges::count(jobs_, node.node_id(), &wire::RayJob::driver_node_id) > 0;
  }

  bool IsUnseen(const wire::RayNode& node) const {
    const wire::RayMemory::FarNode* far = Find(memory_.far_nodes(), node.node_id());
    return node.state() == "ALIVE" && !HasDriver(node) && (far == nullptr || !far->has_report()) &&
           !FindRaylet(node.node_id());
  }

  // Once the driver has exited, Ray kills its workers on all nodes, and so any launcher below them.
  // No signal is therefore sent before a look on the other nodes, unless the grace is too short to
  // spare that time.
  bool AwaitsFirstLooks() {
    if (memory_.first_looks_over() || !memory_.running()) return false;
    if (memory_.first_look_time() == 0) memory_.set_first_look_time(Stamp());
    const absl::Duration grace = FromProto(request_.policy().grace());
    memory_.set_first_looks_over(
        (grace > absl::ZeroDuration() && grace < 3 * kLongestFirstLook) ||
        Since(memory_.first_look_time()) >= kLongestFirstLook ||
        std::ranges::none_of(nodes_, [&](const wire::RayNode& node) { return IsUnseen(node); }));
    return !memory_.first_looks_over();
  }

  bool IsOurs(const wire::RayJob& job) const {
    if (which_.has_tag()) return job.metadata().fields().contains(RayMarkName(which_.tag()));
    return job.submission_id() == which_.id() && !IsRetry(job);
  }

  // Once a job has been deleted, another can have its id.
  bool IsRetry(const wire::RayJob& job) const {
    return job.submission_id() == which_.id() && memory_.pinned_start_time() != 0 &&
           job.start_time() != memory_.pinned_start_time();
  }

  void Note(const wire::RayJob& job) {
    if (memory_.start_time() == 0 || job.start_time() < memory_.start_time()) {
      memory_.set_start_time(job.start_time());
    }
    if (job.status() == "STOPPED") memory_.set_stopped(true);
    // It has been stopped or killed before any look.
    const bool exited = job.driver_exit_code() > 0 && job.driver_exit_code() < kLowestCodeOfASignal;
    if ((job.status() == "STOPPED" || (job.status() == "FAILED" && !exited)) &&
        !memory_.has_trail()) {
      PresumeLaunchers(kWaitingLaunchers, *memory_.mutable_presumed_launchers());
    }
    if (!job.job_id().empty()) AddOnce(*memory_.mutable_own_ids(), job.job_id());
    if (job.runtime_env().fields().empty()) memory_.set_took_idle_workers(true);
    for (const wire::Launch& launch : request_.tracked().launches()) {
      const auto& mark = job.metadata().fields().at(RayMarkName(which_.tag()));
      if (mark.string_value() == RayMarkValue(launch.id())) {
        AddOnce(*memory_.mutable_launches(), launch.id());
      }
    }
  }

  absl::Status AskRay() {
    RETURN_IF_ERROR(FindJobs());
    if (memory_.running()) memory_.set_stopped(true);
    if (which_.has_id() && !jobs_.empty()) memory_.set_pinned_start_time(jobs_[0].start_time());
    const auto is_unlisted = [&](const wire::Launch& launch) {
      return std::ranges::count(memory_.launches(), launch.id()) == 0;
    };
    const bool all_listed = which_.has_id()
                                ? memory_.start_time() != 0
                                : std::ranges::none_of(request_.tracked().launches(), is_unlisted);
    final_ = request_.settled() && !memory_.running() && (all_listed || NoSubmissionIsOnItsWay());
    // That is mostly the job of the entrypoints' supervisors. Knowing it saves a round of probes.
    if (!jobs_.empty() && memory_.other_ids().empty()) Attribute({"01000000"});
    ASSIGN_OR_RETURN(Repeated<wire::RayNode> nodes, ray_.Nodes());
    for (const wire::RayJob& job : listed_) {
      if (!job.submission_id().empty() || job.start_time() < memory_.start_time()) continue;
      const auto is_ours = [&](const wire::RayTrail& trail) {
        return trail.processes().contains(job.driver_info().pid());
      };
      // Another driver may have got the pid since, so this is a doubt and no more.
      const auto was_ours = [&](const wire::RayTrail& trail) {
        return std::ranges::count(trail.former_pids(), job.driver_info().pid()) > 0;
      };
      if (TrailOfDriver(job, nodes, is_ours)) {
        NoteInnerDriver(job, *memory_.mutable_own_ids());
      } else if (TrailOfDriver(job, nodes, was_ours) || HasEndedWithOurs(job)) {
        NoteInnerDriver(job, *memory_.mutable_doubted_ids());
      }
    }
    ASSIGN_OR_RETURN(workers_, ListRayWorkers(ray_, memory_));
    for (const std::string& name : workers_.detached) {
      response_.add_warnings(Printable("the Ray job has left a detached actor, " + name));
    }
    nodes_ = std::move(nodes);
    return absl::OkStatus();
  }

  // For when the part can submit no more. Once Ray has taken a later job, it is not stalled.
  bool NoSubmissionIsOnItsWay() {
    if (memory_.flushed_time() == 0 && ray_.Submit(NewProbeId(), "true", nullptr).ok()) {
      memory_.set_flushed_time(Stamp());
    }
    return memory_.flushed_time() != 0 && Since(memory_.flushed_time()) >= kSubmissionTime;
  }

  // A program that a worker starts can call ray.init() itself, as vLLM's engine does. Ray takes it
  // for a job of its own, so only the trail on its node tells. Several nodes can have its address,
  // and `test` has to hold for each.
  template <typename Test>
  bool TrailOfDriver(const wire::RayJob& job, const Repeated<wire::RayNode>& nodes,
                     Test test) const {
    bool found = false;
    for (const wire::RayNode& node : nodes) {
      if (node.state() != "ALIVE" || node.node_ip() != job.driver_info().node_ip_address())
        continue;
      const wire::RayMemory::FarNode* far = Find(memory_.far_nodes(), node.node_id());
      const wire::RayTrail& trail = far == nullptr ? memory_.trail() : far->report().trail();
      found = test(trail) && (far != nullptr || FindRaylet(node.node_id()));
      if (!found) break;
    }
    return found;
  }

  // Ray may have killed such a program before any look has found it.
  bool HasEndedWithOurs(const wire::RayJob& job) const {
    return std::ranges::any_of(jobs_, [&](const wire::RayJob& ours) {
      return HasEnded(ours) && HasEnded(job) &&
             absl::Milliseconds(std::abs(job.end_time() - ours.end_time())) < kEndingTogether;
    });
  }

  void NoteInnerDriver(const wire::RayJob& job, Repeated<std::string>& ids) {
    if (std::ranges::count(ids, job.job_id()) > 0) return;
    *ids.Add() = job.job_id();
    if (job.runtime_env().fields().empty()) memory_.set_took_idle_workers(true);
    // The probes so far have taken its workers for another job's.
    for (auto& [node_id, far] : *memory_.mutable_far_nodes()) far.set_final(false);
  }

  wire::RayOrder OrderFor(const std::string& node_id, const wire::RayTrail& trail) {
    wire::RayOrder order = workers_.everywhere;
    order.MergeFrom(workers_.on_node[node_id]);
    order.set_node_id(node_id);
    order.set_driver_mark(which_.has_id() ? R"("job_submission_id": ")" + which_.id() + "\""
                                          : "\"" + RayMarkName(which_.tag()) + "\"");
    if (std::ranges::any_of(listed_, [&](const auto& job) { return IsRetry(job); })) {
      order.clear_driver_mark();
    }
    order.set_mark_is_unique(which_.has_tag());
    order.set_start_time(memory_.start_time());
    order.mutable_shared_ids()->MergeFrom(memory_.doubted_ids());
    *order.mutable_other_ids() = memory_.other_ids();
    for (const wire::RayJob& job : listed_) {
      const bool meanwhile = job.end_time() <= 0 || job.end_time() >= memory_.start_time();
      if (meanwhile && !job.job_id().empty() && !IsOurs(job)) order.add_other_ids(job.job_id());
    }
    order.set_took_idle_workers(memory_.took_idle_workers());
    *order.mutable_policy() = request_.policy();
    // Once the leader has ended, the signal is for all that it has left.
    if (!memory_.running()) order.mutable_policy()->clear_signal_to();
    order.set_kill(killing());
    order.set_only_look(only_look_ || request_.rung() == Request::WATCH);
    *order.mutable_trail() = trail;
    return order;
  }

  void LookHere(const std::string& node_id) {
    wire::RayOrder order = OrderFor(node_id, memory_.trail());
    // With no job listed, only the mark can tie a process to one.
    if (memory_.start_time() == 0) order.clear_node_id();
    const wire::RayReport report = CarryOut(order);
    *memory_.mutable_trail() = report.trail();
    for (const auto& [pid, process] : report.trail().processes()) response_.add_pids(pid);
    Count(report);
    Weigh(report, "");
  }

  void LookThroughProbe(const wire::RayNode& node) {
    wire::RayMemory::FarNode& far = (*memory_.mutable_far_nodes())[node.node_id()];
    if (!final_) far.set_final(false);
    const auto probe = std::ranges::find(listed_, far.probe(), &wire::RayJob::submission_id);
    if (!far.probe().empty() && (probe == listed_.end() || HasEnded(*probe))) {
      const auto report = probe == listed_.end() ? std::nullopt : FinishProbe(ray_, *probe);
      // Ray brings a job back as FAILED if it is deleted right after its end, so the last one
      // stays.
      if (!far.last_probe().empty()) ray_.Delete(far.last_probe()).IgnoreError();
      far.set_last_probe(far.probe());
      far.clear_probe();
      // Where one probe has worked, the next one will.
      if (report && (report->error().empty() || !far.has_report())) {
        Count(*far.mutable_report() = *report);
      } else {
        far.set_final(false);
      }
    }
    if (!far.report().error().empty()) {
      blind_nodes_.insert(node.node_id());
      probe_failed_ = probe_failed_ || far.report().error() != kNotInstalled;
      return CannotLook(node, far.report().error());
    }
    const bool clear = far.probe().empty() && far.has_report() && IsClear(far.report());
    if (clear && far.final()) return;
    Weigh(far.report(), " on " + node.node_ip());
    doubts_.push_back("the check on " + node.node_ip() + " has yet to answer");
    // Until the job has ended, a node that had nothing of it is left in peace.
    if (!far.probe().empty() || (clear && !final_ && !HasDriver(node) && far.kill() == killing()) ||
        (only_look_ && far.has_report())) {
      return;
    }
    const absl::StatusOr<std::string> started =
        StartProbe(ray_, node, OrderFor(node.node_id(), far.report().trail()));
    if (!started.ok()) {
      doubts_.back() = MessageOf(started.status());
      return;
    }
    far.set_probe(*started);
    far.set_final(final_);
    far.set_kill(killing());
  }

  // The autoscaler takes idle nodes away, together with their machines.
  void NoteDeadNode(const wire::RayNode& node) {
    const wire::RayMemory::FarNode* far = Find(memory_.far_nodes(), node.node_id());
    if (far != nullptr && WasNotClear(*far)) {
      memory_.set_stopped(true);
      return CannotLook(node, "Ray has lost that node, and the last look there was not clear");
    }
    if (memory_.start_time() != 0 && node.end_time_ms() >= memory_.start_time() &&
        !absl::StrContains(absl::AsciiStrToLower(node.state_message()), "idle")) {
      CannotLook(node, "Ray has lost that node");
      // That may be what has ended the job.
      const auto has_succeeded = [](const wire::RayJob& job) {
        return job.status() == "SUCCEEDED";
      };
      if (!std::ranges::all_of(jobs_, has_succeeded)) memory_.set_stopped(true);
    }
  }

  // Ray lists only the last of a job's drivers, but it knows whose each of the others was. Its
  // own jobs it does not show at all.
  void Attribute(const std::set<std::string>& ids) {
    for (const std::string& id : ids) {
      const absl::StatusOr<wire::RayJob> job = ray_.JobOfDriver(id);
      if (!job.ok() && !absl::IsNotFound(job.status())) continue;
      AddOnce(job.ok() && IsOurs(*job) ? *memory_.mutable_own_ids() : *memory_.mutable_other_ids(),
              id);
    }
  }

  // Ray's own stop is SIGTERM, and SIGKILL 3 s later. So it comes only with the kill, or if the
  // job's own signal cannot be sent.
  void StopThroughRay() {
    for (const wire::RayJob& job : jobs_) {
      if (HasEnded(job)) continue;
      std::string what = "job " + job.submission_id() + " is " + job.status();
      const bool due = killing() || blind_nodes_.contains(job.driver_node_id());
      if ((due && !only_look_) || job.status() == "PENDING") {
        const absl::Status stopped = ray_.Stop(job.submission_id());
        if (!stopped.ok()) absl::StrAppend(&what, "; ", stopped.message());
      }
      if (response_.survivors().empty()) response_.add_survivors()->set_name(Printable(what));
      alive_.push_back(what);
    }
  }

  void Count(const wire::RayReport& report) {
    response_.set_signalled_count(response_.signalled_count() + report.signalled_count());
    response_.set_killed_count(response_.killed_count() + report.killed_count());
  }

  // `where` is empty for this machine.
  void Weigh(const wire::RayReport& report, const std::string& where) {
    unknown_ids_.insert(report.unknown_ids().begin(), report.unknown_ids().end());
    if (!report.doubt().empty()) doubts_.push_back(report.doubt() + where);
    if (!report.survivors().empty()) alive_.push_back("it has processes" + where);
    for (v1::Process survivor : report.survivors()) {
      if (!where.empty()) {
        survivor.set_name(
            Printable(absl::StrCat(survivor.name(), ", pid ", survivor.pid(), where)));
        survivor.clear_pid();
      }
      if (response_.survivors_size() < kMostSurvivors) *response_.add_survivors() = survivor;
    }
  }

  void CannotLook(const wire::RayNode& node, const std::string& why) {
    blind_ = absl::StrCat("Allstop cannot look on ", node.node_ip(), " (", why, ")");
  }

  // On a node where nobody can look, a job that has run to its own end is trusted as far as any
  // launcher that returns by itself. If the dashboard has gone, only HasLeftNothing can stand in
  // for the check, and the shim withdraws no launch without that.
  bool HasEndedByItself() const {
    if (memory_.stopped()) return false;
    return which_.has_tag() ? request_.tracked().launches().empty() || (final_ && !jobs_.empty())
                            : reached_ && memory_.start_time() != 0 && !memory_.running();
  }

  // Ray no longer tells whose the workers of a deleted job are.
  bool WasDeletedUnknown() const {
    if (which_.has_id())
      return memory_.start_time() != 0 && jobs_.empty() && memory_.own_ids().empty();
    return std::ranges::any_of(request_.tracked().launches(), [&](const wire::Launch& launch) {
      return launch.listed() && std::ranges::count(memory_.launches(), launch.id()) == 0;
    });
  }

  // On all nodes.
  Repeated<std::string> Launchers() const {
    Repeated<std::string> names = memory_.trail().launchers();
    names.MergeFrom(memory_.presumed_launchers());
    if (!reached_ || memory_.start_time() != 0) PresumeLaunchers(kDetachingLaunchers, names);
    for (const auto& [node_id, far] : memory_.far_nodes()) {
      names.MergeFrom(far.report().trail().launchers());
    }
    return names;
  }

  absl::Status Judge() {
    if (!alive_.empty()) return Found(response_, v1::Check::ALIVE, absl::StrJoin(alive_, "; "));
    if (!doubts_.empty()) return Refused(doubts_[0]);
    if (absl::Status seen = CheckInnerLaunchers(request_, Launchers(), "the Ray job"); !seen.ok()) {
      // Until then, the job may start more that has to be ended.
      response_.mutable_check()->set_permanent(final_);
      return seen;
    }
    if (!blind_.empty() && !probe_failed_ && HasEndedByItself()) {
      response_.add_warnings(Printable(blind_ + ", for what the Ray job may have left behind"));
      return Found(response_, v1::Check::GONE, "it has ended by itself");
    }
    if (!blind_.empty()) {
      response_.mutable_check()->set_permanent(reached_);
      return Refused(blind_, ", and Ray calls a job ended while its processes live; check by hand",
                     ThenConfirmGone(request_));
    }
    if (WasDeletedUnknown()) {
      response_.mutable_check()->set_permanent(true);
      return Refused("the Ray job was deleted before its workers were known; check by hand",
                     ThenConfirmGone(request_));
    }
    if (request_.settled() && !final_) return Refused("a submission may still be on its way");
    return Found(response_, v1::Check::GONE, "Ray has ended it, and no node has a process of it");
  }

  const Request& request_;
  const v1::RayJobs& which_;
  wire::RayMemory& memory_;
  wire::HelperResponse& response_;
  const RayDashboard ray_;

  // What Ray has said in this run.
  bool reached_ = false;
  Repeated<wire::RayJob> listed_;
  std::vector<wire::RayJob> jobs_;
  Repeated<wire::RayNode> nodes_;
  RayWorkers workers_;
  // Neither the part nor Ray can start anything more for the job.
  bool final_ = false;
  bool only_look_ = false;

  // What the looks have found.
  std::vector<std::string> alive_;
  std::vector<std::string> doubts_;
  std::set<std::string> unknown_ids_;
  std::set<std::string> blind_nodes_;
  std::string blind_;
  bool probe_failed_ = false;
};

}  // namespace

absl::Status DriveRayJobs(const Request& request, wire::HelperResponse& response) {
  HideShims();
  wire::RayMemory memory;
  if (!memory.ParseFromString(response.memory()) || !memory.has_server()) {
    ASSIGN_OR_RETURN(*memory.mutable_server(), FindRayServer("ray", {}));
  }
  RayDriver driver(request, memory, response);
  const bool ladder = request.rung() == Request::SIGNAL || request.rung() == Request::KILL;
  absl::Status status = memory.has_own_cluster() ? WatchOwnCluster(request, memory, response)
                        : ladder                 ? driver.Advance()
                                                 : driver.FindJobs();
  response.set_memory(memory.SerializeAsString());
  return status;
}

bool HasLeftNothing(const wire::RayServer& server, const std::string& submission_id) {
  Request request;
  request.set_rung(Request::WATCH);
  request.set_settled(true);
  request.mutable_tracked()->mutable_resource()->mutable_ray_jobs()->set_id(submission_id);
  wire::RayMemory memory;
  *memory.mutable_server() = server;
  for (const BootTime give_up = BootNow() + kLongestLookAtReturn;;
       absl::SleepFor(absl::Milliseconds(200))) {
    wire::HelperResponse response;
    const absl::Status status = RayDriver(request, memory, response).Advance();
    if (status.ok() && response.check().result() == v1::Check::GONE) return true;
    if (response.check().permanent() || BootNow() >= give_up) return false;
  }
}

}  // namespace allstop::resources

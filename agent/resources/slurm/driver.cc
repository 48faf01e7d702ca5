#include "agent/resources/slurm/driver.h"

#include <algorithm>
#include <deque>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/matching.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/search_path.h"
#include "agent/resources/shared/stamps.h"
#include "agent/resources/slurm/shim.h"
#include "agent/resources/slurm/step_signals.h"
#include "common/base/find.h"
#include "common/base/path.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

// The controller serves a whole cluster, and every task of a large cancel asks it at once.
constexpr absl::Duration kLookInterval = absl::Milliseconds(500);
// Each scancel of a step fetches all of the cluster's jobs.
constexpr absl::Duration kKillInterval = absl::Seconds(3);
// Slurm takes longer than this to start a job, give up on its node and requeue it.
constexpr absl::Duration kShortestRun = absl::Seconds(2);
constexpr absl::Duration kTimeForOwnSteps = absl::Seconds(3);
constexpr absl::Duration kTimeForLooks = absl::Seconds(1);
// MUNGE refuses messages beyond that.
constexpr absl::Duration kMostClockSkew = absl::Minutes(5);
// At once. Each is an srun.
constexpr size_t kMostVisits = 64;

// The components of a heterogeneous step, JOB.STEP+N, are signalled as one.
std::string WholeStep(const SlurmStep& step) {
  return step.id.substr(0, step.id.find('+', step.id.find('.')));
}

}  // namespace

SlurmDriver::SlurmDriver(const wire::HelperRequest& request, wire::HelperResponse& response,
                         Slurm::Label label, bool made_by_srun)
    : request_(request),
      killing_(request.rung() == wire::HelperRequest::KILL),
      response_(response),
      slurm_({request.tracked().program().begin(), request.tracked().program().end()}, label),
      nodes_(slurm_, memory_, made_by_srun) {}

absl::Status SlurmDriver::Drive() {
  // These are the user's default filters, and could hide a job or a step.
  UnsetSlurmVariables({"SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_"});
  HideShims();
  if (!memory_.ParseFromString(response_.memory())) memory_.Clear();
  if (request_.rung() == wire::HelperRequest::ATTACH) {
    RETURN_IF_ERROR(Attach());
  } else if (OnlySeeksMatch(request_)) {
    return FindOwnSteps().status();
  } else if (request_.rung() == wire::HelperRequest::WATCH) {
    RETURN_IF_ERROR(FindJobs());
    PresumeLaunchersOfCutOffJobs();
  } else if (request_.rung() == wire::HelperRequest::NOTIFY) {
    return Notify();
  } else if ((killing_ || request_.rung() == wire::HelperRequest::SIGNAL) && !RepeatLastAnswer()) {
    response_.clear_memory();
    // A handler may have started a launcher during the grace.
    if (killing_ && memory_.look_rung() != request_.rung()) memory_.clear_searched();
    if (const absl::Status status = Advance(); !status.ok()) {
      Found(response_, v1::Check::UNKNOWN, status.message()).IgnoreError();
      // If one of Slurm's commands is not installed, no later look can do better either.
      response_.mutable_check()->set_permanent(absl::IsDataLoss(status) ||
                                               absl::IsNotFound(status));
    }
    memory_.set_look_time(Stamp());
    memory_.set_look_rung(request_.rung());
    memory_.set_look_settled(request_.settled());
    memory_.set_look_response(response_.SerializeAsString());
  }
  response_.set_memory(memory_.SerializeAsString());
  return absl::OkStatus();
}

// Slurm's own signal would kill the processes that do not handle it.
absl::Status SlurmDriver::Notify() {
  ASSIGN_OR_RETURN(const std::vector<SlurmStep> steps, FindOwnSteps());
  const std::set<std::string> reached = SignalOnTheirNodes(steps);
  for (const SlurmStep& step : steps) {
    if (reached.contains(step.id)) continue;
    return Refused("Allstop cannot run on the nodes of step ", step.id);
  }
  return absl::OkStatus();
}

std::set<std::string> SlurmDriver::SignalOnTheirNodes(const std::vector<SlurmStep>& steps) {
  v1::StopPolicy policy = request_.policy();
  const bool notice = request_.rung() == wire::HelperRequest::NOTIFY;
  if (!notice && policy.signal_to() != v1::StopPolicy::AUTO) policy.clear_signal();
  return VisitNodes(steps, policy);
}

std::set<std::string> SlurmDriver::VisitNodes(const std::vector<SlurmStep>& steps,
                                              const v1::StopPolicy& policy) {
  std::set<std::string> reached;
  // It takes an srun for each job, and a large array would use up the grace.
  BootTime give_up = BootNow() + kTimeForOwnSteps;
  if (policy.signal().empty()) {
    const absl::Duration share = killing_ ? kNever : FromProto(policy.grace()) / 6;
    give_up = looks_end_at_ = std::min(looks_end_at_, BootNow() + std::min(kTimeForLooks, share));
  }
  std::deque<std::pair<std::vector<SlurmStep>, std::function<StepSignals()>>> visits;
  auto job = jobs_.begin();
  size_t searched = 0;
  while (true) {
    for (; job != jobs_.end() && visits.size() < kMostVisits && BootNow() < give_up; ++job) {
      std::vector<SlurmStep> of_job = steps;
      std::erase_if(of_job, [&](const SlurmStep& step) { return !step.IsOf(*job); });
      if (!of_job.empty()) visits.emplace_back(of_job, SignalOnNodes(slurm_, *job, of_job, policy));
    }
    if (visits.empty()) break;
    const auto& [of_job, finish] = visits.front();
    StepSignals sent = finish();
    response_.set_signalled_count(response_.signalled_count() + sent.count);
    reached.merge(sent.reached);
    if (OwnsAllSteps()) sent.launchers.erase("srun");
    for (const std::string& name : sent.launchers) AddOnce(*memory_.mutable_launchers(), name);
    for (size_t i = 0; sent.searched && i < of_job.size(); ++i) {
      memory_.add_searched(of_job[i].id);
      AddOnce(*memory_.mutable_searched_steps(), of_job[i].id);
    }
    for (const SlurmJob& one : jobs_) {
      if (sent.searched && of_job[0].IsOf(one)) AddOnce(*memory_.mutable_searched_jobs(), one.id);
    }
    searched += sent.searched ? of_job.size() : 0;
    visits.pop_front();
  }
  if (searched < steps.size() && request_.rung() != wire::HelperRequest::NOTIFY) {
    Presume(kWaitingLaunchers);
  }
  return reached;
}

void SlurmDriver::Presume(const char* variable) {
  PresumeLaunchers(variable, *memory_.mutable_launchers());
}

// Whether an srun or sbatch has died of a signal, or its tasks have, with no look into its work.
bool SlurmDriver::HasUnsearchedLaunch() const {
  const auto is_call = [](const wire::Launch& launch) { return launch.submit_time() == 0; };
  return std::ranges::count_if(request_.tracked().launches(), is_call) >
         memory_.searched_steps_size();
}

// One that has been requeued lists no nodes.
bool SlurmDriver::HasRun(const SlurmJob& job) const {
  return !nodes_.FirstNodesOf(job, job.nodes).empty();
}

void SlurmDriver::PresumeLaunchersOfCutOffJobs() {
  for (const SlurmJob& job : jobs_) {
    const bool cut_off =
        job.state == "PENDING" || (job.IsOver() && !In(job.state, "COMPLETED FAILED"));
    if (HasRun(job) && cut_off && std::ranges::count(memory_.searched_jobs(), job.id) == 0) {
      Presume(kWaitingLaunchers);
    }
  }
}

void SlurmDriver::SearchOnce(std::vector<SlurmStep> steps) {
  const std::set<std::string> searched(memory_.searched().begin(), memory_.searched().end());
  std::erase_if(steps, [&](const SlurmStep& step) { return searched.contains(step.id); });
  v1::StopPolicy only_look;
  if (!killing_) *only_look.mutable_grace() = request_.policy().grace();
  VisitNodes(steps, only_look);
  for (const SlurmStep& step : steps) AddOnce(*memory_.mutable_searched(), step.id);
}

bool SlurmDriver::RepeatLastAnswer() {
  wire::HelperResponse last;
  if (Since(memory_.look_time()) >= kLookInterval || memory_.look_rung() != request_.rung() ||
      memory_.look_settled() != request_.settled() ||
      !last.ParseFromString(memory_.look_response())) {
    return false;
  }
  // A GONE that counts has to rest on a look of its own.
  if (last.check().result() == v1::Check::GONE && request_.settled()) return false;
  last.clear_signalled_count();
  response_.MergeFrom(last);
  return true;
}

bool SlurmDriver::HasTag(const std::string& label, const std::string& tag) {
  return absl::StrContains(label + " ", "@" + tag + " ") ||
         absl::StrContains(label, "@" + tag + "@");
}

absl::Status SlurmDriver::FindTaggedJobs(const std::string& tag) {
  const int64_t list_time = Stamp();
  ASSIGN_OR_RETURN(jobs_, slurm_.OwnJobs());
  // Only the first component of a job may have the tag, and a running job can change its label.
  std::set<std::string> ours(memory_.families().begin(), memory_.families().end());
  for (const SlurmJob& job : jobs_) {
    if (HasTag(job.label, tag)) ours.insert(job.Family());
  }
  std::erase_if(jobs_, [&](const SlurmJob& job) { return !ours.contains(job.Family()); });
  return FollowJobs(list_time);
}

absl::Status SlurmDriver::FindNamedJobs(const std::string& id) {
  const int64_t list_time = Stamp();
  ASSIGN_OR_RETURN(jobs_, slurm_.Named(id));
  // Nothing watches a named job, so it may have been requeued off a node that no list has shown.
  const bool first = memory_.list_time() == 0;
  if (first || Since(memory_.list_time()) >= kShortestRun) {
    ASSIGN_OR_RETURN(const int64_t restarts, slurm_.Restarts(id));
    if (!first && restarts > memory_.restarts()) {
      RETURN_IF_ERROR(nodes_.RememberThoseLostWithin(Since(memory_.list_time())));
    }
    memory_.set_restarts(restarts);
  }
  return FollowJobs(list_time);
}

// The controller purges a job MinJobAge after its end. If two lists are further apart than that, a
// job may have run between them, on nodes that no list has shown.
absl::Status SlurmDriver::FollowJobs(int64_t list_time) {
  nodes_.FollowOwnJobs(jobs_, /*judge=*/!request_.settled());
  std::set<std::string> listed;
  std::set<std::string> arrays;
  std::set<std::string> unplaced;
  for (const SlurmJob& job : jobs_) {
    listed.insert(job.Family());
    if (absl::StrContains(job.alias, '_')) arrays.insert(job.Family());
    if (!job.IsOver() && nodes_.FirstNodesOf(job).empty()) unplaced.insert(job.Family());
  }
  int64_t seen = memory_.family_count();
  for (const std::string& family : listed) {
    if (std::ranges::count(memory_.families(), family) == 0) ++seen;
  }
  int64_t submitted = 0;
  int64_t last_time = memory_.list_time();
  bool may_have_missed = std::ranges::any_of(memory_.unplaced(), [&](const std::string& family) {
    return !listed.contains(family) || arrays.contains(family);
  });
  for (const wire::Launch& launch : request_.tracked().launches()) {
    if (launch.id() == 0) may_have_missed = true;  // The keeper has lost count.
    if (launch.submit_time() != 0) ++submitted;
    if (last_time == 0) last_time = launch.submit_time();
  }
  if (may_have_missed || seen < submitted) {
    if (!memory_.has_min_job_age()) {
      ASSIGN_OR_RETURN(const absl::Duration age, slurm_.Setting("MinJobAge"));
      memory_.set_min_job_age(absl::ToInt64Seconds(age));
    }
    if (memory_.min_job_age() != 0 && Since(last_time) >= absl::Seconds(memory_.min_job_age())) {
      RETURN_IF_ERROR(nodes_.RememberThoseLostWithin(Since(last_time)));
    }
  }
  memory_.set_list_time(list_time);
  memory_.set_family_count(seen);
  memory_.mutable_families()->Assign(listed.begin(), listed.end());
  memory_.mutable_unplaced()->Assign(unplaced.begin(), unplaced.end());
  return absl::OkStatus();
}

// Through the controller, a node that hangs holds up neither the call nor the other nodes.
void SlurmDriver::Cancel(Argv options, const Argv& ids) {
  if (ids.empty()) return;
  options.insert(options.begin(), "--ctld");
  options.insert(options.end(), ids.begin(), ids.end());
  const absl::Status status = slurm_.Ask("scancel", options).status();
  if (!status.ok()) trouble_ = MessageOf(status);
}

void SlurmDriver::Signal(const std::vector<SlurmStep>& steps) {
  if (Since(memory_.kill_time()) >= kKillInterval) memory_.clear_killed();
  auto& done = killing_ ? *memory_.mutable_killed() : *memory_.mutable_signalled();
  std::set<std::string> known(done.begin(), done.end());
  Argv ids;
  std::vector<SlurmStep> due;
  for (const SlurmStep& step : steps) {
    if (!known.insert(WholeStep(step)).second) continue;
    ids.push_back(WholeStep(step));
    due.push_back(step);
  }
  if (ids.empty()) return;
  if (killing_) {
    SearchOnce(due);
    trouble_.clear();
    Cancel({"--signal=KILL"}, ids);
    if (!trouble_.empty()) return;
    memory_.set_kill_time(Stamp());
  } else {
    const std::set<std::string> reached = SignalOnTheirNodes(due);
    Argv rest = ids;
    std::erase_if(rest, [&](const std::string& id) { return reached.contains(id); });
    // Even a call that fails may have reached some, and none may get it twice.
    Cancel({"--signal=" + request_.policy().signal()}, rest);
    Cancel({"--signal=CONT"}, rest);
  }
  done.Add(ids.begin(), ids.end());
}

bool SlurmDriver::WasSignalled(const SlurmStep& step) const {
  return std::ranges::count(memory_.signalled(), WholeStep(step)) > 0;
}

void SlurmDriver::WithdrawPendingJobs() {
  Argv ids;
  Argv tasks;
  for (const SlurmJob& job : jobs_) {
    if (job.state != "PENDING") continue;
    const bool one_task = absl::StrContains(job.alias, '_') && !absl::StrContains(job.alias, '[');
    one_task ? tasks.push_back(job.alias) : ids.push_back(job.id);
  }
  Cancel({"--state=PENDING"}, ids);
  // With that filter, scancel would withdraw all pending tasks of the array.
  Cancel({"--quiet"}, tasks);
}

void SlurmDriver::NameAlive(const std::string& resource, const std::string& what) {
  if (response_.survivors_size() == kMostSurvivors) return;
  alive_.push_back(what);
  v1::Process& survivor = *response_.add_survivors();
  survivor.set_name(Printable(what));
  survivor.set_resource(Printable(resource));
}

// A site's plugin or wrapper may rewrite a job's name or comment. So a submission that no list has
// shown has either failed, or lost its tag. What may be its job is not signalled, since the session
// can have others.
absl::Status SlurmDriver::CheckNoTagWasLost() const {
  int64_t submitted = 0;
  std::set<std::string> sessions;
  absl::Duration oldest;
  for (const wire::Launch& launch : request_.tracked().launches()) {
    if (launch.submit_time() == 0) continue;
    ++submitted;
    sessions.insert(absl::StrCat(launch.session()));
    oldest = std::max(oldest, Since(launch.submit_time()));
  }
  // A job of sbatch is looked for by its LaunchMark.
  if (memory_.family_count() >= submitted || BaseName(request_.tracked().program(0)) == "sbatch") {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Argv ids,
                   slurm_.UntaggedAllocations(sessions, absl::Now() - oldest - kMostClockSkew));
  if (ids.empty()) return absl::OkStatus();
  return Refused("the Slurm job ", ids[0], " may be the part's, with its tag rewritten; if so, `",
                 "scancel ", ids[0], "` ends it");
}

absl::Status SlurmDriver::Judge(const std::string& allocated, const std::string& evidence) {
  if (!alive_.empty()) {
    if (!trouble_.empty()) alive_.push_back(trouble_);
    return Found(response_, v1::Check::ALIVE, absl::StrJoin(alive_, "; "));
  }
  if (request_.settled()) {
    RETURN_IF_ERROR(nodes_.Check(jobs_, allocated));
    RETURN_IF_ERROR(CheckNoTagWasLost());
  }
  PresumeLaunchersOfCutOffJobs();
  if (jobs_.empty() ||
      std::ranges::any_of(jobs_, [this](const SlurmJob& job) { return HasRun(job); })) {
    Presume(kDetachingLaunchers);
    if (request_.settled() && HasUnsearchedLaunch()) Presume(kWaitingLaunchers);
  }
  if (const absl::Status seen = CheckInnerLaunchers(request_, memory_.launchers(), "a Slurm task");
      !seen.ok()) {
    return request_.settled() ? absl::DataLossError(seen.message()) : seen;
  }
  return Found(response_, v1::Check::GONE, evidence + ", and has given up on none of its nodes");
}

}  // namespace allstop::resources

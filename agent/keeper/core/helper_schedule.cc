#include "agent/keeper/core/helper_schedule.h"

#include <algorithm>

#include "agent/keeper/core/resource_checks.h"
#include "common/model/resources.h"

namespace allstop::agent {
namespace {

using Request = wire::HelperRequest;
using Stage = ResourceEntry::Stage;

// Shorter than the agent's patience with a keeper that is late to kill.
constexpr absl::Duration kSurveyPatience = absl::Milliseconds(500);
constexpr absl::Duration kShortestPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(1);
// Well below the five minutes for which Slurm keeps a job that has ended.
constexpr absl::Duration kLongestWatchPause = absl::Seconds(30);
// On a busy machine, starting dozens of helpers in one pass would hold up the ladder.
constexpr absl::Duration kLongestPass = absl::Milliseconds(50);

}  // namespace

HelperSchedule::HelperSchedule(const wire::KeeperSetup& setup, size_t most_runs, ResourceList& list,
                               Leftovers& leftovers, KeeperTasks& tasks)
    : setup_(setup),
      most_runs_(most_runs),
      list_(list),
      leftovers_(leftovers),
      tasks_(tasks),
      policy_(setup.stop_policy()) {}

bool HelperSchedule::Survey(BootTime now) {
  const bool first = !survey_until_;
  if (first) survey_until_ = now + kSurveyPatience;
  bool surveying = false;
  for (ResourceEntry& entry : list_.entries()) {
    if (entry.moot) continue;
    const bool needs_survey = IsClaim(entry.resource()) || entry.tracked.needs_survey();
    if (first && !entry.look && needs_survey) {
      if (entry.run_rung == Request::WATCH) list_.EndRun(entry);
      entry.look = Request::SURVEY;
    }
    surveying = surveying || entry.look == Request::SURVEY;
  }
  if (!surveying || now >= *survey_until_) return true;
  wake_at_ = *survey_until_;
  return false;
}

void HelperSchedule::OnLadderBegun() {
  if (!rung_) rung_ = Request::SIGNAL;
}

void HelperSchedule::OnSignal(const v1::StopPolicy& policy) {
  policy_ = policy;
  had_grace_ = true;
}

bool HelperSchedule::RunsAmongLeftovers() const {
  return std::ranges::any_of(list_.entries(), [](const ResourceEntry& entry) {
    return entry.run && entry.stage <= Stage::kHooks;
  });
}

bool HelperSchedule::MayBeSaving() const {
  return std::ranges::any_of(list_.entries(), [](const ResourceEntry& entry) {
    if (entry.stage != Stage::kMadeByJob || entry.finished() || entry.tracked.has_inner_part()) {
      return false;
    }
    const bool answered = entry.run_rung == Request::SIGNAL && entry.pause > absl::ZeroDuration();
    return !answered || entry.last_result() == v1::Check::ALIVE;
  });
}

void HelperSchedule::OnAnswering(RunId run) {
  if (ResourceEntry* entry = EntryOf(run)) entry->run_answering = true;
}

void HelperSchedule::OnAnswer(BootTime now, RunId run,
                              const absl::StatusOr<wire::HelperResponse>& answer,
                              v1::Receipt& receipt) {
  ResourceEntry* entry = EntryOf(run);
  if (entry == nullptr) return;
  entry->run.reset();
  entry->pause = std::clamp(entry->pause * 3 / 2, kShortestPause, kLongestPause);
  entry->next_run = now + entry->pause;
  RecordAnswer(*entry, answer, receipt);
  list_.OnAnswer(*entry, answer.ok());
}

ResourceEntry* HelperSchedule::EntryOf(RunId run) {
  const auto found = std::ranges::find(list_.entries(), std::optional(run), &ResourceEntry::run);
  return found == list_.entries().end() ? nullptr : &*found;
}

void HelperSchedule::BeginPass() {
  next_entry_ = 0;
  pass_began_.reset();
  wake_at_ = kNever;
}

bool HelperSchedule::Continue(BootTime now) {
  if (!pass_began_) pass_began_ = now;
  if (next_entry_ >= list_.entries().size()) return false;
  ResourceEntry& entry = list_.entries()[next_entry_++];
  EndOutdatedRun(entry);
  if (entry.run || entry.finished() || !MayRun(entry)) return true;
  if (now - *pass_began_ > kLongestPass) {
    wake_at_ = *pass_began_;
  } else if (const std::optional<Rung> rung = DueRung(now, entry)) {
    Start(entry, *rung);
  }
  return true;
}

void HelperSchedule::EndOutdatedRun(ResourceEntry& entry) {
  // A hook or an engine that is slow over the signal must not put off the kill. But hooks begin
  // their answer only once nothing is left to kill, and what follows is their cleanup.
  const bool cleans_up = entry.stage == Stage::kHooks && entry.run_answering;
  // The last check of a device kills nothing of the part's, and may have signalled strays.
  const bool only_checks = entry.stage == Stage::kClaims && entry.run_settled;
  if (entry.run && entry.run_rung == Request::SIGNAL && killing() && !cleans_up && !only_checks) {
    entry.cut_short = entry.last_result() != v1::Check::UNKNOWN;
    if (entry.stage == Stage::kHooks) leftovers_.FindPastShimsOnce();
    list_.EndRun(entry);
  }
  if (!rung_) return;
  if (entry.run_rung == Request::WATCH || entry.run_rung == Request::NOTIFY) list_.EndRun(entry);
  if (entry.look == Request::NOTIFY) entry.look.reset();
}

// One that has to wait needs no timer, since the ladder and the end of any run wake the keeper.
bool HelperSchedule::MayRun(const ResourceEntry& entry) const {
  const auto is_running = [](const ResourceEntry& one) { return one.run.has_value(); };
  if (static_cast<size_t>(std::ranges::count_if(list_.entries(), is_running)) > most_runs_) {
    return false;
  }
  // An inner part's resource is its own keeper's business for as long as that keeper may live.
  if (entry.tracked.has_inner_part() && !entry.settled && !killing()) {
    return entry.look == Request::NOTIFY;
  }
  // What the last run has left behind has to die before the next one starts.
  if (entry.stage <= Stage::kHooks && entry.settled && killing() && leftovers_.dying())
    return false;
  // The same goes for what hooks have made, except that a resource which cannot be killed must not
  // keep the kill hook from its first run.
  const auto may_be_dying = [&](const ResourceEntry& other) {
    const bool alive = other.last_result() == v1::Check::ALIVE;
    return other.stage == Stage::kMadeByHooks &&
           (other.run || (alive && entry.run_rung == Request::KILL));
  };
  if (entry.stage == Stage::kHooks && killing() &&
      std::ranges::any_of(list_.entries(), may_be_dying)) {
    return false;
  }
  // What a hook has made is left alone for as long as the hook may be using it.
  return entry.stage != Stage::kMadeByHooks || entry.look ||
         (!RunsAmongLeftovers() && (entry.settled || killing()));
}

std::optional<Rung> HelperSchedule::DueRung(BootTime now, ResourceEntry& entry) {
  if (entry.look) return entry.look;
  if (rung_) {
    // A device has nothing to signal. So a run right after its survey would learn nothing new, and
    // would hold up the one that counts.
    const bool just_surveyed = entry.stage == Stage::kClaims && entry.run_rung == Request::SURVEY;
    const bool has_news =
        (entry.run_rung != *rung_ && !just_surveyed) || (entry.settled && !entry.run_settled);
    if (has_news) entry.pause = {};
    if (has_news || now >= entry.next_run) return rung_;
    wake_at_ = std::min(wake_at_, entry.next_run);
  } else if (entry.tracked.watched() ||
             (entry.unclaimed && list_.has_started() && entry.run_rung != Request::WATCH)) {
    // One look tells a check that the part has not asked for what was there before the part.
    if (!entry.next_watch) entry.next_watch = now + kLongestPause;
    if (now >= *entry.next_watch) {
      const absl::Duration longest = entry.tracked.has_watch_interval()
                                         ? FromProto(entry.tracked.watch_interval())
                                         : kLongestWatchPause;
      entry.watch_pause = std::max(std::min(entry.watch_pause * 2, longest), kLongestPause);
      entry.next_watch = now + entry.watch_pause;
      return Request::WATCH;
    }
    wake_at_ = std::min(wake_at_, *entry.next_watch);
  }
  return std::nullopt;
}

void HelperSchedule::Start(ResourceEntry& entry, Rung rung) {
  entry.run = ++last_run_;
  entry.run_rung = rung;
  entry.run_settled = entry.settled && !entry.look;
  entry.run_answering = false;
  const bool contained =
      entry.stage <= Stage::kHooks && (rung == Request::SIGNAL || rung == Request::KILL);
  if (contained) {
    leftovers_.Expect();
    VoidWhatHooksMade(entry);
  }
  wire::HelperRequest request = RequestFor(entry);
  const bool runs_hooks =
      contained && TraitsOf(request.tracked().resource()).role == ResourceTraits::Role::kCommands;
  tasks_.emplace_back(StartHelper{last_run_, std::move(request), contained, runs_hooks});
}

// The run that is starting may make these resources again.
void HelperSchedule::VoidWhatHooksMade(const ResourceEntry& starting) {
  for (ResourceEntry& made : list_.entries()) {
    if (made.stage != Stage::kMadeByHooks) continue;
    made.gone = made.run_settled = false;
    // It is not looked at again before the hook ends, so it cannot be called a survivor meanwhile.
    if (starting.stage == Stage::kHooks && made.last_result() == v1::Check::ALIVE)
      made.last.Clear();
  }
}

wire::HelperRequest HelperSchedule::RequestFor(const ResourceEntry& entry) const {
  Request request;
  wire::TrackedResource& tracked = *request.mutable_tracked() = entry.tracked;
  if (entry.unclaimed) *tracked.mutable_account() = list_.job().account();
  request.set_account_is_lost(entry.unclaimed && !setup_.has_command() &&
                              !list_.job().has_account());
  if (!tracked.has_exec_context()) *tracked.mutable_exec_context() = list_.job().exec_context();
  const bool own = !tracked.has_inner_part();
  if (own) {
    for (const auto& [name, value] : setup_.job_environment()) {
      tracked.mutable_exec_context()->add_environment(absl::StrCat(name, "=", value));
    }
  }
  request.set_rung(entry.run_rung);
  request.set_had_grace(own && had_grace_ && !entry.cut_short);
  if (entry.run_rung == Request::NOTIFY) {
    request.mutable_policy()->set_signal(entry.notice);
  } else {
    *request.mutable_policy() = policy_;
  }
  request.set_settled(entry.run_settled);
  request.set_unclaimed(entry.unclaimed);
  request.set_job_id(own ? setup_.job_id() : tracked.inner_part().job_id());
  request.set_standalone(setup_.standalone());
  *request.mutable_no_follow() = setup_.no_follow();
  request.set_runtime_directory(setup_.runtime_directory());
  return request;
}

}  // namespace allstop::agent

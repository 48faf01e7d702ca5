#include <unistd.h>

#include <map>

#include "absl/strings/str_join.h"
#include "cli/client/job_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/hints.h"
#include "cli/output/job_table.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/cancel_request.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

// Without --timeout, the wait ends when nothing is left to try, or this long after the grace.
constexpr absl::Duration kAfterGrace = absl::Minutes(5);
// Without --timeout, how long head and agents may all be silent in mid-wait.
constexpr absl::Duration kSilence = absl::Seconds(10);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
constexpr size_t kMostNamed = 20;

absl::Duration Slice() { return ProgressIsLive() ? absl::Milliseconds(150) : absl::Seconds(2); }

std::vector<std::string> IdsOf(const Repeated<v1::Job>& jobs) {
  std::vector<std::string> ids;
  for (const v1::Job& job : jobs) ids.push_back(job.id());
  return ids;
}

void CancelExactly(v1::CancelJobsRequest& request, const std::vector<std::string>& ids) {
  request.clear_label_selector();
  request.clear_filter();
  request.mutable_job_ids()->Assign(ids.begin(), ids.end());
}

// Labels alone go where every release's servers look for them.
void PreferLabelSelector(v1::CancelJobsRequest& request) {
  v1::JobFilter rest = request.filter();
  rest.clear_labels();
  if (rest.ByteSizeLong() > 0) return;
  *request.mutable_label_selector() = request.filter().labels();
  request.clear_filter();
}

// "2 jobs (a, b)". A person at a terminal is first shown whose they are.
std::string ListForQuestion(const Repeated<v1::Job>& jobs) {
  if (!jobs.empty() && isatty(STDIN_FILENO) == 1)
    WriteAll(STDERR_FILENO, Table(JobRows(jobs))).IgnoreError();
  std::vector<std::string> ids = IdsOf(jobs);
  if (ids.size() > kMostNamed) {
    ids.resize(kMostNamed);
    ids.emplace_back("...");
  }
  return absl::StrCat(Count(jobs.size(), "job"), " (", absl::StrJoin(ids, ", "), ")");
}

absl::Duration LongestGrace(const Repeated<v1::Job>& jobs) {
  absl::Duration longest;
  for (const v1::Job& job : jobs)
    longest = std::max(longest, FromProto(job.cancel_policy().grace()));
  return longest;
}

// Follows an accepted cancel by repeating it, which also carries it to nodes that an agent could
// not reach before. `all` keeps the latest word on each job.
absl::Status Watch(JobSource& client, const CancelOptions& options, BootTime start,
                   v1::CancelJobsResponse& all) {
  const BootTime deadline =
      start + options.timeout.value_or(LongestGrace(all.jobs()) + kAfterGrace);
  v1::CancelJobsRequest request = options.request;
  for (BootTime heard = BootNow();;) {
    std::vector<std::string> open;
    for (const v1::Job& job : all.jobs()) {
      if (options.timeout ? !IsFinal(job.state()) : !IsFinalOrStalled(job))
        open.push_back(job.id());
    }
    if (open.size() > kMaxJobIds) open.resize(kMaxJobIds);
    if (open.empty() || BootNow() >= deadline) return absl::OkStatus();
    ShowProgress(ProgressLine(all.jobs()), BootNow() - start);

    CancelExactly(request, open);
    const auto response = client.Cancel(request, {Slice(), deadline});
    if (!response.ok() && !IsPassing(response.status())) return response.status();
    if (!response.ok() || response->jobs().empty()) {
      if (!options.timeout && BootNow() - heard > kSilence) {
        Note("giving up the wait: ",
             response.ok() ? "nobody knows the job" : response.status().message());
        return absl::OkStatus();
      }
      RETURN_IF_ERROR(client.Sleep(kRetryDelay));
      continue;
    }
    heard = BootNow();
    all.set_store_error(response->store_error());
    all.set_relay_node(response->relay_node());
    std::map<std::string, const v1::Job*> fresh;
    for (const v1::Job& job : response->jobs()) fresh[job.id()] = &job;
    for (v1::Job& job : *all.mutable_jobs()) {
      if (fresh.contains(job.id())) job = *fresh[job.id()];
    }
  }
}

int ExitCodeFor(const v1::CancelJobsResponse& response, bool waited, bool dry_run) {
  bool unconfirmed = !response.unsearched_nodes().empty();
  for (const v1::Job& job : response.jobs()) {
    if (IsFinal(job.state())) continue;
    if (!waited) {
      // It went out, but is not safe.
      if (!response.store_error().empty() && !dry_run) return kError;
      continue;
    }
    unconfirmed = true;
    for (const v1::Part& part : job.parts()) {
      if (HasSurvivors(part.outcome(), part.receipt())) return kSurvivors;
    }
    for (const v1::OffNodePart& part : job.off_node_parts()) {
      if (HasSurvivors(part.outcome(), part.receipt())) return kSurvivors;
    }
  }
  if (unconfirmed) return kUnconfirmed;
  return response.not_found_job_ids().empty() ? kOk : kNoSuchJob;
}

void NoteUnknown(const JobContext& context, const v1::CancelJobsResponse& all, bool dry_run) {
  const auto& unknown = all.not_found_job_ids();
  const bool barred = context.session != nullptr && !dry_run && !context.jobs.asked_agents() &&
                      all.unsearched_nodes().empty() && all.store_error().empty();
  Note(NoSuchJobs({unknown.begin(), unknown.end()}).message(),
       barred ? " (and now none can start under that id)" : "",
       context.session == nullptr ? " (among your own on this node)" : "",
       SuggestJob(context.jobs, unknown[0]));
}

int Report(const JobContext& context, const CancelOptions& options,
           const v1::CancelJobsResponse& all) {
  const bool dry_run = options.request.dry_run();
  if (context.json) {
    PrintJson(all);
  } else {
    for (const v1::Job& job : all.jobs()) {
      if (IsFinal(job.state()) || !(dry_run || options.detach)) {
        Print(Receipt(job));
      } else {
        Print(dry_run ? absl::StrCat("would cancel ", job.id(),
                                     job.spec().nodes().empty() ? "" : " on " + job.spec().nodes(0),
                                     "\n")
                      : absl::StrCat("accepted the cancel of ", job.id(), "\n"));
      }
    }
  }
  const auto& unknown = all.not_found_job_ids();
  if (!unknown.empty()) NoteUnknown(context, all, dry_run);
  if (all.jobs().empty() && unknown.empty()) {
    Note("no unfinished job ", options.request.has_filter() ? "matches" : "has those labels");
  }
  if (!all.unsearched_nodes().empty()) {
    Note(ShowHosts({all.unsearched_nodes().begin(), all.unsearched_nodes().end()}),
         " could not be searched, and may hold jobs that were not found");
  }
  if (!all.store_error().empty() && !dry_run) {
    Note("the cancel went out, but could not be stored: ", all.store_error());
  }
  const bool waited = !options.detach && !dry_run;
  const auto is_open = [](const v1::Job& job) { return !IsFinal(job.state()); };
  if (waited && std::any_of(all.jobs().begin(), all.jobs().end(), is_open)) {
    Note(
        "the cancel stands and is still being carried out. `allstop wait` follows it; for a node ",
        "that will not come back, see `allstop set fence` and `allstop node confirm-off`, and for ",
        "what cannot be checked, `allstop confirm-gone`");
  }
  NoteAboutOwners(context.jobs, options.request.filter().owners(), !all.jobs().empty());
  if (!unknown.empty() && !all.store_error().empty() && !dry_run) return kError;
  // A script that has lost its config file must not take this for the whole cluster's word.
  if (context.session == nullptr && all.jobs().empty() && all.unsearched_nodes().empty() &&
      !options.request.filter().all()) {
    return kNoSuchJob;
  }
  return ExitCodeFor(all, waited, dry_run);
}

// Asks, unless given -y. Returns the matches if exactly those are to be cancelled.
absl::StatusOr<std::optional<v1::CancelJobsResponse>> AgreeOnJobs(JobSource& client,
                                                                  const CancelOptions& options) {
  v1::CancelJobsRequest preview = options.request;
  // A cancel changes its jobs' state, so a repeat after a lost answer would no longer select them.
  const bool by_state = !preview.filter().states().empty();
  if (!preview.job_ids().empty() || preview.dry_run() || (options.yes && !by_state))
    return std::nullopt;
  preview.set_dry_run(true);
  ASSIGN_OR_RETURN(const v1::CancelJobsResponse matches, client.Cancel(preview, {}));
  // The head may have accepted a job that no agent knows. Only the filter can stop that one.
  const bool needs_filter = client.asked_agents();
  if (needs_filter && !options.yes) {
    RETURN_IF_ERROR(Confirm(absl::StrCat(
        "Cancel ", matches.jobs().empty() ? "" : ListForQuestion(matches.jobs()) + " and ",
        "any job ", preview.has_filter() ? "that matches and" : "with those labels that",
        " has yet to reach its nodes? The head does not answer.")));
  }
  if (needs_filter && !by_state) return std::nullopt;
  if (static_cast<size_t>(matches.jobs_size()) > kMaxJobIds) {
    return Invalid("more than ", kMaxJobIds,
                   " jobs can be cancelled only with -y, and without --state");
  }
  if (needs_filter) {
    ASSIGN_OR_RETURN(v1::CancelJobsResponse taken, client.Cancel(options.request, {}));
    const std::vector<std::string> ids = IdsOf(taken.jobs());
    for (const v1::Job& job : matches.jobs()) {
      if (std::ranges::count(ids, job.id()) == 0) *taken.add_jobs() = job;
    }
    return taken;
  }
  if (!options.yes && !matches.jobs().empty()) {
    RETURN_IF_ERROR(Confirm(absl::StrCat("Cancel ", ListForQuestion(matches.jobs()), "?")));
  }
  return matches;
}

// Whether jobs may match that the person was not asked about, and so were left alone.
bool NoteNewcomers(JobSource& client, v1::CancelJobsRequest selection,
                   const v1::CancelJobsResponse& shown) {
  selection.set_dry_run(true);
  const absl::StatusOr<v1::CancelJobsResponse> matches = client.Cancel(selection, {});
  const bool is_blind = !matches.ok() || !matches->unsearched_nodes().empty();
  if (is_blind) Note("could not search every node for jobs that came after the question");
  if (!matches.ok()) return true;
  std::vector<std::string> ids = IdsOf(matches->jobs());
  const std::vector<std::string> known = IdsOf(shown.jobs());
  std::erase_if(ids, [&](const std::string& id) { return std::ranges::count(known, id) > 0; });
  if (!ids.empty())
    Note("not cancelled, since they came after the question: ", absl::StrJoin(ids, " "));
  return is_blind || !ids.empty();
}

}  // namespace

Result Cancel(const JobContext& context, CancelOptions options) {
  const bool selects = options.request.filter().ByteSizeLong() > 0;
  if (selects == !options.request.job_ids().empty()) {
    return Invalid("give either job ids, or filters such as --label, --owner and --node, or --all");
  }
  PreferLabelSelector(options.request);
  RETURN_IF_ERROR(CheckCancel(options.request, "", {}).status());
  if (selects && context.session == nullptr) {
    Note("without a certificate, this reaches only your own jobs on this node");
  } else if (selects && context.session->identity().role == Role::kUser) {
    Note("with a user's certificate, this reaches only your own jobs");
  }
  options.request.set_return_when_stalled(!options.timeout);
  JobSource& client = context.jobs;
  ASSIGN_OR_RETURN(const std::optional<v1::CancelJobsResponse> agreed,
                   AgreeOnJobs(client, options));
  if (agreed && agreed->jobs().empty()) return Report(context, options, *agreed);
  v1::CancelJobsRequest request = options.request;
  if (agreed) CancelExactly(request, IdsOf(agreed->jobs()));

  const BootTime start = BootNow();
  const bool wait = !options.detach && !request.dry_run();
  absl::StatusOr<v1::CancelJobsResponse> all = client.Cancel(
      request, {wait ? Slice() : absl::ZeroDuration(), start + options.timeout.value_or(kNever)});
  if (all.ok() && agreed) all->mutable_unsearched_nodes()->MergeFrom(agreed->unsearched_nodes());
  absl::Status status = all.status();
  if (all.ok() && wait) status = Watch(client, options, start, *all);
  if (absl::IsAborted(status)) {
    Note("stopped watching; a cancel that was accepted goes on, and `allstop status` shows it");
    return kInterrupted;
  }
  RETURN_IF_ERROR(status);
  if (wait) client.Unabridge(*all->mutable_jobs(), start + options.timeout.value_or(kNever));
  const int code = Report(context, options, *all);
  const bool missed_some =
      agreed && !options.yes && NoteNewcomers(client, options.request, *agreed);
  return missed_some && code == kOk ? kUnconfirmed : code;
}

}  // namespace allstop::cli

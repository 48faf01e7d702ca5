#include <map>

#include "absl/strings/str_join.h"
#include "cli/client/job_client.h"
#include "cli/commands/commands.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

// Without --timeout, the wait ends when nothing is left to try, or this long after the grace.
constexpr absl::Duration kAfterGrace = absl::Minutes(5);
// Without --timeout, how long head and agents may all be silent in mid-wait.
constexpr absl::Duration kSilence = absl::Seconds(10);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);

absl::Duration Slice() { return ProgressIsLive() ? absl::Milliseconds(150) : absl::Seconds(2); }

std::vector<std::string> IdsOf(const Repeated<v1::Job>& jobs) {
  std::vector<std::string> ids;
  for (const v1::Job& job : jobs) ids.push_back(job.id());
  return ids;
}

void CancelExactly(v1::CancelJobsRequest& request, const std::vector<std::string>& ids) {
  request.clear_label_selector();
  request.mutable_job_ids()->Assign(ids.begin(), ids.end());
}

absl::Duration LongestGrace(const Repeated<v1::Job>& jobs) {
  absl::Duration longest;
  for (const v1::Job& job : jobs)
    longest = std::max(longest, FromProto(job.cancel_policy().grace()));
  return longest;
}

// Follows an accepted cancel by repeating it, which also carries it to nodes that an agent could
// not reach before. `all` keeps the latest word on each job.
absl::Status Watch(Session& session, JobClient& client, const CancelOptions& options,
                   BootTime start, v1::CancelJobsResponse& all) {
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
      RETURN_IF_ERROR(session.Sleep(kRetryDelay));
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

int ExitCodeFor(const v1::CancelJobsResponse& response, bool waited) {
  bool unconfirmed = !response.unsearched_nodes().empty();
  for (const v1::Job& job : response.jobs()) {
    if (IsFinal(job.state())) continue;
    if (!waited) {
      if (!response.store_error().empty()) return kError;  // It went out, but is not safe.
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

int Report(const Context& context, const CancelOptions& options, const JobClient& client,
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
  if (!unknown.empty())
    Note(NoSuchJobs({unknown.begin(), unknown.end()}).message(),
         dry_run || client.asked_agents() || !all.unsearched_nodes().empty() ||
                 !all.store_error().empty()
             ? ""
             : " (and now none can start under that id)");
  if (all.jobs().empty() && unknown.empty()) Note("no unfinished job has those labels");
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
  if (!unknown.empty() && !all.store_error().empty() && !dry_run) return kError;
  return ExitCodeFor(all, waited);
}

}  // namespace

Result Cancel(const Context& context, CancelOptions options) {
  v1::CancelJobsRequest& request = options.request;
  RETURN_IF_ERROR(CheckCancel(request, "", {}).status());
  request.set_return_when_stalled(!options.timeout);
  JobClient client(context.session, context.agents);

  Repeated<std::string> unsearched;
  if (!request.label_selector().empty() && !options.yes && !request.dry_run()) {
    v1::CancelJobsRequest preview = request;
    preview.set_dry_run(true);
    ASSIGN_OR_RETURN(const v1::CancelJobsResponse matches, client.Cancel(preview, {}));
    const std::vector<std::string> ids = IdsOf(matches.jobs());
    const std::string listed =
        absl::StrCat(Count(ids.size(), "job"), " (", absl::StrJoin(ids, ", "), ")");
    if (client.asked_agents()) {
      // The head may have accepted a job that no agent knows. Only the labels can stop that one.
      RETURN_IF_ERROR(Confirm(absl::StrCat(
          "Cancel ", ids.empty() ? "" : listed + " and ",
          "any job with those labels that has yet to reach its nodes? The head does not answer.")));
    } else if (ids.empty()) {
      return Report(context, options, client, matches);
    } else {
      RETURN_IF_ERROR(Confirm(absl::StrCat("Cancel ", listed, "?")));
      CancelExactly(request, ids);
      unsearched = matches.unsearched_nodes();
    }
  }

  const BootTime start = BootNow();
  const bool wait = !options.detach && !request.dry_run();
  absl::StatusOr<v1::CancelJobsResponse> all = client.Cancel(
      request, {wait ? Slice() : absl::ZeroDuration(), start + options.timeout.value_or(kNever)});
  if (all.ok()) all->mutable_unsearched_nodes()->MergeFrom(unsearched);
  absl::Status status = all.status();
  if (all.ok() && wait) status = Watch(context.session, client, options, start, *all);
  if (absl::IsAborted(status)) {
    Note("stopped watching; a cancel that was accepted goes on, and `allstop status` shows it");
    return kInterrupted;
  }
  RETURN_IF_ERROR(status);
  if (wait) client.Unabridge(*all->mutable_jobs(), start + options.timeout.value_or(kNever));
  return Report(context, options, client, *all);
}

}  // namespace allstop::cli

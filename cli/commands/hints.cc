#include "cli/commands/hints.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/names.h"

namespace allstop::cli {
namespace {

Repeated<v1::Job> Unfinished(JobSource& source) {
  if (source.asked_agents()) return {};
  return source.List(UnfinishedJobs(), absl::Seconds(2)).value_or(v1::ListJobsResponse()).jobs();
}

}  // namespace

std::string SuggestJob(JobSource& source, const std::string& id) {
  std::vector<std::string> ids;
  for (const v1::Job& job : Unfinished(source)) {
    if (job.spec().attempt().name() == id)
      return absl::StrCat("; did you mean its attempt ", Quote(job.id()), "?");
    ids.push_back(job.id());
  }
  return Suggestion(id, ids);
}

void NoteAboutOwners(JobSource& source, const Repeated<std::string>& owners, bool matched_any) {
  if (owners.empty()) return;
  const auto is_named = [&](const std::string& name) {
    return std::ranges::count(owners, name) > 0;
  };
  std::vector<std::string> known;
  std::vector<std::string> of_others;
  for (const v1::Job& job : Unfinished(source)) {
    known.push_back(job.owner());
    if (is_named(job.command().user()) && !is_named(job.owner())) of_others.push_back(job.id());
  }
  if (!of_others.empty()) {
    Note("not selected, since they run as that account but have another owner: ",
         absl::StrJoin(of_others, " "));
  }
  for (const std::string& owner : owners) {
    if (matched_any || std::ranges::count(known, owner) > 0) continue;
    Note(Quote(owner), " owns no unfinished job", Suggestion(owner, known));
  }
}

}  // namespace allstop::cli

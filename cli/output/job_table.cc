#include "cli/output/job_table.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "common/base/duration.h"
#include "common/base/time.h"
#include "common/model/command.h"
#include "common/model/host_range.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr size_t kCommandWidth = 60;

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string ShowLifetime(const v1::Job& job) {
  const absl::Time end = job.has_end_time() ? FromProto(job.end_time()) : Now().wall;
  const absl::Duration span = std::max(end - FromProto(job.create_time()), absl::ZeroDuration());
  return span < absl::Seconds(1) ? "0s" : ShowDuration(absl::Trunc(span, absl::Seconds(1)));
}

}  // namespace

std::vector<Row> JobRows(const Repeated<v1::Job>& jobs) {
  std::vector<const v1::Job*> newest(jobs.pointer_begin(), jobs.pointer_end());
  std::ranges::stable_sort(newest, std::greater(),
                           [](const v1::Job* job) { return FromProto(job->create_time()); });
  std::vector<Row> rows = {
      {"JOB", "STATE", "EXIT", "OWNER", "NODES", "CREATED", "DURATION", "LABELS", "COMMAND"}};
  for (const v1::Job* job : newest) {
    rows.push_back(
        {job->id(), v1::Job::State_Name(job->state()),
         job->has_exit_code() ? absl::StrCat(job->exit_code()) : "-", job->owner(),
         OrDash(ShowHosts(ExpandHosts(job->spec().nodes()).value_or(std::vector<std::string>()))),
         ShowTime(FromProto(job->create_time())), ShowLifetime(*job),
         OrDash(ShowLabels(job->spec().labels())),
         OrDash(Shortened(ShowCommand(*job), kCommandWidth))});
  }
  if (std::ranges::all_of(jobs, [](const v1::Job& job) { return job.spec().labels().empty(); })) {
    for (Row& row : rows) row.erase(row.end() - 2);
  }
  return rows;
}

std::string ShowCommand(const v1::Job& job) {
  const v1::Command command = Unescaped(job.command()).value_or(job.command());
  return absl::StrJoin(command.argv(), " ",
                       [](std::string* out, const std::string& word) { *out += ShellWord(word); });
}

std::string ShowLabels(const StringMap& labels) {
  const std::map<std::string, std::string> sorted(labels.begin(), labels.end());
  return absl::StrJoin(sorted, ",", absl::PairFormatter("="));
}

}  // namespace allstop::cli

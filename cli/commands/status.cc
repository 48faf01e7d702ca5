// The commands that only read about jobs: status, list and events.
#include "absl/strings/str_join.h"
#include "cli/client/job_client.h"
#include "cli/commands/commands.h"
#include "cli/output/event_line.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "cli/output/timeline.h"
#include "common/model/command.h"
#include "common/model/host_range.h"

namespace allstop::cli {
namespace {

std::string ShowLabels(const StringMap& labels) {
  const std::map<std::string, std::string> sorted(labels.begin(), labels.end());
  return absl::StrJoin(sorted, ",", absl::PairFormatter("="));
}

}  // namespace

Result Status(const Context& context, const std::string& id) {
  JobClient client(context.session, context.agents);
  ASSIGN_OR_RETURN(const v1::GetJobResponse response, client.Get(id));
  const v1::Job& job = response.job();
  client.Remember(job);
  if (context.json) {
    PrintJson(response);
    return kOk;
  }
  std::vector<Row> facts = {
      {"created:", absl::StrCat(ShowTime(FromProto(job.create_time())), " by ", job.owner(),
                                job.node_set().empty() ? "" : ", in the set ", job.node_set())}};
  const auto add_word = [](std::string* out, const std::string& word) { *out += ShellWord(word); };
  if (job.has_command()) {
    const v1::Command command = Unescaped(job.command()).value_or(job.command());
    facts.push_back({"command:", absl::StrJoin(command.argv(), " ", add_word)});
  }
  if (job.abridged())
    facts.push_back({"abridged:", "what was too long to keep or send is left out"});
  if (!job.spec().labels().empty()) facts.push_back({"labels:", ShowLabels(job.spec().labels())});
  Print(absl::StrCat(Receipt(job), "\n", Table(facts, "  "), Timeline(job)));
  return kOk;
}

Result List(const Context& context, const v1::ListJobsRequest& request) {
  ASSIGN_OR_RETURN(auto response, context.session.ListAll<v1::ListJobsResponse>(request));
  if (context.json) {
    PrintJson(response);
    return kOk;
  }
  auto& jobs = *response.mutable_jobs();
  std::stable_sort(jobs.pointer_begin(), jobs.pointer_end(),
                   [](const v1::Job* a, const v1::Job* b) {
                     return FromProto(a->create_time()) < FromProto(b->create_time());
                   });
  std::vector<Row> rows = {{"JOB", "STATE", "EXIT", "NODES", "CREATED", "LABELS"}};
  for (const v1::Job& job : jobs) {
    rows.push_back({job.id(), v1::Job::State_Name(job.state()),
                    job.has_exit_code() ? absl::StrCat(job.exit_code()) : "-",
                    ShowHosts(ExpandHosts(job.spec().nodes()).value_or(std::vector<std::string>())),
                    ShowTime(FromProto(job.create_time())), ShowLabels(job.spec().labels())});
  }
  Print(Table(rows));
  return kOk;
}

Result Events(const Context& context, v1::StreamEventsRequest request) {
  Session& session = context.session;
  for (bool heard = false;;) {
    std::optional<absl::Status> end;
    const auto call = session.heads().Stream<v1::StreamEventsResponse>(
        request, request.follow() ? kNever : absl::Minutes(1),
        [&](const v1::StreamEventsResponse& response) {
          const v1::Event& event = response.event();
          heard = true;
          request.set_after_sequence(event.sequence());
          context.json ? PrintJsonLine(response)
                       : Print(absl::StrCat(ShowTime(FromProto(event.time())), "  ",
                                            EventLine(event), "\n"));
        },
        [&](const absl::Status& status) { end = status; });
    RETURN_IF_ERROR(session.RunUntil([&] { return end.has_value(); }));
    if (end->ok()) return kOk;
    if (!request.follow() || !heard || !rpc::IsUnreachable(*end)) return *end;
    RETURN_IF_ERROR(session.Sleep(absl::Milliseconds(500)));
  }
}

}  // namespace allstop::cli

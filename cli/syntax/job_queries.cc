#include "cli/syntax/invocation.h"
#include "cli/syntax/shared_flags.h"

namespace allstop::cli {

void DeclareJobQueries(Invocation& line, Command& root) {
  constexpr char kSinceHelp[] = "Only from then on: 2h, 22:30, yesterday or 2027-01-31 22:30";
  auto& list = line.New<v1::ListJobsRequest>();
  auto& logs = line.New<v1::StreamLogsRequest>();
  auto& events = line.New<v1::StreamEventsRequest>();
  auto& subject = line.New<std::string>();
  auto& wait_timeout = line.New<absl::Duration>(kNever);
  auto& watch = line.New<bool>(false);
  root.Sub("status", "Show the cluster at a glance, or a job and its receipt",
           line.WithJobs([&](const JobContext& c) { return Status(c, subject, watch); },
                         Codes::kAboutAJob))
      .Text("ID", "The job", &subject)
      .Flag("-w,--watch", "Keep it up to date", watch);
  Command lister = root.Sub("list", "List jobs, the newest first",
                            line.WithJobs([&](const JobContext& c) { return List(c, list); }));
  DeclareJobFilter(lister, list.mutable_filter());
  root.Sub("wait", "Wait for a job to end, and exit with its status",
           line.WithJobs([&](const JobContext& c) { return Wait(c, subject, wait_timeout); },
                         Codes::kOfTheJob))
      .Text("!ID", "The job", &subject)
      .Duration("--timeout", "Give up with 125 after this long",
                [&](absl::Duration timeout) { wait_timeout = timeout; });
  root.Sub("logs", "Print a job's output",
           line.Connected([&](const Context& c) { return Logs(c, logs); }, Codes::kAboutAJob))
      .Text("!ID", "The job", logs.mutable_job_id())
      .Texts("--nodes RANGE", "Only these nodes", logs.mutable_nodes())
      .Value("--tail N", "Only each node's last lines",
             Number(
                 1'000'000, [&](int lines) { logs.set_tail_lines(lines); }, 0))
      .Time("--since", kSinceHelp,
            [&](absl::Time time) { *logs.mutable_since_time() = ToProto(time); })
      .Flag("-t,--timestamps", "Put its time before each line", [&] { logs.set_timestamps(true); })
      .Flag("-f,--follow", "Go on until the job is gone", [&] { logs.set_follow(true); });
  root.Sub("events", "Print what has happened, and who asked for it",
           line.Connected([&](const Context& c) { return Events(c, events); }))
      .Text("--job ID", "Only events of this job", events.mutable_job_id())
      .Text("--set NAME", "Only events of this node set", events.mutable_node_set())
      .Time("--since", kSinceHelp,
            [&](absl::Time time) { *events.mutable_since_time() = ToProto(time); })
      .Flag("-f,--follow", "Go on with new events", [&] { events.set_follow(true); });
}

}  // namespace allstop::cli

// The commands that only read about jobs: status, list and events.
#include <unistd.h>

#include "cli/client/job_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/hints.h"
#include "cli/commands/overview_source.h"
#include "cli/output/event_line.h"
#include "cli/output/job_table.h"
#include "cli/output/overview.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "cli/output/timeline.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kListTime = absl::Seconds(30);
constexpr absl::Duration kBetweenFrames = absl::Seconds(1);

struct Frame {
  std::string text;
  // Nothing about it will change any more.
  bool last = false;
  int exit_code = kOk;
};
using Draw = std::function<absl::StatusOr<Frame>()>;

std::string ShowJob(const v1::Job& job) {
  std::vector<Row> facts = {
      {"created:", absl::StrCat(ShowTime(FromProto(job.create_time())), " by ", job.owner(),
                                job.node_set().empty() ? "" : ", in the set ", job.node_set())}};
  if (job.has_end_time()) facts.push_back({"ended:", ShowTime(FromProto(job.end_time()))});
  if (job.has_command()) facts.push_back({"command:", ShowCommand(job)});
  if (job.abridged())
    facts.push_back({"abridged:", "what was too long to keep or send is left out"});
  if (!job.spec().labels().empty()) facts.push_back({"labels:", ShowLabels(job.spec().labels())});
  return absl::StrCat(Receipt(job), "\n", Table(facts, "  "), Timeline(job));
}

// The agents know no more than their unfinished jobs, which only a cancel's dry run asks them for.
absl::StatusOr<Frame> WithoutHead(JobSource& jobs, const absl::Status& silence) {
  v1::CancelJobsRequest preview;
  preview.mutable_filter()->set_all(true);
  preview.set_dry_run(true);
  const absl::StatusOr<v1::CancelJobsResponse> known = jobs.Cancel(preview, {});
  if (!known.ok()) return absl::IsAborted(known.status()) ? known.status() : silence;
  std::string text =
      absl::StrCat("Unfinished jobs that the agents know of: ", known->jobs_size(), "\n");
  if (!known->jobs().empty()) text += Table(JobRows(known->jobs()), "  ");
  absl::StrAppend(&text, "Needs a person\n  ", Printable(silence.message()), "\n");
  const auto& unsearched = known->unsearched_nodes();
  if (!unsearched.empty())
    absl::StrAppend(&text, "  ", ShowHosts({unsearched.begin(), unsearched.end()}),
                    " could not be searched\n");
  return Frame{.text = text, .exit_code = kUnconfirmed};
}

Draw Drawing(const JobContext& context, const std::string& id, bool watch) {
  const auto json = [watch](const Message& message) {
    return watch ? JsonLine(message) : Json(message);
  };
  if (!id.empty()) {
    return [&context, id, json]() -> absl::StatusOr<Frame> {
      const absl::StatusOr<v1::GetJobResponse> found = context.jobs.Get(id);
      if (absl::IsNotFound(found.status())) {
        return absl::NotFoundError(MessageOf(found.status()) + SuggestJob(context.jobs, id));
      }
      ASSIGN_OR_RETURN(const v1::GetJobResponse response, found);
      return Frame{context.json ? json(response) : ShowJob(response.job()),
                   IsFinal(response.job().state())};
    };
  }
  if (context.session == nullptr) {
    Note("without a certificate, this shows only your own unfinished jobs on this node");
    return [&context, json]() -> absl::StatusOr<Frame> {
      ASSIGN_OR_RETURN(const v1::ListJobsResponse own,
                       context.jobs.List(UnfinishedJobs(), kListTime));
      return Frame{context.json ? json(own) : Table(JobRows(own.jobs()))};
    };
  }
  return [&context, json,
          source = OverviewSource(*context.session)]() mutable -> absl::StatusOr<Frame> {
    const absl::StatusOr<wire::Overview> fetched = source.Fetch();
    if (rpc::IsUnreachable(fetched.status()) && !context.json)
      return WithoutHead(context.jobs, fetched.status());
    ASSIGN_OR_RETURN(const wire::Overview overview, fetched);
    const Window window =
        IsScreen(STDOUT_FILENO) ? WindowOf(STDOUT_FILENO) : Window{.columns = 120};
    return Frame{context.json ? json(overview) : ShowOverview(overview, window)};
  };
}

// A screen is drawn anew. Elsewhere each frame that differs is added.
Result Watch(const JobContext& context, const Draw& draw) {
  const bool screen = IsScreen(STDOUT_FILENO) && !context.json;
  for (std::string shown;;) {
    const absl::StatusOr<Frame> frame = draw();
    if (!frame.ok() && !IsPassing(frame.status())) return frame.status();
    const std::string text =
        frame.ok() ? frame->text
                   : absl::StrCat("allstop: ", Printable(frame.status().message()), "\n");
    if (screen) {
      Print(absl::StrCat("\033[H\033[J", text, "as of ", ShowTime(Now().wall),
                         frame.ok() && frame->last ? "\n" : " "));
    } else if (std::exchange(shown, text) != text) {
      frame.ok() ? Print(context.json ? text : text + "\n") : Note(frame.status().message());
    }
    if (frame.ok() && frame->last) return kOk;
    RETURN_IF_ERROR(context.jobs.Sleep(kBetweenFrames));
  }
}

}  // namespace

Result Status(const JobContext& context, const std::string& id, bool watch) {
  const Draw draw = Drawing(context, id, watch);
  if (watch) return Watch(context, draw);
  ASSIGN_OR_RETURN(const Frame frame, draw());
  Print(frame.text);
  return frame.exit_code;
}

Result List(const JobContext& context, v1::ListJobsRequest request) {
  // These go where every release's head looks for them, since one that overlooks them lists all
  // jobs.
  v1::JobFilter& filter = *request.mutable_filter();
  request.mutable_label_selector()->swap(*filter.mutable_labels());
  request.mutable_states()->Swap(filter.mutable_states());
  request.mutable_node_set()->swap(*filter.mutable_node_set());
  if (filter.nodes_size() == 1 && CheckNodeName(filter.nodes(0)).ok()) {
    request.set_node(filter.nodes(0));
    filter.clear_nodes();
  }
  if (context.session == nullptr)
    Note("without a certificate, this shows only your own jobs on this node");
  ASSIGN_OR_RETURN(const v1::ListJobsResponse response, context.jobs.List(request, kListTime));
  context.json ? PrintJson(response) : Print(Table(JobRows(response.jobs())));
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

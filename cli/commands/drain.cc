#include <unistd.h>

#include "cli/client/job_client.h"
#include "cli/commands/commands.h"
#include "cli/output/node_table.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"

namespace allstop::cli {
namespace {

// A node without jobs may still have a full GPU.
void NoteStrays(Session& session, const Repeated<std::string>& nodes) {
  v1::FreeGpusRequest look;
  *look.mutable_nodes() = nodes;
  look.set_dry_run(true);
  const auto found =
      session.Call<v1::FreeGpusResponse>(look, absl::Seconds(10)).value_or(v1::FreeGpusResponse());
  std::vector<std::string> held;
  for (const v1::FreeGpusResponse::Result& result : found.results()) {
    if (!result.strays().empty()) held.push_back(result.node());
  }
  if (!held.empty())
    Note("processes of no job still hold GPUs on ", ShowHosts(held), "; `allstop free` ends them");
}

}  // namespace

Result Drain(const Context& context, DrainOptions options) {
  CancelOptions& cancelling = options.cancelling;
  v1::CancelJobsRequest& cancel = cancelling.request;
  if (!options.cancel &&
      (cancel.stop_policy().ByteSizeLong() > 0 || cancelling.timeout || cancel.dry_run())) {
    return Invalid("--grace, --signal, --signal-to, --timeout and --dry-run go with --cancel");
  }
  *cancel.mutable_filter()->mutable_nodes() = options.request.nodes();
  cancel.set_reason(options.request.reason());
  // A script has said what it wants with --cancel, and has named the nodes.
  cancelling.yes = cancelling.yes || isatty(STDIN_FILENO) != 1;
  JobClient client(context.session, context.agents);
  const JobContext jobs{client, context.json, &context.session};
  if (cancel.dry_run()) return Cancel(jobs, cancelling);

  // The drain comes first, so that no job starts after the cancel has looked.
  ASSIGN_OR_RETURN(const auto drained,
                   context.session.Call<v1::DrainNodesResponse>(options.request));
  if (!options.cancel) {
    context.json ? PrintJson(drained) : Print(NodeTable(drained.nodes()));
    const auto is_busy = [](const v1::Node& node) { return !node.job_ids().empty(); };
    if (std::ranges::any_of(drained.nodes(), is_busy))
      Note("the jobs there run on; --cancel ends them");
    return kOk;
  }
  std::vector<std::string> names;
  for (const v1::Node& node : drained.nodes()) names.push_back(node.name());
  Note("drained ", ShowHosts(names), ", until `allstop node resume`");
  const Result result = Cancel(jobs, cancelling);
  if (result.value_or(kError) == kOk) NoteStrays(context.session, options.request.nodes());
  return result.ok() ? result : Annotate(result.status(), "the drain stands, but as to the jobs");
}

Result Resume(const Context& context, const v1::ResumeNodesRequest& request) {
  ASSIGN_OR_RETURN(const auto resumed, context.session.Call<v1::ResumeNodesResponse>(request));
  context.json ? PrintJson(resumed) : Print(NodeTable(resumed.nodes()));
  return kOk;
}

}  // namespace allstop::cli

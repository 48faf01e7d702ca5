#include "cli/commands/check_config.h"
#include "cli/commands/check_node.h"
#include "cli/syntax/invocation.h"
#include "cli/syntax/shared_flags.h"
#include "common/model/signals.h"

namespace allstop::cli {
namespace {

void DeclareCheck(Invocation& line, Command& root) {
  auto& options = line.New<CheckNodeOptions>();
  v1::StopPolicy& policy = options.stop_policy;
  root.Sub("check", "Check, with no head or agent, that only jobs hold this machine's GPUs",
           line.Alone([&] { return CheckNode(options, line.json()); }))
      .Texts("--allow PROGRAM", "A program that may hold a GPU outside any job", &options.allowed)
      .Duration("--timeout", "How long a driver has to answer [45s]",
                [&](absl::Duration timeout) { options.timeout = timeout; })
      .Flag("--kill", "As root: end the other holders, and verify that", options.kill)
      .Value("--signal S", "With --kill: the polite signal [TERM]",
             [&](const std::string& name) {
               ASSIGN_OR_RETURN(*policy.mutable_signal(), CanonicalSignal(name));
               return absl::OkStatus();
             })
      .Duration("--grace", "With --kill: from the signal to the kill [30s]",
                [&](absl::Duration grace) { *policy.mutable_grace() = ToProto(grace); })
      .Duration("--kill-timeout", "With --kill: from the kill to giving up [60s]",
                [&](absl::Duration timeout) { options.kill_timeout = timeout; })
      .Footer(
          "Running jobs of Allstop's or Slurm's, and pods, may hold GPUs and are never signalled.\n"
          "Exit codes: 0 nothing else holds a GPU, 4 cannot tell, 5 something does.");
}

void DeclareFree(Invocation& line, Command& root) {
  auto& options = line.New<FreeOptions>();
  v1::FreeGpusRequest& request = options.request;
  Command free =
      root.Sub("free", "End the processes that hold GPUs and belong to no job, and verify that",
               line.Connected([&](const Context& c) { return Free(c, options); }));
  free.Texts("!--node,--nodes RANGE", "The nodes", request.mutable_nodes())
      .Values("--gpus IDS", "Only these GPUs: 0,1 or UUIDs [all]",
              EachOf([&](const std::string& id) {
                request.add_gpu_ids(id);
                return absl::OkStatus();
              }))
      .Value("--reason TEXT", "For the record", Into(request.mutable_reason()))
      .Flag("--dry-run", "Only show what would be ended", [&request] { request.set_dry_run(true); })
      .Flag("-y,--yes", "Do not ask", options.yes)
      .Footer(
          "Running jobs of Allstop's or Slurm's, pods and the set's allowed strays are never "
          "signalled.\n"
          "Exit codes: 0 no stray is left, 4 cannot tell, 5 a stray is left.");
  DeclareStopPolicy(free, request.mutable_stop_policy(), /*overriding=*/false);
}

void DeclareDrains(Invocation& line, Command& node) {
  auto& options = line.New<DrainOptions>();
  auto& resume = line.New<v1::ResumeNodesRequest>();
  CancelOptions& cancelling = options.cancelling;
  Command drain = node.Sub("drain", "Keep new jobs off nodes, as for a repair",
                           line.Connected([&](const Context& c) { return Drain(c, options); }));
  drain.Texts("!NODES", "Names or host ranges", options.request.mutable_nodes())
      .Text("!--reason TEXT", "Why, for all to see", options.request.mutable_reason())
      .Flag("--cancel", "Also cancel the jobs there, on all their nodes, and wait for the proof",
            options.cancel)
      .Duration("--timeout", "How long to wait [until nothing is left to try]",
                [&](absl::Duration timeout) { cancelling.timeout = timeout; })
      .Flag("--dry-run", "Only show what would be cancelled",
            [&] { cancelling.request.set_dry_run(true); })
      .Flag("-y,--yes", "Do not ask on a terminal", cancelling.yes)
      .Footer("With --cancel, the exit codes are those of `allstop cancel`.");
  DeclareStopPolicy(drain, cancelling.request.mutable_stop_policy(), /*overriding=*/true);
  node.Sub("resume", "Let drained nodes take jobs again",
           line.Connected([&](const Context& c) { return Resume(c, resume); }))
      .Texts("!NODES", "Names or host ranges", resume.mutable_nodes())
      .Value("--reason TEXT", "For the record", Into(resume.mutable_reason()));
}

void DeclareNodes(Invocation& line, Command& root) {
  auto& who = line.New<WhoOptions>();
  auto& nodes = line.New<v1::ListNodesRequest>();
  auto& confirm = line.New<v1::ConfirmNodeOffRequest>();
  auto& take_over = line.New<v1::TakeOverNodesRequest>();
  auto& doctor = line.New<v1::DiagnoseRequest>();
  auto& resume = line.New<v1::ResumeFencingRequest>();
  root.Sub("nodes", "List nodes", line.Connected([&](const Context& c) { return Nodes(c, nodes); }))
      .Text("--set NAME", "Only nodes of this set", nodes.mutable_node_set());
  root.Sub("who", "List the processes that hold GPUs, with their jobs",
           line.Connected([&](const Context& c) { return Who(c, who); }))
      .Texts("--node,--nodes RANGE", "Only these nodes", who.request.mutable_nodes())
      .Text("--set NAME", "Only nodes of this set", who.request.mutable_node_set())
      .Texts("--device PATH", "Look at this device file instead of the GPUs",
             who.request.mutable_device_paths())
      .Duration("--timeout", "How long a node has to answer [30s]",
                [&](absl::Duration timeout) { who.timeout = timeout; })
      .Footer("Exits with 4 if a node's list may be incomplete.");
  DeclareFree(line, root);
  DeclareCheck(line, root);
  Command node =
      root.Sub("node", "Drain and resume nodes, and settle what the head cannot know of them");
  DeclareDrains(line, node);
  node.Sub("confirm-off", "Record that a node no longer exists, which makes its parts ATTESTED",
           line.Connected([&](const Context& c) { return ConfirmOff(c, confirm); }))
      .Text("!NODE", "The node", confirm.mutable_node())
      .Text("!--reason TEXT", "How you know", confirm.mutable_reason());
  node.Sub("take-over",
           "After the head's store was lost: let agents follow this head, with their jobs",
           line.Connected([&](const Context& c) { return TakeOver(c, take_over); }))
      .Texts("!NODES", "Names or host ranges", take_over.mutable_nodes())
      .Value("--reason TEXT", "For the record", Into(take_over.mutable_reason()));
  root.Sub("doctor", "Check, without harm, everything that the fallback will need",
           line.Connected([&](const Context& c) { return Doctor(c, doctor); }))
      .Text("--set NAME", "Only this node set", doctor.mutable_node_set());
  root.Sub("check-config", "Check the client's config file and certificate, without connecting",
           line.Connected(CheckConfig));
  root.Sub("resume-fencing", "Let the fallback power nodes off again, after its limit or a restore",
           line.Connected([&](const Context& c) { return ResumeFencing(c, resume); }))
      .Value("--reason TEXT", "For the record", Into(resume.mutable_reason()));
}

void DeclareSets(Invocation& line, Command set) {
  auto& options = line.New<SetOptions>();
  auto& fencing = line.New<FenceOptions>();
  auto& hold_request = line.New<v1::HoldNodeSetRequest>();
  auto& subject = line.New<std::string>();
  const auto take_provider = [&](const std::string& name) {
    return Into(&options.provider.emplace())(name);
  };
  const auto add_nodes = [&](const std::string& range) { options.add.push_back(range); };
  Command create = set.Sub("create", "Create a node set",
                           line.Connected([&](const Context& c) { return CreateSet(c, options); }));
  create.Text("!NAME", "The set", &options.name)
      .Texts("--nodes RANGE|NODE=INSTANCE", "Its nodes; repeat for more", &options.add)
      .Value("--provider NAME", "A provider in the head's config file", take_provider);
  DeclareHostfile(create, "Its nodes", add_nodes);
  DeclareFallback(create, &options.policy);

  set.Sub("show", "Show a node set",
          line.Connected([&](const Context& c) { return ShowSet(c, subject); }))
      .Text("!NAME", "The set", &subject);
  set.Sub("list", "List node sets", line.Connected(ListSets));

  Command update = set.Sub("update", "Change a set's policy or its nodes",
                           line.Connected([&](const Context& c) { return UpdateSet(c, options); }));
  update.Text("!NAME", "The set", &options.name)
      .Texts("--add-nodes RANGE|NODE=INSTANCE", "Nodes to add", &options.add)
      .Texts("--remove-nodes RANGE", "Nodes to take out", &options.remove)
      .Value("--provider NAME", "A provider in the head's config file, or '' for none",
             take_provider);
  DeclareHostfile(update, "Nodes to add", add_nodes);
  DeclareFallback(update, &options.policy);
  update.Footer("What is not given stays as it is. The values in brackets are those of a new set.");

  set.Sub("delete", "Delete an idle node set",
          line.Connected([&](const Context& c) { return DeleteSet(c, subject); }))
      .Text("!NAME", "The set", &subject);
  set.Sub("hold", "Extend a set's leases for planned downtime",
          line.Connected([&](const Context& c) { return HoldSet(c, hold_request); }))
      .Text("!NAME", "The set", hold_request.mutable_name())
      .Duration("!--for", "How long; 0 ends a hold",
                [&](absl::Duration hold) { *hold_request.mutable_duration() = ToProto(hold); })
      .Value("--reason TEXT", "For the record", Into(hold_request.mutable_reason()));

  v1::FenceNodeSetRequest& fence = fencing.request;
  set.Sub("fence", "Cancel a set's jobs and power its nodes off",
          line.Connected([&](const Context& c) { return FenceSet(c, fencing); }))
      .Text("!NAME", "The set", fence.mutable_name())
      .Texts("--nodes RANGE", "Only these nodes", fence.mutable_nodes())
      .Choice("--action", "[the set's fallback]", v1::FallbackPolicy::Action_descriptor(),
              [&fence](int action) {
                fence.set_action(static_cast<v1::FallbackPolicy::Action>(action));
              },
              {v1::FallbackPolicy::STOP, v1::FallbackPolicy::TERMINATE, v1::FallbackPolicy::REBOOT})
      .Value("--reason TEXT", "For the record", Into(fence.mutable_reason()))
      .Duration("--timeout", "How long to wait for the provider [10m]",
                [&](absl::Duration timeout) { fencing.timeout = timeout; })
      .Flag("--detach", "Return once the head has stored the fences", fencing.detach)
      .Flag("--direct", "Use this config file's provider even if the head answers", fencing.direct)
      .Flag("--dry-run", "Only show what would be powered off",
            [&fence] { fence.set_dry_run(true); })
      .Flag("-y,--yes", "Do not ask", fencing.yes)
      .Footer("Exits with 4 if the provider has not confirmed every node by the timeout.");
}

}  // namespace

void DeclareNodeCommands(Invocation& line, Command& root) {
  DeclareNodes(line, root);
  DeclareSets(line, root.Sub("set", "Define node sets, and operate their fallback"));
}

}  // namespace allstop::cli

#include "cli/client/agent_finder.h"
#include "cli/commands/commands.h"
#include "cli/output/holder_cells.h"
#include "cli/output/terminal.h"
#include "common/model/holders.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(3);
constexpr char kNoAddress[] = "no agent that answers knows its address";

// The agents that the client knows may all have old rosters, so some of their peers are asked too.
std::vector<std::string> WithWitnesses(std::vector<std::string> given, const FoundAgents& found) {
  constexpr size_t kWitnessesPerSet = 64;
  std::map<std::string, size_t> counts;
  for (const auto& [name, node] : found.nodes) {
    if (node.address.empty() || ++counts[node.node_set] > kWitnessesPerSet) continue;
    given.push_back(node.address);
  }
  return given;
}

// Finds the address of each node that the request is about. What it cannot find goes into `errors`.
absl::StatusOr<std::map<std::string, std::string>> FindNodes(const Context& context,
                                                             const v1::ListHoldersRequest& request,
                                                             const absl::Status& head_failure,
                                                             StringMap& errors) {
  ASSIGN_OR_RETURN(std::set<std::string> missing, CheckHolderRequest(request));
  ASSIGN_OR_RETURN(FoundAgents agents,
                   FindAgents(context.session, context.agents, kConnectTimeout));
  if (request.nodes().empty() && !agents.nodes.empty()) {
    ASSIGN_OR_RETURN(agents, FindAgents(context.session, WithWitnesses(context.agents, agents),
                                        kConnectTimeout));
  }
  if (agents.nodes.empty() && agents.unheard.empty()) {
    return WithReason(Refused(head_failure.message(),
                              "; no agent's address is known either, so give one with --agent"),
                      reason::kSearchIncomplete);
  }
  Note(head_failure.message(), "; asking the agents");
  std::map<std::string, std::string> addresses;
  for (const auto& [name, node] : agents.nodes) {
    if (!request.node_set().empty() && request.node_set() != node.node_set) continue;
    if (!request.nodes().empty() && missing.erase(name) == 0) continue;
    if (node.address.empty()) {
      errors[name] = kNoAddress;
    } else {
      addresses[name] = node.address;
    }
    if (node.alone && request.nodes().empty()) {
      errors["set " + node.node_set] = "it is large, and none of its hubs answers";
    }
  }
  for (const std::string& name : missing) errors[name] = kNoAddress;
  if (!request.nodes().empty()) return addresses;
  if (request.node_set().empty()) {
    for (const std::string& address : agents.unheard) {
      errors[address] = "no agent answers, so not every node set was searched";
    }
  } else if (addresses.empty()) {
    errors["set " + request.node_set()] = "no agent that answers is in it";
  }
  return addresses;
}

absl::StatusOr<v1::ListHoldersResponse> AskAgents(const Context& context, const WhoOptions& options,
                                                  const absl::Status& head_failure) {
  Session& session = context.session;
  v1::ListHoldersResponse all;
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const auto addresses,
                   FindNodes(context, options.request, head_failure, *all.mutable_errors()));
  std::vector<std::unique_ptr<rpc::ClientCall>> calls;
  calls.reserve(addresses.size());
  size_t answered = 0;
  for (const auto& [name, address] : addresses) {
    v1::ListHoldersRequest request;
    request.add_nodes(name);  // Another node may have the address by now.
    *request.mutable_device_paths() = options.request.device_paths();
    calls.push_back(session.AgentChannel(address).Unary<v1::ListHoldersResponse>(
        request, options.timeout,
        [&, node = name](const absl::StatusOr<v1::ListHoldersResponse>& response) {
          ++answered;
          if (response.ok()) return all.MergeFrom(*response);
          (*all.mutable_errors())[node] = rpc::IsUnreachable(response.status())
                                              ? "the agent does not answer"
                                              : MessageOf(response.status());
        }));
  }
  RETURN_IF_ERROR(session.RunUntil([&] { return answered == calls.size(); }));
  return all;
}

std::string HolderTable(const Repeated<v1::Holder>& holders) {
  std::vector<Row> rows;
  const auto add = [&](const std::string& node, Row cells, const std::string& job) {
    cells.insert(cells.begin(), node);
    rows.emplace_back(std::move(cells)).push_back(job);
  };
  add("NODE", HolderHeadings(), "JOB");
  for (const v1::Holder& holder : holders) {
    std::string job = holder.job_id();
    if (job.empty()) job = holder.user().empty() ? "unknown" : "unmanaged";
    add(holder.node(), HolderCells(holder),
        holder.remark().empty() ? job : job + " (" + holder.remark() + ")");
  }
  return Table(rows);
}

}  // namespace

Result Who(const Context& context, const WhoOptions& options) {
  RETURN_IF_ERROR(CheckHolderRequest(options.request).status());
  if (options.timeout <= absl::ZeroDuration()) return Invalid("--timeout must be more than 0");
  context.session.set_connect_timeout(kConnectTimeout);
  context.session.SkipElections();
  absl::StatusOr<v1::ListHoldersResponse> response =
      context.session.ListAll<v1::ListHoldersResponse>(options.request, options.timeout);
  if (rpc::IsUnreachable(response.status()))
    response = AskAgents(context, options, response.status());
  RETURN_IF_ERROR(response.status());

  std::stable_sort(response->mutable_holders()->begin(), response->mutable_holders()->end(),
                   [](const v1::Holder& a, const v1::Holder& b) {
                     return a.node() != b.node() ? NaturalLess(a.node(), b.node())
                                                 : NaturalLess(a.device(), b.device());
                   });
  context.json ? PrintJson(*response) : Print(HolderTable(response->holders()));
  std::map<std::string, std::vector<std::string>> nodes_by_error;
  for (const auto& error : response->errors()) nodes_by_error[error.second].push_back(error.first);
  for (const auto& [error, nodes] : nodes_by_error) {
    Note(FormatHosts(nodes), " may have other holders: ", error);
  }
  return nodes_by_error.empty() ? kOk : kUnconfirmed;
}

}  // namespace allstop::cli

#include "cli/local/local.h"

#include "absl/time/clock.h"
#include "cli/client/session.h"
#include "cli/local/layout.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/base/utf8.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "google/protobuf/struct.pb.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kKillTimeout = absl::Seconds(30);
constexpr absl::Duration kFirstConnection = absl::Seconds(60);
constexpr absl::Duration kReconnection = absl::Seconds(5);
constexpr absl::Duration kLeaderSearch = absl::Seconds(3);

// Waits until the head counts all of `nodes` as connected.
absl::Status AwaitAgents(Session& session, const std::vector<std::string>& nodes,
                         absl::Duration timeout) {
  const BootTime deadline = BootNow() + timeout;
  for (absl::Duration pause = absl::Milliseconds(5);;
       pause = std::min(2 * pause, absl::Milliseconds(100))) {
    ASSIGN_OR_RETURN(const auto listed,
                     session.ListAll<v1::ListNodesResponse>(v1::ListNodesRequest()));
    std::set<std::string> missing(nodes.begin(), nodes.end());
    for (const v1::Node& node : listed.nodes()) {
      if (node.connected()) missing.erase(node.name());
    }
    if (missing.empty()) return absl::OkStatus();
    if (BootNow() >= deadline) {
      return absl::DeadlineExceededError(absl::StrCat(FormatHosts({missing.begin(), missing.end()}),
                                                      " did not connect; see `allstop nodes`"));
    }
    RETURN_IF_ERROR(session.Sleep(pause));
  }
}

absl::Status Boot(const Layout& layout, const v1::FallbackPolicy& policy) {
  std::vector<Daemon> agents;
  for (const std::string& node : layout.nodes()) {
    ASSIGN_OR_RETURN(const power::LocalMachine machine, layout.Machine(node));
    RETURN_IF_ERROR(machine.PowerOn());
    agents.push_back(layout.Agent(node));
  }
  ASSIGN_OR_RETURN(Session * session, Session::Open(layout.client_config()));
  RETURN_IF_ERROR(StartDaemons(layout.Heads()));
  v1::CreateNodeSetRequest request;
  v1::NodeSet& set = *request.mutable_node_set();
  set.set_name("local");
  set.set_provider("local");
  *set.mutable_policy() = policy;
  set.add_members()->set_name(FoldHosts(layout.nodes()));
  const absl::Status created = session->Call<v1::CreateNodeSetResponse>(request).status();
  if (layout.uses_etcd() && rpc::IsUnreachable(created)) {
    return Refused("no head was elected; is etcd up? See ", layout.Heads()[0].log);
  }
  RETURN_IF_ERROR(created);
  RETURN_IF_ERROR(StartDaemons(agents));
  return AwaitAgents(*session, layout.nodes(), kFirstConnection);
}

// For a cluster without a cgroup, whose nodes are the descendants of subreapers. If one of those
// has been killed, processes may have escaped, so this can only kill what it finds.
absl::Status KillHeld(const Layout& layout) {
  std::vector<Daemon> daemons = layout.Heads();
  for (const std::string& node : layout.nodes()) daemons.push_back(layout.Agent(node));
  absl::Status status;
  for (const Daemon& daemon : daemons) daemon.subreapers.Freeze();
  for (const Daemon& daemon : daemons) status.Update(daemon.subreapers.Kill());
  // A daemon may have outlived its subreaper.
  for (const Daemon& daemon : daemons) status.Update(KillDaemon(daemon));
  RETURN_IF_ERROR(status);
  const BootTime deadline = BootNow() + kKillTimeout;
  const auto populated = [](const Daemon& head) {
    return head.subreapers.Populated().value_or(false);
  };
  while (std::ranges::any_of(layout.Heads(), populated)) {
    if (BootNow() >= deadline) return absl::DeadlineExceededError("processes outlive SIGKILL");
    absl::SleepFor(absl::Milliseconds(1));
  }
  return absl::OkStatus();
}

absl::Status Demolish(const Layout& layout) {
  absl::Status status;
  if (layout.cgroup()) {
    layout.cgroup()->Freeze();
    status = layout.cgroup()->KillAndWait(kKillTimeout);
  } else if (layout.IsUp()) {
    status = KillHeld(layout);
  }
  for (const std::string& node : layout.nodes()) {
    const absl::StatusOr<power::LocalMachine> machine = layout.Machine(node);
    if (!machine.ok()) continue;
    const absl::Status off = machine->PowerOffAndWait(kKillTimeout);
    if (absl::IsUnknown(off)) {
      Note(off.message());
      machine->ForgetLost();
    } else {
      status.Update(off);
    }
  }
  return status.ok() ? layout.MarkDown() : status;
}

bool IsRunning(const Daemon& daemon) {
  const std::optional<ProcessStat> stat = ReadProcessStat(daemon.pid());
  return stat && stat->state != 'T';
}

// A node that is off but still has dying processes, or may have, counts as on.
absl::StatusOr<std::string> PowerOf(const Layout& layout, const std::string& node) {
  ASSIGN_OR_RETURN(const power::LocalMachine machine, layout.Machine(node));
  const absl::StatusOr<power::Instance> instance = machine.Describe();
  if (absl::IsUnknown(instance.status())) return "on";
  RETURN_IF_ERROR(instance.status());
  return power::IsOff(instance->power) ? ChoiceName(v1::Node::Power_Name(instance->power)) : "on";
}

// Null rather than 0, which `kill` would take for the caller's whole process group.
google::protobuf::Value PidValue(pid_t pid) {
  google::protobuf::Value value;
  pid == 0 ? value.set_null_value(google::protobuf::NULL_VALUE) : value.set_number_value(pid);
  return value;
}

std::string ShowPid(pid_t pid) { return pid == 0 ? "-" : absl::StrCat(pid); }

// The index of the head that answers calls, if one does. A head without etcd needs no asking.
absl::StatusOr<std::optional<size_t>> FindLeader(const Layout& layout) {
  if (!layout.uses_etcd()) return 0;
  ASSIGN_OR_RETURN(Session * session, Session::Open(layout.client_config()));
  const std::vector<Daemon> heads = layout.Heads();
  std::optional<size_t> leader;
  std::vector<std::unique_ptr<rpc::ClientCall>> calls;
  size_t answers = 0;
  for (size_t i = 0; i < heads.size(); ++i) {
    if (!IsRunning(heads[i])) continue;
    calls.push_back(session->dialer()
                        .Dial({layout.head_addresses()[i], kHeadServerName})
                        .Unary<v1::ListNodeSetsResponse>(v1::ListNodeSetsRequest(), kLeaderSearch,
                                                         [&, i](const auto& answer) {
                                                           ++answers;
                                                           if (!rpc::IsUnreachable(answer.status()))
                                                             leader = i;
                                                         }));
  }
  RETURN_IF_ERROR(session->RunUntil([&] { return leader || answers == calls.size(); }));
  return leader;
}

// Adds `head` and `heads` to the status, and a row for each head.
absl::Status DescribeHeads(const Layout& layout, google::protobuf::Struct& status,
                           std::vector<Row>& rows) {
  ASSIGN_OR_RETURN(const std::optional<size_t> leader, FindLeader(layout));
  auto& fields = *status.mutable_fields();
  auto& shown = *fields["head"].mutable_struct_value()->mutable_fields();
  const std::vector<Daemon> heads = layout.Heads();
  // Without a leader there is no head to name, unless there is only one.
  shown["pid"] = PidValue(leader || heads.size() == 1 ? heads[leader.value_or(0)].pid() : 0);
  shown["address"].set_string_value(layout.head_addresses()[leader.value_or(0)]);
  for (size_t i = 0; i < heads.size(); ++i) {
    const pid_t pid = heads[i].pid();
    const bool leads = layout.uses_etcd() && leader == i;
    rows.push_back({HeadName(i) + (leads ? " (leads)" : ""), ShowPid(pid), "-", heads[i].log});
    if (!layout.uses_etcd()) continue;
    auto& head = *fields["heads"]
                      .mutable_list_value()
                      ->add_values()
                      ->mutable_struct_value()
                      ->mutable_fields();
    head["name"].set_string_value(HeadName(i));
    head["pid"] = PidValue(pid);
    head["address"].set_string_value(layout.head_addresses()[i]);
    head["leads"].set_bool_value(leads);
  }
  return absl::OkStatus();
}

absl::Status PrepareRestart(const Layout& layout, const std::string& node, bool may_power_on) {
  ASSIGN_OR_RETURN(const power::LocalMachine machine, layout.Machine(node));
  ASSIGN_OR_RETURN(const power::Instance instance, machine.Describe());
  if (instance.power == v1::Node::ON) return absl::OkStatus();
  if (instance.power == v1::Node::TERMINATED)
    return Refused(node, " was terminated, and cannot come back");
  if (!may_power_on)
    return Refused("the head runs on ", node, ", which is off; restart that first");
  RETURN_IF_ERROR(machine.PowerOffAndWait(kKillTimeout));
  return machine.PowerOn();
}

// "head" stands for all that are dead, and "head1" for the first alone.
absl::Status RestartHeads(const Layout& layout, const std::string& name) {
  const std::vector<Daemon> heads = layout.Heads();
  absl::Status refusal;
  std::vector<Daemon> dead;
  for (size_t i = 0; i < heads.size(); ++i) {
    if (name != "head" && name != absl::StrCat("head", i + 1)) continue;
    absl::Status status;
    if (i == 0 && !layout.head_on().empty()) {
      status = PrepareRestart(layout, layout.head_on(), /*may_power_on=*/false);
    }
    if (status.ok()) status = CheckDead(heads[i]);
    if (status.ok()) dead.push_back(heads[i]);
    refusal.Update(status);
  }
  refusal.Update(Invalid("the cluster has no ", Quote(name)));
  return dead.empty() ? refusal : StartDaemons(dead);
}

}  // namespace

Result LocalUp(const LocalOptions& options, bool json) {
  LocalOptions complete = options;
  complete.policy = Override(DefaultFallbackPolicy(), options.policy);
  RETURN_IF_ERROR(CheckFallbackPolicy(complete.policy));
  RaiseDescriptorLimit();
  ASSIGN_OR_RETURN(const Layout layout, Layout::Create(complete));
  if (const absl::Status status = Boot(layout, complete.policy); !status.ok()) {
    Demolish(layout).IgnoreError();
    return status;
  }
  if (json) return LocalStatus(layout.directory(), json);
  Note(options.heads == 1 ? "a head" : Count(options.heads, "head"), " and ",
       FoldHosts(layout.nodes()), " are up; to use them:");
  Print(absl::StrCat("export ALLSTOP_CONFIG=", ShellWord(layout.client_config()), "\n"));
  return kOk;
}

Result LocalStatus(const std::string& directory, bool json) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Load(directory));
  google::protobuf::Struct status;
  std::vector<Row> rows = {{"DAEMON", "PID", "POWER", "LOG"}};
  RETURN_IF_ERROR(DescribeHeads(layout, status, rows));
  auto& nodes = *(*status.mutable_fields())["nodes"].mutable_list_value();
  for (const std::string& name : layout.nodes()) {
    const Daemon agent = layout.Agent(name);
    ASSIGN_OR_RETURN(const std::string power, PowerOf(layout, name));
    auto& node = *nodes.add_values()->mutable_struct_value()->mutable_fields();
    node["name"].set_string_value(name);
    node["agentPid"] = PidValue(agent.pid());
    node["socket"].set_string_value(AsUtf8(layout.AgentSocket(name)));
    node["power"].set_string_value(power);
    rows.push_back({name, ShowPid(agent.pid()), power, agent.log});
  }
  json ? PrintJson(status) : Print(Table(rows));
  return kOk;
}

Result LocalRestart(const std::string& directory, const std::string& daemon) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Load(directory));
  if (!layout.IsUp()) return Refused("the cluster in ", layout.directory(), " is down");
  const bool head = daemon.starts_with("head");
  if (head) {
    RETURN_IF_ERROR(RestartHeads(layout, daemon));
  } else {
    RETURN_IF_ERROR(PrepareRestart(layout, daemon, /*may_power_on=*/true));
    RETURN_IF_ERROR(CheckDead(layout.Agent(daemon)));
    RETURN_IF_ERROR(StartDaemons({layout.Agent(daemon)}));
  }

  // So that the next command finds the cluster whole, if it can be.
  if (std::ranges::none_of(layout.Heads(), IsRunning)) return kOk;
  std::vector<std::string> expected = head ? layout.nodes() : std::vector{daemon};
  std::erase_if(expected, [&](const std::string& name) { return !IsRunning(layout.Agent(name)); });
  ASSIGN_OR_RETURN(Session * session, Session::Open(layout.client_config()));
  if (const absl::Status status = AwaitAgents(*session, expected, kReconnection); !status.ok()) {
    Note(status.message());
  }
  return kOk;
}

Result LocalPreempt(const std::string& directory, const std::string& node) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Load(directory));
  ASSIGN_OR_RETURN(const power::LocalMachine machine, layout.Machine(node));
  RETURN_IF_ERROR(machine.PowerOffAndWait(kKillTimeout));
  return kOk;
}

Result LocalReboot(const std::string& directory, const std::string& node) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Load(directory));
  if (!layout.IsUp()) return Refused("the cluster in ", layout.directory(), " is down");
  ASSIGN_OR_RETURN(const power::LocalMachine machine, layout.Machine(node));
  // The head, the agent and a keeper may all ask at once.
  const std::string claim = machine.directory() + "/reboot";
  if (DirectoryOwner(claim) != 0) return kOk;
  ASSIGN_OR_RETURN(const Fd lock, LockDirectory(claim));
  RETURN_IF_ERROR(machine.PowerOffAndWait(kKillTimeout));
  RETURN_IF_ERROR(PrepareRestart(layout, node, /*may_power_on=*/true));
  std::vector<Daemon> daemons = {layout.Agent(node)};
  if (layout.head_on() == node) daemons.push_back(layout.Heads()[0]);
  RETURN_IF_ERROR(StartDaemons(daemons));
  return kOk;
}

Result LocalDown(const std::string& directory) {
  ASSIGN_OR_RETURN(const Layout layout, Layout::Load(directory));
  RETURN_IF_ERROR(Demolish(layout));
  return kOk;
}

}  // namespace allstop::cli

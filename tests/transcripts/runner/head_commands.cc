// The commands of a transcript about the head. ../README.md lists them.
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/model/outcome.h"
#include "head/core/backup.h"
#include "tests/transcripts/runner/head_scene.h"

namespace allstop::transcripts {
namespace {

constexpr char kAdmin[] = "admin";
constexpr char kReason[] = "I have looked";

v1::CreateNodeSetRequest ReadSet(Command& command) {
  v1::CreateNodeSetRequest request;
  v1::NodeSet& set = *request.mutable_node_set();
  set.set_name(command.Word());
  *set.mutable_policy() = command.Policy();
  const bool has_provider = set.policy().action() != v1::FallbackPolicy::ACTION_UNSPECIFIED;
  if (has_provider) set.set_provider("cloud");
  for (const std::string& node : command.Nodes()) {
    v1::Member& member = *set.add_members();
    member.set_name(node);
    if (has_provider) member.set_instance_id("i-" + node);
  }
  return request;
}

}  // namespace

bool HeadScene::Do(const std::string& verb, Command& command) {
  return DoForHead(verb, command) || DoForJob(verb, command) || DoForAdmin(verb, command) ||
         DoForAgents(verb, command) || DoForProvider(verb, command);
}

bool HeadScene::DoForHead(const std::string& verb, Command& command) {
  if (verb == "head") {
    settings_.own_node = command.Option("on");
    settings_.boot_id = settings_.own_node + "-boot1";
    settings_.fence_limit = command.Number("fence-limit", settings_.fence_limit);
    Start(command);
  } else if (verb == "restart") {
    CrashStore(command);
    if (command.Flag("from-backup")) store_.records = backup_;
    const absl::Duration downtime = command.Duration("after", {});
    now_.boot += downtime;
    now_.wall += downtime;
    Start(command);
  } else if (verb == "backup") {
    backup_ = store_.records;
    Require(head::MarkAsBackup(backup_));
  } else if (verb == "term-ends") {
    core_.SetTermEnd(now_.boot);
  } else {
    return false;
  }
  return true;
}

void HeadScene::Start(Command& command) {
  for (auto& [node, agent] : agents_) agent.link = 0;
  requests_.clear();
  compared_ = 0;
  core_ = head::Core(settings_);
  core_.SetTime(now_);
  Require(core_.Load(store_.Load(), absl::StrCat("store", ++starts_)));
  Require(core_.CheckSettings());
  events_said_ = core_.events().recent().size();
  if (command.Flag("elected")) core_.BeginTerm("head", command.Duration("overlap", {}));
}

bool HeadScene::DoForJob(const std::string& verb, Command& command) {
  if (verb == "run") {
    v1::RunJobRequest request;
    request.set_job_id(command.Word());
    request.mutable_spec()->add_nodes(command.Word());
    if (command.Flag("continue")) request.mutable_spec()->set_on_node_lost(v1::JobSpec::CONTINUE);
    if (command.Flag("labelled")) (*request.mutable_spec()->mutable_labels())["any"] = "label";
    request.set_request_id(command.Option("request"));
    request.mutable_command()->add_argv("work");
    WithJob(request.job_id(), [this, request] { return core_.RunJob(kAdmin, request).status(); });
  } else if (verb == "cancel") {
    v1::CancelJobsRequest request;
    if (command.Flag("by-label")) {
      (*request.mutable_label_selector())["any"] = "label";
    } else {
      request.add_job_ids(command.Word());
    }
    if (const absl::Duration grace = command.Duration("grace", kNever); grace != kNever) {
      *request.mutable_stop_policy()->mutable_grace() = ToProto(grace);
    }
    WithJob(request.job_ids().empty() ? "" : request.job_ids(0), [this, request]() -> absl::Status {
      ASSIGN_OR_RETURN(const head::Cancelled result, core_.CancelJobs(kAdmin, request));
      if (!result.unknown_ids.empty()) Say("not found");
      for (const std::string& node : result.unsearched_nodes) Say("unsearched: ", node);
      return absl::OkStatus();
    });
  } else if (verb == "confirm-gone") {
    v1::ConfirmGoneRequest request;
    request.set_job_id(command.Word());
    request.set_reason(kReason);
    WithJob(request.job_id(), [this, request] { return core_.ConfirmGone(kAdmin, request); });
  } else if (verb == "status") {
    const std::string id = command.Word();
    WithJob(id, [this, id]() -> absl::Status {
      ASSIGN_OR_RETURN(const v1::Job job, core_.GetJob(id));
      Say(ShowJob(job));
      return absl::OkStatus();
    });
  } else {
    return false;
  }
  return true;
}

void HeadScene::WithJob(const std::string& job_id, std::function<absl::Status()> serve) {
  if (!job_id.empty()) job_ids_.insert(job_id);
  requests_.push_back({core_.BeginLookUp({job_id}), std::move(serve)});
}

bool HeadScene::DoForAdmin(const std::string& verb, Command& command) {
  if (verb == "set") {
    SayIfRefused(core_.CreateNodeSet(kAdmin, ReadSet(command)).status());
  } else if (verb == "update") {
    v1::UpdateNodeSetRequest request;
    request.set_name(command.Word());
    *request.mutable_policy() = command.Policy();
    SayIfRefused(core_.UpdateNodeSet(kAdmin, request).status());
  } else if (verb == "add") {
    v1::AddNodesRequest request;
    request.set_node_set(command.Word());
    request.add_members()->set_name(command.Word());
    SayIfRefused(core_.AddNodes(kAdmin, request).status());
  } else if (verb == "remove") {
    v1::RemoveNodesRequest request;
    request.set_node_set(command.Word());
    request.add_nodes(command.Word());
    SayIfRefused(core_.RemoveNodes(kAdmin, request).status());
  } else if (verb == "hold") {
    v1::HoldNodeSetRequest request;
    request.set_name(command.Word());
    *request.mutable_duration() = ToProto(command.Duration());
    SayIfRefused(core_.HoldNodeSet(kAdmin, request).status());
  } else if (verb == "fence") {
    v1::FenceNodeSetRequest request;
    request.set_name(command.Word());
    request.add_nodes(command.Word());
    SayIfRefused(core_.FenceNodeSet(kAdmin, request).status());
  } else if (verb == "resume-fencing") {
    SayIfRefused(core_.ResumeFencing(kAdmin, {}).status());
  } else if (verb == "confirm-off") {
    v1::ConfirmNodeOffRequest request;
    request.set_node(command.Word());
    request.set_reason(kReason);
    SayIfRefused(core_.ConfirmNodeOff(kAdmin, request));
  } else if (verb == "take-over") {
    v1::TakeOverNodesRequest request;
    request.add_nodes(command.Word());
    SayIfRefused(core_.TakeOverNodes(kAdmin, request));
  } else if (verb == "nodes") {
    SayNodes();
  } else {
    return false;
  }
  return true;
}

bool HeadScene::DoForAgents(const std::string& verb, Command& command) {
  // Each of the agents reads the rest of the command for itself.
  const auto for_each = [&](const std::function<void(FakeAgent&)>& act) {
    const std::vector<std::string> nodes = command.Nodes();
    const Command rest = command;
    for (const std::string& node : nodes) {
      command = rest;
      act(agents_.try_emplace(node, FakeAgent{node}).first->second);
    }
  };
  if (verb == "connect") {
    for_each([&](FakeAgent& agent) { Connect(agent); });
  } else if (verb == "disconnect") {
    for_each([&](FakeAgent& agent) { Disconnect(agent); });
  } else if (verb == "hang") {
    for_each([&](FakeAgent& agent) { agent.hung = true; });
  } else if (verb == "heartbeat") {
    for_each([&](FakeAgent& agent) { Send(agent, agent.Heartbeat(now_)); });
  } else if (verb == "reboot") {
    for_each([&](FakeAgent& agent) {
      Disconnect(agent);
      agent.Reboot(now_.wall);
    });
  } else if (verb == "wipe") {
    for_each([&](FakeAgent& agent) {
      Disconnect(agent);
      agent = {.node = agent.node, .boots = agent.boots, .wipes = agent.wipes + 1};
    });
  } else if (verb == "report") {
    for_each([&](FakeAgent& agent) {
      const std::string id = command.Word();
      if (command.Flag("cancelled")) {
        agent.Stop(id, MakeCause(v1::Cause::REQUESTED, "", "", now_.wall));
        agent.parts[id].set_outcome(v1::Part::PENDING);
      } else if (command.Flag("headerless")) {
        agent.parts[id].clear_job();
      } else if (const std::string other = command.Option("reaches"); !other.empty()) {
        agent.parts[id].add_ssh_nodes(other);
      } else {
        ReadOutcome(command, now_.wall, agent.parts[id]);
      }
      Send(agent, agent.Report(id));
    });
  } else if (verb == "exec" || verb == "ssh") {
    for_each([&](FakeAgent& agent) {
      const std::string id = command.Word();
      Exec(agent, id, command.Number("nodes", 1), command.Option("user", "ann"),
           /*through_ssh=*/verb == "ssh");
    });
  } else {
    return false;
  }
  return true;
}

void HeadScene::Connect(FakeAgent& agent) {
  Disconnect(agent);
  agent.link = ++links_;
  agent.hung = false;
  Send(agent, agent.Hello(now_));
}

void HeadScene::Disconnect(FakeAgent& agent) {
  if (agent.link != 0) core_.OnLinkClosed(std::exchange(agent.link, 0));
}

void HeadScene::Exec(FakeAgent& agent, const std::string& job_id, int num_nodes,
                     const std::string& user, bool through_ssh) {
  job_ids_.insert(job_id);
  wire::LinkRequest message;
  wire::AdmissionRequest& request = *message.mutable_admission_request();
  request.set_job_id(job_id);
  request.set_admission_id(absl::StrCat("admission", ++admissions_));
  request.mutable_spec()->set_num_nodes(num_nodes);
  request.mutable_command()->add_argv("work");
  request.mutable_command()->set_user(user);
  request.set_through_ssh(through_ssh);
  Send(agent, message);
}

bool HeadScene::DoForProvider(const std::string& verb, Command& command) {
  if (verb == "provider") {
    const std::string how = command.OneOf({"works", "fails", "misses-restarts"});
    provider_fails_ = how == "fails";
    restart_keeps_id_ = how == "misses-restarts";
  } else if (verb == "instance") {
    const std::vector<std::string> nodes = command.Nodes();
    const std::string what =
        command.OneOf({"on", "stopping", "stopped", "terminated", "relaunched"});
    for (const std::string& node : nodes) {
      power::Instance& instance = InstanceOf(node);
      if (!v1::Node::Power_Parse(absl::AsciiStrToUpper(what), &instance.power)) {
        instance = {v1::Node::ON, "next " + instance.launch_id};
      }
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace allstop::transcripts

#include "tests/transcripts/runner/head_scene.h"

#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/resources.h"

namespace allstop::transcripts {
namespace {

std::string ShowOrder(const wire::PartOrder& order) {
  const std::string& id = order.job_id();
  if (!order.attestation().empty()) return "drop " + id + ", which is attested";
  if (order.has_start()) return "start " + id;
  if (!order.has_cancel()) return "keep " + id;
  const v1::StopPolicy policy = Override(DefaultStopPolicy(), order.cancel().policy());
  if (Same(policy.grace(), DefaultStopPolicy().grace())) return "cancel " + id;
  return absl::StrCat("cancel ", id, ", with a grace of ", ShowDuration(FromProto(policy.grace())));
}

// The events about jobs would repeat what the jobs' own lines say.
bool IsWorthSaying(v1::Event::Kind kind) {
  return kind == v1::Event::FENCE_STARTED || kind == v1::Event::FENCE_FAILED ||
         kind == v1::Event::FENCE_DROPPED || kind == v1::Event::FENCE_BLOCKED ||
         kind == v1::Event::NODE_OFF || kind == v1::Event::PROVIDER_CHECK_FAILED;
}

}  // namespace

std::unique_ptr<Scene> NewHeadScene() { return std::make_unique<HeadScene>(); }

void HeadScene::Tick() {
  core_.SetTime(now_);
  for (auto& [node, agent] : agents_) {
    if (!agent.hung && agent.link != 0 && now_.boot >= agent.next_heartbeat) {
      Send(agent, agent.Heartbeat(now_));
    }
  }
  core_.Tick();
}

bool HeadScene::Round() {
  ServeRequests();
  head::Effects effects = core_.TakeEffects();
  Require(core_.CheckInvariants());
  SayEvents();
  for (const auto& [link, message] : effects.sends) {
    if (FakeAgent* agent = AgentOn(link)) Deliver(*agent, message);
  }
  for (const auto& [link, why] : effects.closes) {
    if (FakeAgent* agent = AgentOn(link)) {
      if (!absl::IsAborted(why) || Watches("streams")) {
        Say("to ", agent->node, ": go away: " + MessageOf(why));
      }
      Disconnect(*agent);
    }
  }
  if (effects.answer_waiters) Say("to all clients: your last answers");
  for (const head::PowerCall& call : effects.power_calls) ServeProvider(call);
  store_.Take(std::move(effects.read), std::move(effects.write));
  return store_.Answer(core_) || !effects.sends.empty() || !effects.closes.empty() ||
         !effects.power_calls.empty();
}

void HeadScene::AtRest() {
  const Journal& journal = core_.journal();
  if (journal.idle() && std::exchange(compared_, journal.latest()) != journal.latest()) {
    Require(core_.CheckStored(store_.records));
  }
  // Looking a job up would change what the core does, so only those in memory are followed.
  for (const std::string& id : job_ids_) {
    if (!core_.Knows(id)) continue;
    const absl::StatusOr<v1::Job> job = core_.GetJob(id);
    if (job.ok() && IsNews("job " + id, ShowJob(*job))) Say(ShowJob(*job));
  }
}

void HeadScene::Send(const FakeAgent& agent, const wire::LinkRequest& message) {
  if (agent.link != 0) core_.OnLinkMessage(agent.link, agent.node, message);
}

void HeadScene::Deliver(FakeAgent& agent, const wire::LinkResponse& message) {
  const auto say = [&](const std::string& text) { Say("to ", agent.node, ": " + text); };
  if (message.has_welcome()) {
    const wire::Welcome& welcome = message.welcome();
    if (Watches("epochs")) say(absl::StrCat("welcome, in the epoch ", welcome.epoch()));
    agent.store_id = welcome.store_id();
    agent.epoch = welcome.epoch();
    Deliver(agent, welcome.renewal());
    for (const wire::PartOrder& order : welcome.orders()) Deliver(agent, order);
  } else if (message.has_renewal()) {
    Deliver(agent, message.renewal());
  } else if (message.has_order()) {
    Deliver(agent, message.order());
  } else if (message.has_release()) {
    if (Watches("releases")) say("release " + message.release().job_id());
    if (!agent.hung) agent.parts.erase(message.release().job_id());
  } else if (message.has_off_node_noted()) {
    say("noted that " + message.off_node_noted().job_id() + " reaches beyond the node");
  } else if (message.has_admission_refusal()) {
    say("refused: " + message.admission_refusal().message());
  } else if (message.has_dismissal()) {
    say("disarm");
  }
}

void HeadScene::Deliver(FakeAgent& agent, const wire::PartOrder& order) {
  const bool doubted = Watches("doubts") && !order.has_incarnation();
  Say("to ", agent.node,
      ": " + ShowOrder(order) + (doubted ? ", which it may have forgotten" : ""));
  if (agent.hung) return;
  if (const auto report = agent.Obey(order, now_.wall)) Send(agent, *report);
}

void HeadScene::Deliver(FakeAgent& agent, const wire::Renewal& renewal) {
  const std::string terms = absl::StrCat(
      ": ", renewal.armed() ? "armed" : "not armed", ", with a lease of ",
      ShowDuration(FromProto(renewal.policy().lease())), renewal.has_hold() ? " and a hold" : "");
  if (IsNews("terms " + agent.node, terms) && Watches("terms")) Say("to ", agent.node, terms);
  if (!agent.hung) agent.renewal = renewal;
}

// The provider takes a request to power off, but an instance changes only when the transcript says.
void HeadScene::ServeProvider(const head::PowerCall& call) {
  using Kind = head::PowerCall::Kind;
  const absl::Status status =
      provider_fails_ ? absl::UnavailableError("the cloud is down") : absl::OkStatus();
  const std::vector<absl::Status> statuses(call.nodes.size(), status);
  if (call.kind == Kind::kCheck) return core_.OnChecked(call, statuses);
  if (call.kind == Kind::kPowerOff) {
    const std::string action = ChoiceName(v1::FallbackPolicy::Action_Name(call.action));
    for (const std::string& node : call.nodes) Say("to the provider: " + action + " ", node);
    return core_.OnPowerOffRequested(call, statuses);
  }
  std::vector<absl::StatusOr<power::Instance>> instances;
  for (const std::string& node : call.nodes) {
    InstanceOf(node).restart_keeps_id = restart_keeps_id_;
    provider_fails_ ? instances.emplace_back(status) : instances.emplace_back(InstanceOf(node));
  }
  core_.OnDescribed(call, instances);
}

void HeadScene::ServeRequests() {
  std::erase_if(requests_, [&](const Request& request) {
    const std::optional<absl::Status> found = core_.ResultOf(request.look_up);
    if (!found) return false;
    SayIfRefused(found->ok() ? request.serve() : *found);
    core_.EndLookUp(request.look_up);
    return true;
  });
}

FakeAgent* HeadScene::AgentOn(head::LinkId link) {
  for (auto& [node, agent] : agents_) {
    if (agent.link == link) return &agent;
  }
  return nullptr;
}

power::Instance& HeadScene::InstanceOf(const std::string& node) {
  return instances_.try_emplace(node, power::Instance{v1::Node::ON, "launch"}).first->second;
}

void HeadScene::SayIfRefused(const absl::Status& status) {
  if (!status.ok()) Say("refused: " + MessageOf(status));
}

void HeadScene::SayEvents() {
  for (; events_said_ < core_.events().recent().size(); ++events_said_) {
    const v1::Event& event = core_.events().recent()[events_said_].event;
    if (!IsWorthSaying(event.kind())) continue;
    Say(absl::StrCat(v1::Event::Kind_Name(event.kind()), " ", event.nodes(), ": ", event.detail()));
  }
}

void HeadScene::SayNodes() {
  std::vector<std::string> names;
  for (const auto& [name, status] : core_.StatusOfAll()) names.push_back(name);
  for (const v1::Node& node : core_.GetNodes(names)) {
    std::string text = node.reusable() ? ": reusable" : ": not reusable";
    if (power::IsOff(node.power())) text += ", " + ChoiceName(v1::Node::Power_Name(node.power()));
    if (node.fence_pending()) text += ", to be fenced";
    if (!node.problem().empty()) text += ", " + node.problem();
    Say("", node.name(), text);
  }
}

std::string HeadScene::ShowJob(const v1::Job& job) {
  std::map<std::string, std::vector<std::string>> nodes;
  std::vector<std::string> outcomes;
  for (const v1::Part& part : job.parts()) {
    const std::string outcome =
        ShowOutcome(part.outcome(), part.receipt()) + (part.has_lost() ? " and lost" : "");
    if (!nodes.contains(outcome)) outcomes.push_back(outcome);
    nodes[outcome].push_back(part.node());
  }
  for (std::string& outcome : outcomes) outcome = FormatHosts(nodes[outcome]) + " " + outcome;
  for (const v1::OffNodePart& part : job.off_node_parts()) {
    outcomes.push_back(ShowResource(part.resource()) + " " +
                       ShowOutcome(part.outcome(), part.receipt()));
  }
  return absl::StrCat(job.id(), " is ", v1::Job::State_Name(job.state()),
                      job.has_cause() ? " (" + ShowCause(job.cause()) + ")" : "", ": ",
                      absl::StrJoin(outcomes, ", "));
}

}  // namespace allstop::transcripts

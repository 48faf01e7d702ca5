#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/model/power.h"
#include "head/core/core.h"
#include "tests/transcripts/runner/fake_agent.h"
#include "tests/transcripts/runner/scene.h"

namespace allstop::transcripts {

// The head's core among fake agents and a fake provider. The commands are in head_commands.cc.
class HeadScene : public Scene {
 private:
  // A request that waits for the look-up of its job id.
  struct Request {
    head::LookUpId look_up;
    std::function<absl::Status()> serve;
  };

  bool Do(const std::string& verb, Command& command) override;
  bool DoForHead(const std::string& verb, Command& command);
  bool DoForJob(const std::string& verb, Command& command);
  bool DoForAdmin(const std::string& verb, Command& command);
  bool DoForAgents(const std::string& verb, Command& command);
  bool DoForProvider(const std::string& verb, Command& command);
  void Start(Command& command);
  void Connect(FakeAgent& agent);
  void Disconnect(FakeAgent& agent);
  void Exec(FakeAgent& agent, const std::string& job_id, int num_nodes, const std::string& user,
            bool through_ssh);
  void WithJob(const std::string& job_id, std::function<absl::Status()> serve);

  void Tick() override;
  bool Round() override;
  void AtRest() override;
  void Send(const FakeAgent& agent, const wire::LinkRequest& message);
  void Deliver(FakeAgent& agent, const wire::LinkResponse& message);
  void Deliver(FakeAgent& agent, const wire::PartOrder& order);
  void Deliver(FakeAgent& agent, const wire::Renewal& renewal);
  void ServeProvider(const head::PowerCall& call);
  void ServeRequests();
  FakeAgent* AgentOn(head::LinkId link);
  power::Instance& InstanceOf(const std::string& node);

  void SayIfRefused(const absl::Status& status);
  void SayEvents();
  void SayNodes();
  static std::string ShowJob(const v1::Job& job);

  head::Settings settings_{.providers = {"cloud"}};
  head::Core core_{settings_};
  int starts_ = 0;
  Records backup_;
  Revision compared_ = 0;
  size_t events_said_ = 0;
  std::set<std::string> job_ids_;
  std::vector<Request> requests_;

  std::map<std::string, FakeAgent> agents_;
  head::LinkId links_ = 0;
  int admissions_ = 0;

  std::map<std::string, power::Instance> instances_;
  bool provider_fails_ = false;
  bool restart_keeps_id_ = false;
};

}  // namespace allstop::transcripts

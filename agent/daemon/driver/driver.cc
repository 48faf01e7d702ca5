#include "agent/daemon/driver/driver.h"

#include "agent/daemon/core/views.h"
#include "common/base/utf8.h"
#include "common/model/holders.h"
#include "common/os/log.h"
#include "common/os/system.h"

namespace allstop::agent {

Driver::Driver(EventLoop& loop, const AgentConfig& config, Core core, std::unique_ptr<Store> store)
    : loop_(loop),
      config_(config),
      core_(std::move(core)),
      writer_(loop, std::move(store)),
      keepers_(loop, config, KeepersCgroup(core_.state()),
               [this]() -> Core& { return this->core(); }),
      helpers_(loop, "drive"),
      power_(loop, config.FallbackSetup()) {}

void Driver::Start(const rpc::Dialer& dialer, Hooks hooks) {
  set_dialer(dialer);
  hooks_ = std::move(hooks);
  loop_.BeforeSleep([this] { Flush(); });
}

void Driver::set_dialer(const rpc::Dialer& dialer) {
  dialer_ = dialer;
  heads_.emplace(dialer, config_.heads);
}

void Driver::Redial() {
  DropLink();
  core().OnLinkDown(/*refused=*/false);
}

Core& Driver::core() {
  core_.SetTime(Now());
  return core_;
}

void Driver::Flush() {
  Effects effects = core().TakeEffects();
  const State& state = core_.state();
  const Revision before = state.journal.latest();
  // Keepers first: a kill waits for neither the network nor the disk.
  for (KeeperCommand& command : effects.keeper_commands) keepers_.Execute(std::move(command));
  for (const wire::HelperRequest& request : effects.second_looks) TakeSecondLook(request);
  UpdateLink(effects);
  if (effects.read) {
    writer_.Read(*std::move(effects.read), [this](const auto& page) { core().OnRead(page); });
  }
  if (effects.write) {
    writer_.Write(*std::move(effects.write),
                  [this](const absl::Status& status) { core().OnWritten(status); });
  }
  for (const LogLine& line : effects.log_lines) Log(LogLevel::kInfo, {.job = line.job}, line.text);
  for (const std::string& id : effects.relays) hooks_.relay_cancel(id);
  power_.Set(effects.power_off, state.lease);
  observers_.Notify();
  if (effects.exit) loop_.Stop();
  // The above may have given the core news of its own, such as a launch that failed.
  timer_ = loop_.At(state.journal.latest() == before ? effects.wake_at : BootTime(), [] {});
}

void Driver::TakeSecondLook(const wire::HelperRequest& request) {
  second_looks_[request.job_id()] = helpers_.Run<wire::HelperResponse>(
      request, kHolderSearchTime, [this, id = request.job_id()](const auto& answer) {
        second_looks_.erase(id);
        core().OnSecondLook(id, answer);
      });
}

void Driver::UpdateLink(const Effects& effects) {
  if (effects.hang_up || effects.dial) DropLink();
  auto next = effects.sends.begin();
  if (effects.dial) {
    heads_->timing() = {effects.dial->connect_timeout, effects.dial->network_timeout};
    link_ = heads_->Stream<wire::LinkResponse>(
        *next++, kNever,
        [this](const wire::LinkResponse& message) {
          if (message.has_welcome()) complaint_.clear();
          core().OnHeadMessage(message);
          if (message.has_question()) OnQuestion(message.question());
        },
        [this](const absl::Status& status) { OnLinkEnded(status); });
  }
  for (; link_ && next != effects.sends.end(); ++next) link_->Write(*next);
}

void Driver::OnLinkEnded(const absl::Status& status) {
  const bool refused = !rpc::IsUnreachable(status);
  const std::string complaint =
      refused ? absl::StrCat("the head refuses this agent: ", status.message()) : MessageOf(status);
  if (std::exchange(complaint_, complaint) != complaint) LogWarning(complaint);
  DropLink();
  core().OnLinkDown(refused);
}

void Driver::DropLink() {
  link_.reset();
  questions_.clear();
}

void Driver::OnQuestion(const wire::Question& question) {
  const uint64_t id = question.id();
  questions_.erase(id);
  if (question.withdrawn() || !core_.state().link.up()) return;
  questions_.try_emplace(id);
  Subscription work = hooks_.on_question(question, [this, id](wire::Answer answer) {
    wire::LinkRequest message;
    answer.set_id(id);
    if (!answer.error().empty()) answer.set_error(AsUtf8(answer.error()));
    *message.mutable_answer() = std::move(answer);
    link_->Write(message);
    questions_.extract(id);
  });
  if (Subscription* unanswered = Find(questions_, id)) *unanswered = std::move(work);
}

}  // namespace allstop::agent

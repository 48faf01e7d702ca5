#include "head/driver/driver.h"

#include "common/base/find.h"
#include "common/model/names.h"
#include "common/os/log.h"
#include "common/os/system.h"
#include "head/kubernetes/deletion.h"
#include "head/kubernetes/look.h"

namespace allstop::head {
namespace {

// An agent that reads nothing gets everything again in its next welcome.
constexpr size_t kMaxLinkBacklog = 50'000;
// For making one caller's answers, in one round of the loop.
constexpr absl::Duration kAnswerTurn = absl::Milliseconds(2);

class MissingProvider : public power::Provider {
 public:
  explicit MissingProvider(const std::string& name)
      : error_(Refused("the head's config file no longer defines the provider ", name)) {}

  std::vector<absl::StatusOr<power::Instance>> Describe(const Ids& ids) const override {
    return {ids.size(), error_};
  }
  std::vector<absl::Status> PowerOff(const Ids& ids, power::Action /*action*/) const override {
    return {ids.size(), error_};
  }
  std::vector<absl::Status> Check(const Ids& ids, power::Action action) const override {
    return PowerOff(ids, action);
  }

 private:
  absl::Status error_;
};

// An agent that listens on every interface is reached at the one that it called from.
void CompleteAddress(wire::Hello& hello, const std::string& caller_host) {
  absl::StatusOr<Address> address = Address::Parse(hello.address());
  if (address.ok() && address->IsWildcard()) address->host = caller_host;
  hello.set_address(address.ok() ? address->ToString() : "");
}

void LogEvent(const v1::Event& event) {
  const std::string& kind = v1::Event::Kind_Name(event.kind());
  Log(LogLevel::kInfo,
      {.event = kind,
       .job = event.job_id(),
       .node = event.nodes(),
       .node_set = event.node_set(),
       .actor = event.actor()},
      event.detail().empty() ? ChoiceName(kind) : event.detail());
}

}  // namespace

Driver::Driver(EventLoop& loop, power::Providers providers, Clusters clusters,
               Leadership* leadership)
    : loop_(loop),
      writer_(loop),
      providers_(std::move(providers)),
      clusters_(std::move(clusters)),
      leadership_(leadership) {
  if (leadership == nullptr) return;
  leadership->WatchKeys([this](const Leadership::Keys& keys) {
    if (!started_) core_.FollowKeys(keys);
  });
}

void Driver::Start(Core core, std::unique_ptr<Store> store) {
  core_ = std::move(core);
  writer_.Open(std::move(store));
  started_ = true;
  const auto& events = core_.events().recent();
  if (!events.empty()) logged_sequence_ = events.back().event.sequence();
  loop_.BeforeSleep([this] { Flush(); });
  OnTick();
}

absl::Status Driver::CheckLeads() {
  if (leadership_ == nullptr || (started_ && core().Leads())) return absl::OkStatus();
  return leadership_->Refusal();
}

Core& Driver::core() {
  core_.SetTime(Now());
  if (leadership_ != nullptr) core_.SetTermEnd(leadership_->term_end());
  return core_;
}

std::shared_ptr<const power::Provider> Driver::provider(const std::string& name) const {
  if (const auto* found = Find(providers_, name)) return *found;
  return std::make_shared<MissingProvider>(name);
}

void Driver::ServeLinks(rpc::Server& server) {
  server.Handle<wire::LinkRequest>([this](const auto& call, const auto& request) {
    OnLinkRequest(call, request);
    return absl::OkStatus();
  });
}

void Driver::Answer(const rpc::Call& call, absl::Duration timeout, std::function<bool()> ready,
                    std::function<Sender()> respond) {
  const uint64_t id = next_id_++;
  Waiter& waiter = waiters_[id];
  waiter.account = call->account();
  waiter.ready = std::move(ready);
  waiter.respond = std::move(respond);
  waiter.expired = timeout <= absl::ZeroDuration();
  if (!waiter.expired) waiter.timer = loop_.After(timeout, [&waiter] { waiter.expired = true; });
  const absl::Duration left = call->time_left();
  waiter.last_call_timer = loop_.After(left - std::min(left / 8, absl::Milliseconds(250)),
                                       [&waiter] { waiter.expired = waiter.last_call = true; });
  call->OnEnded([this, id] { waiters_.erase(id); });
}

Subscription Driver::Ask(const std::string& node, wire::Question question, absl::Duration timeout,
                         Answered done) {
  const uint64_t id = next_id_++;
  const LinkId nodes_link = core_.LinkOf(node);
  const rpc::Call* stream = Find(links_, nodes_link);
  Asked& asked = questions_[id];
  asked.done = std::move(done);
  const absl::Status failure = absl::UnavailableError(
      stream == nullptr ? "no agent is connected" : "the agent does not answer");
  asked.timer = loop_.After(stream == nullptr ? absl::ZeroDuration() : timeout,
                            [this, id, failure] { Resolve(id, failure); });
  wire::LinkResponse message;
  question.set_id(id);
  *message.mutable_question() = std::move(question);
  if (stream != nullptr) {
    asked.link = nodes_link;
    (*stream)->Write(message);
  }
  return Subscription([this, id] {
    const auto entry = questions_.extract(id);
    const rpc::Call* link = entry.empty() ? nullptr : Find(links_, entry.mapped().link);
    if (link == nullptr) return;
    wire::LinkResponse withdrawal;
    withdrawal.mutable_question()->set_id(id);
    withdrawal.mutable_question()->set_withdrawn(true);
    (*link)->Write(withdrawal);
  });
}

void Driver::OnTick() {
  core().Tick();
  tick_ = loop_.After(AwakeClock::kTick, [this] { OnTick(); });
}

void Driver::OnLinkRequest(const rpc::Call& call, const wire::LinkRequest& request) {
  const auto [entry, first] = link_ids_.try_emplace(call.get(), next_id_);
  const LinkId link = entry->second;
  const std::string& node = call->caller().name;
  if (first) {
    links_[next_id_++] = call;
    call->OnEnded([this, link] { OnLinkEnded(link); });
  }
  if (request.has_answer()) {
    const Asked* asked = Find(questions_, request.answer().id());
    if (asked != nullptr && asked->link == link) Resolve(request.answer().id(), request.answer());
  } else if (request.has_hello()) {
    wire::LinkRequest completed = request;
    CompleteAddress(*completed.mutable_hello(), call->caller_host());
    core().OnLinkMessage(link, node, completed);
  } else {
    core().OnLinkMessage(link, node, request);
  }
}

void Driver::OnLinkEnded(LinkId link) {
  const rpc::Call call = std::move(links_.extract(link).mapped());
  const std::string& node = call->caller().name;
  if (core_.LinkOf(node) == link) Log(LogLevel::kWarning, {.node = node}, "disconnected");
  link_ids_.erase(call.get());
  core().OnLinkClosed(link);
  std::vector<uint64_t> orphans;
  for (const auto& [id, asked] : questions_) {
    if (asked.link == link) orphans.push_back(id);
  }
  for (const uint64_t id : orphans) Resolve(id, absl::UnavailableError("no agent is connected"));
}

void Driver::Resolve(uint64_t question, const absl::StatusOr<wire::Answer>& answer) {
  const auto entry = questions_.extract(question);
  if (entry.empty()) return;
  if (answer.ok() && answer->has_error()) return entry.mapped().done(Refused(answer->error()));
  entry.mapped().done(answer);
}

void Driver::Flush() {
  if (core().Leads()) history_.Poll();
  Effects effects = core_.TakeEffects();
  if (!core_.Leads()) return;
  // Answers that are ready go first, since there may be a message for each of thousands of nodes.
  // Orders go before the write, since a kill does not wait for the disk.
  SendAnswers();
  for (const auto& [link, message] : effects.sends) {
    const rpc::Call* call = Find(links_, link);
    if (call == nullptr) continue;
    (*call)->Write(message);
    if (message.has_welcome()) {
      Log(LogLevel::kInfo, {.node = (*call)->caller().name},
          "connected from " + (*call)->caller_host());
    }
    if ((*call)->backlog() > kMaxLinkBacklog) (*call)->Abort();
  }
  for (const auto& [link, why] : effects.closes) {
    const rpc::Call* call = Find(links_, link);
    if (call == nullptr) continue;
    // A stream that was given up for dead could never deliver its status.
    absl::IsAborted(why) ? (*call)->Abort() : (*call)->Finish(why);
  }
  if (effects.read) {
    writer_.Read(*std::move(effects.read),
                 [this](const absl::StatusOr<Page>& page) { core().OnRead(page); });
  }
  if (effects.write) {
    writer_.Write(*std::move(effects.write),
                  [this](const absl::Status& status) { core().OnWritten(status); });
  }
  linger_timer_ = loop_.After(effects.flush_within, [] {});
  for (const PowerCall& call : effects.power_calls) StartPowerCall(call);
  for (const KubernetesCall& call : effects.kubernetes_calls) StartKubernetesCall(call);
  MakeAnswers(effects.answer_waiters);
  SendAnswers();
  observers_.Notify();
  LogNewEvents();
}

void Driver::StartPowerCall(const PowerCall& call) {
  const std::shared_ptr<const power::Provider> power = provider(call.provider);
  switch (call.kind) {
    case PowerCall::Kind::kDescribe:
      return InBackground(
          loop_, [=] { return power->Describe(call.instance_ids); },
          [this, call](const auto& results) { core().OnDescribed(call, results); });
    case PowerCall::Kind::kPowerOff:
      return InBackground(
          loop_,
          [=, confirm = leadership_ != nullptr ? leadership_->Confirmation() : absl::OkStatus] {
            const absl::Status leads = confirm();
            return leads.ok() ? power->PowerOff(call.instance_ids, call.action)
                              : std::vector(call.instance_ids.size(), leads);
          },
          [this, call](const auto& results) { core().OnPowerOffRequested(call, results); });
    case PowerCall::Kind::kCheck:
      return InBackground(
          loop_, [=] { return power->Check(call.instance_ids, call.action); },
          [this, call](const auto& results) { core().OnChecked(call, results); });
  }
}

void Driver::StartKubernetesCall(const KubernetesCall& call) {
  const auto* found = Find(clusters_, call.target.cluster());
  if (found == nullptr) {  // A deletion only follows a look that succeeded, so this is a look.
    return loop_.Post([this, call] {
      core().OnLooked(call,
                      Refused("the head's config file has no cluster ", call.target.cluster()));
    });
  }
  const std::shared_ptr<const Kubectl>& cluster = *found;
  if (call.doomed) {
    return InBackground(
        loop_,
        [=] { return DeleteWorkload(*cluster, call.target, *call.doomed, call.grace_seconds); },
        [this, call](const absl::Status& status) { core().OnDeleted(call, status); });
  }
  InBackground(
      loop_, [=] { return LookAtWorkload(*cluster, call.target, call.known, call.urgent); },
      [this, call](const auto& snapshot) { core().OnLooked(call, snapshot); });
}

// One event may end a thousand waits of one caller, each for a large answer. So each caller gets
// a turn, and what is left over waits for the next round, behind the heartbeats.
void Driver::MakeAnswers(bool all_now) {
  std::map<std::string, absl::Duration> spent;
  bool left_over = false;
  for (auto& [id, waiter] : waiters_) {
    if (waiter.send) continue;
    const absl::Duration* turn = Find(spent, waiter.account);
    if (turn != nullptr && *turn >= kAnswerTurn && !all_now) {
      left_over = true;
      continue;
    }
    const BootTime start = BootNow();
    if (!(all_now || waiter.expired || waiter.ready())) continue;
    waiter.send = waiter.respond();
    waiter.revision = core_.journal().latest();
    spent[waiter.account] += BootNow() - start;
  }
  if (left_over) loop_.Post([] {});
}

void Driver::SendAnswers() {
  const Journal& journal = core_.journal();
  for (auto entry = waiters_.begin(); entry != waiters_.end();) {
    Waiter& waiter = entry->second;
    if (!waiter.send || !(waiter.last_call || journal.Settled(waiter.revision))) {
      ++entry;
      continue;
    }
    absl::Status unstored = journal.error();
    unstored.Update(absl::DeadlineExceededError("the store is slow"));
    waiter.send(journal.Stored(waiter.revision) ? absl::OkStatus() : unstored);
    entry = waiters_.erase(entry);
  }
}

void Driver::LogNewEvents() {
  const auto& events = core_.events().recent();
  auto first = events.end();
  while (first != events.begin() && std::prev(first)->event.sequence() > logged_sequence_) {
    --first;
  }
  for (; first != events.end(); ++first) {
    LogEvent(first->event);
    logged_sequence_ = first->event.sequence();
  }
}

}  // namespace allstop::head

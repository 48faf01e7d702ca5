#include "tests/sim/head.h"

#include "cli/output/event_line.h"
#include "common/base/find.h"
#include "common/model/history.h"
#include "head/core/history/mover.h"
#include "tests/sim/agent.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

// The journal's deadline for a write, and the tick that notices it.
constexpr absl::Duration kLongestAnswer = absl::Milliseconds(4200);

}  // namespace

Head::Head(World& world, Machine& machine)
    : Daemon(world.scheduler),
      world_(world),
      machine_(machine),
      core_({.providers = {kProvider},
             .own_node = machine.set == nullptr ? "" : machine.name,
             .boot_id = machine.boot_id()}) {
  world.Trace("head", "starts on ", machine.name);

  absl::Status status = core().Load(world.head_disk.records, world.NewId("store"));
  status.Update(core_.CheckSettings());
  if (!status.ok()) world.Fail("the head cannot load its store: ", status.message());
  if (world.plan.two_heads) core_.BeginTerm(machine.name, kLeaderLease);
  if (const std::optional<Changes> changes = core_.TakeEffects().write) {
    world.head_disk.Apply(*changes);
    core_.OnWritten(absl::OkStatus());
  }
  events_noted_ = core_.events().recent().size();
  world.oracle.OnHeadStart(*this);
  Post([this] { Tick(); });
}

head::Core& Head::core() {
  core_.SetTime(machine_.Now());
  return core_;
}

const head::Job* Head::JobNamed(const std::string& id) const {
  if (const head::Job* job = peek().jobs.InMemory(id)) return job;
  const std::string* value = Find(world_.head_disk.records, HistoryKey(id));
  if (value == nullptr) return nullptr;
  Parsed& parsed = history_[id];
  if (parsed.value != *value) {
    const wire::HistoryRecord record = head::ParseHistory(id, *value).value();
    parsed = {*value, record.has_job() ? std::optional(head::JobIn(record)) : std::nullopt};
  }
  return parsed.job ? &*parsed.job : nullptr;
}

bool Head::HasTombstone(const std::string& id) const {
  return peek().tombstones.For(id) != nullptr ||
         (JobNamed(id) == nullptr && world_.head_disk.records.contains(HistoryKey(id)));
}

void Head::WithJobs(const std::vector<std::string>& ids, const Task& request) {
  requests_.push_back({core().BeginLookUp(ids), world_.now(), request});
  ServeRequests();
}

bool Head::Leads() { return core().Leads(); }

void Head::Receive(Stream& stream, const wire::LinkRequest& message) {
  if (ended_.contains(stream.id)) return;
  streams_.try_emplace(stream.id, &stream);
  const std::string& caller = stream.agent->machine().name;
  if (!message.has_heartbeat()) world_.TraceMessage("head", caller, message);
  core().OnLinkMessage(stream.id, caller, message);
}

void Head::OnStreamEnded(const Stream& stream) {
  ended_.insert(stream.id);
  if (streams_.erase(stream.id) > 0) core().OnLinkClosed(stream.id);
}

void Head::WhenSettled(std::function<void(bool)> answer) {
  waiters_.push_back({core_.journal().latest(), world_.now(), std::move(answer)});
}

void Head::Flush() {
  if (Leads()) ServeRequests();
  head::Effects effects = core().TakeEffects();
  if (world_.election.IsLongDeposed(*this) &&
      (effects.write || !effects.sends.empty() || !effects.power_calls.empty())) {
    world_.Fail("contained: a deposed head still acts");
  }
  if (!Leads()) return;
  NoteEvents();
  ShowOracle();
  CheckCore();
  for (auto& [link, message] : effects.sends) {
    if (Stream** stream = Find(streams_, link)) world_.network.Send(**stream, std::move(message));
  }
  for (const auto& [link, why] : effects.closes) {
    Stream** stream = Find(streams_, link);
    if (stream == nullptr) continue;
    world_.network.CloseFromHead(**stream, /*refused=*/!absl::IsAborted(why));
    Post([this, closed = *stream] { OnStreamEnded(*closed); });
  }
  if (effects.read) {
    world_.head_disk.Read(world_, *this, *std::move(effects.read),
                          [this](const absl::StatusOr<Page>& page) {
                            if (!page.ok()) world_.Count("failed look-ups by the head");
                            if (page.ok() && !page->records.empty())
                              world_.Count("finds in the head's history");
                            core().OnRead(page);
                            if (Leads()) ServeRequests();
                          });
  }
  if (effects.write) {
    world_.head_disk.Write(world_, *this, *std::move(effects.write),
                           [this](const absl::Status& status) { core().OnWritten(status); });
  }
  for (const head::PowerCall& call : effects.power_calls) {
    if (call.kind == head::PowerCall::Kind::kPowerOff) {
      if (world_.head_disk.only_writer.value_or(this) != this) continue;  // etcd does not confirm.
      world_.oracle.OnPowerOffCall(call);
    }
    world_.cloud.Serve(*this, call);
  }
  ServeWaiters();
}

void Head::OnDeath() {
  world_.Trace("head", "dies");
  if (!machine_.up()) return;  // No kernel is left to close the sockets.
  for (const auto& [link, stream] : streams_) world_.network.CloseFromHead(*stream, false);
}

void Head::Tick() {
  core().Tick();
  ShowOracle();  // Before another event of this round takes a fence's cause away.
  Post([this] { Tick(); }, AwakeClock::kTick);
}

void Head::ShowOracle() {
  if (!Leads()) return;
  // Evidence and fences are always stored, so nothing is new without a new revision.
  if (std::exchange(checked_revision_, core_.journal().latest()) != core_.journal().latest()) {
    world_.head == this ? world_.oracle.OnHeadChange(*this)
                        : world_.oracle.OnDeposedHeadChange(*this);
  }
}

void Head::CheckCore() {
  absl::Status status = core_.CheckInvariants();
  const Journal& journal = core_.journal();
  if (world_.head == this && journal.idle() &&
      std::exchange(compared_revision_, journal.latest()) != journal.latest()) {
    status.Update(core_.CheckStored(world_.head_disk.records));
  }
  if (!status.ok()) world_.Fail("the head's core: ", status.message());
}

void Head::ServeRequests() {
  for (Request& request : std::exchange(requests_, {})) {
    const std::optional<absl::Status> result = core().ResultOf(request.look_up);
    if (result) {
      if (result->ok()) request.run();
      core_.EndLookUp(request.look_up);
      continue;
    }
    if (world_.now() - std::max(request.since, running_since()) > 2 * kLongestAnswer) {
      world_.Fail("answered: a request is still waiting for a look-up");
    }
    requests_.push_back(std::move(request));
  }
}

void Head::ServeWaiters() {
  for (; !waiters_.empty(); waiters_.pop_front()) {
    const Waiter& waiter = waiters_.front();
    if (core_.journal().Settled(waiter.revision)) {
      waiter.answer(core_.journal().Stored(waiter.revision));
      continue;
    }
    // Its change may have had to wait for one write before its own.
    if (world_.now() - std::max(waiter.since, running_since()) > 2 * kLongestAnswer) {
      world_.Fail("answered: a request is still waiting for the head's store");
    }
    return;
  }
}

void Head::NoteEvents() {
  for (; events_noted_ < core_.events().recent().size(); ++events_noted_) {
    const v1::Event& event = core_.events().recent()[events_noted_].event;
    if (world_.tracing) world_.Trace("head", EventLine(event));
    world_.Count("event " + v1::Event::Kind_Name(event.kind()));
  }
}

void CallHead(World& world, const std::function<void(Head&)>& request) {
  if (!IsAlive(world.head)) return;
  world.head->Post([&world, request, head = world.head] {
    if (head == world.head && head->Leads()) request(*head);
  });
}

}  // namespace allstop::sim

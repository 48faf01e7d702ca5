#include "tests/sim/network.h"

#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/world.h"

namespace allstop::sim {

void Network::Cut(const Machine& from, const Machine& to, absl::Duration length) {
  if (&from == &to) return;
  Time& until = cut_until_[{&from, &to}];
  until = std::max(until, world_.now() + length);
}

bool Network::IsCut(const Machine& from, const Machine& to) const {
  const Time* until = Find(cut_until_, {&from, &to});
  return until != nullptr && world_.now() < *until;
}

void Network::RepeatMessages(absl::Duration length) { repeating_until_ = world_.now() + length; }

Stream* Network::Connect(Agent& agent) {
  // Of two heads, both are asked until one answers, and the wrong one may be first.
  for (Head* head : {world_.election.Pretender(), world_.head}) {
    if (!IsAlive(head) || (world_.plan.two_heads && !(head->running() && head->Leads()))) continue;
    if (IsCut(agent.machine(), head->machine()) || IsCut(head->machine(), agent.machine()))
      continue;
    return &streams_.emplace_back(Stream{streams_.size() + 1, &agent, head});
  }
  return nullptr;
}

void Network::Send(Stream& stream, wire::LinkRequest message) {
  Task event = [&stream, message = std::move(message)] { stream.head->Receive(stream, message); };
  if (Repeats()) Up(stream, event);
  Up(stream, std::move(event));
}

void Network::Send(Stream& stream, wire::LinkResponse message) {
  Task event = [&stream, message = std::move(message)] { stream.agent->Receive(stream, message); };
  if (Repeats()) Down(stream, event);
  Down(stream, std::move(event));
}

void Network::CloseFromAgent(Stream& stream) {
  Up(stream, [&stream] { stream.head->OnStreamEnded(stream); });
}

void Network::CloseFromHead(Stream& stream, bool refused) {
  Down(stream, [&stream, refused] { stream.agent->OnStreamEnded(stream, refused); });
}

void Network::Break(Stream& stream, absl::Duration unnoticed) {
  stream.broken = true;
  stream.head->Post([&stream] { stream.head->OnStreamEnded(stream); },
                    world_.random.UpTo(unnoticed));
  stream.agent->Post([&stream] { stream.agent->OnStreamEnded(stream, /*refused=*/false); },
                     world_.random.UpTo(unnoticed));
}

Time Network::Arrival(const Machine& from, const Machine& to, Time& last) {
  const Time* cut_until = Find(cut_until_, {&from, &to});
  const Time departure = std::max(world_.now(), cut_until == nullptr ? Time() : *cut_until);
  return last = std::max(last, departure + world_.random.Millis(0, 4));
}

void Network::Up(Stream& stream, Task event) {
  const Time arrival = Arrival(stream.agent->machine(), stream.head->machine(), stream.up_at);
  Carry(stream, arrival, *stream.head, std::move(event));
}

void Network::Down(Stream& stream, Task event) {
  const Time arrival = Arrival(stream.head->machine(), stream.agent->machine(), stream.down_at);
  Carry(stream, arrival, *stream.agent, std::move(event));
}

void Network::Carry(const Stream& stream, Time arrival, Daemon& receiver, Task event) {
  world_.scheduler.At(arrival, [&stream, &receiver, event = std::move(event)]() mutable {
    if (!stream.broken) receiver.Handle(std::move(event));
  });
}

bool Network::Repeats() { return world_.now() < repeating_until_ && world_.random.Percent(40); }

}  // namespace allstop::sim

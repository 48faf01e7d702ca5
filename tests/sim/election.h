#pragma once

#include <map>

#include "tests/sim/machine.h"

namespace allstop::sim {

class Head;

// etcd and head/election/leadership.cc, in a run with two heads. The one that stands by is only a
// machine that can be elected. `World::head` is the last one that was.
class Election {
 public:
  explicit Election(World& world) : world_(world) {}

  // Renews, deposes and elects, now and at every tick from now on.
  void Run();

  // The head before the current one, if it still takes itself for the leader.
  Head* Pretender() const;

  // Whether the head was succeeded so long ago that it has to know.
  bool IsLongDeposed(const Head& head) const;

  // The machine's head is down, or cannot reach a quorum.
  void KeepOut(const Machine& machine, Time until);
  void KeepAllOut(Time until);
  // As etcd can after one of its members has hung.
  void RevokeLease() { lease_end_ = {}; }

 private:
  bool CanReachEtcd(const Machine& machine) const;
  void Renew();
  void Elect();

  World& world_;
  Time lease_end_;
  std::map<const Machine*, Time> out_until_;
  Head* former_ = nullptr;
  Time succeeded_at_;
};

}  // namespace allstop::sim

// What a seed stands for: the cluster, what its users ask for, and what goes wrong when.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "allstop/v1/node.pb.h"
#include "tests/sim/scheduler.h"

namespace allstop::sim {

// The machine of a head that is on no node.
inline constexpr char kHeadMachine[] = "head";
// That of the second head, where there are two.
inline constexpr char kStandbyMachine[] = "head2";
inline constexpr char kAllowedStray[] = "Xorg";
inline constexpr char kUser[] = "user";
inline constexpr char kAdmin[] = "admin";
inline constexpr absl::Duration kLeaderLease = absl::Seconds(1);

struct SetPlan {
  std::string name;
  bool has_provider = false;
  // What the set is created with. An admin may change it.
  v1::FallbackPolicy policy;
  std::vector<std::string> nodes;
  // False where the head has to refuse the set, since it may be powered off with another.
  bool served = true;
};

// How a process takes being stopped.
enum class Temper { kObedient, kCheckpointing, kDeaf, kUnkillable };

struct Program {
  Temper leader = Temper::kObedient;
  std::optional<Temper> child;
  // How long a checkpoint takes, or a process outlives its kill.
  absl::Duration delay;
  // When the leader exits by itself.
  absl::Duration lifetime = kNever;
  int exit_code = 0;
  // The child has moved itself out of the part's cgroup.
  bool child_escapes = false;
  // For `allstop exec`: when it is run, after the job's time, and how long until it is killed.
  absl::Duration caller_delay;
  absl::Duration caller_lifetime = kNever;
};

// Something that each of a job's leaders makes outside its process tree: a container on the node,
// or a Slurm step beyond it.
struct WorkPlan {
  v1::Resource resource;
  // The command names it. Otherwise a shim attaches it, and waits for the keeper's answer.
  bool named = false;
  // From the leader's start until it asks for the work, and from then until that exists.
  absl::Duration after;
  absl::Duration making_time;
  // It ignores the polite signal.
  bool deaf = false;
};

inline constexpr int kOwnCommand = -1;

// A command that a job runs over ssh. It is one process, which outlives its ssh.
struct SshPlan {
  // The index of the remote command that runs it, on the node `from`.
  int caller = kOwnCommand;
  std::string from;
  std::string to;
  // From its caller's start until the call, and from the opening of its part until it arrives.
  absl::Duration after;
  absl::Duration login_time;
  Temper temper = Temper::kObedient;
  absl::Duration delay;
  absl::Duration lifetime = kNever;
};

// A process of no job that holds a GPU.
struct StrayPlan {
  std::string name;
  // For one that a job has a daemon start: from the leader's start.
  absl::Duration after;
  absl::Duration lifetime = kNever;
  bool deaf = false;
};

enum class Origin { kRun, kExec, kAdopt };

struct JobPlan {
  // Whether a cgroup in the agent's own hierarchy holds all of each part.
  bool plain() const { return origin == Origin::kRun && works.empty() && ssh.empty(); }

  std::string id;
  Time at;
  // By node.
  std::map<std::string, Program> programs;
  absl::Duration grace;
  bool continues = false;
  // If set, CreateJob comes this long before RunJob.
  std::optional<absl::Duration> reservation;
  Origin origin = Origin::kRun;
  std::vector<WorkPlan> works;
  std::vector<SshPlan> ssh;
  std::optional<StrayPlan> stray;
};

// Without the job's nodes.
v1::JobSpec SpecOf(const JobPlan& job);

struct CancelPlan {
  Time at;
  std::string job;
  // The node whose agent is asked. Empty for the head.
  std::string via;
  std::optional<absl::Duration> grace;
};

struct Fault {
  // The outages come first.
  enum Kind {
    kHeadCrash,
    kHeadPause,
    kAgentCrash,
    kAgentPause,
    kKeeperCrash,
    kKeeperPause,
    kStreamBreak,
    kPartition,
    kOneWayPartition,
    kHeadCutOff,
    kLastOutage = kHeadCutOff,
    kHeadCrashAtWrite,
    kAgentCrashAtWrite,
    kRepeatedMessages,
    kReboot,
    kOrderlyReboot,
    kPreemption,
    kPreemptionNotice,
    kClockJump,
    kOldHeadStore,
    kEmptyHeadStore,
    kWipedAgentStore,
    kFailingDisk,
    kSlowDisk,
    kFailingProvider,
    kSlowProvider,
    kStaleProvider,
    kFailingChecks,
    kOldAgentStore,
    kHold,
    kNewPolicy,
    kRemovedNode,
    kDeletedSet,
    kKinds,
  };

  Kind kind;
  Time at;
  // Ignored by faults of the head or the provider.
  std::string machine;
  absl::Duration length;
  // For kNewPolicy, which lasts.
  v1::FallbackPolicy policy;
};

extern const std::array<const char*, Fault::kKinds> kFaultNames;

struct Plan {
  // The only faults are outages shorter than the lease, one at a time, and no job has a cause to be
  // cancelled before `calm_at`.
  bool gentle = false;
  std::vector<SetPlan> sets;
  std::string head_machine = kHeadMachine;
  bool two_heads = false;
  bool provider_names_launches = true;
  bool has_gpus = false;
  // Each node has these from its boot.
  std::vector<StrayPlan> old_strays;
  std::vector<JobPlan> jobs;
  std::vector<CancelPlan> cancels;
  std::vector<Fault> faults;
  // Every request has been made by then, and every fault has ended.
  Time calm_at;
};

Plan DrawPlan(uint64_t seed);

}  // namespace allstop::sim

#include "agent/resources/ray/workers.h"

#include <algorithm>
#include <set>

#include "common/base/find.h"

namespace allstop::resources {
namespace {

// A task's id is these many digits of its own, followed by the id of its actor. Either is all "f"
// where there is none: for the task that creates the actor, and for a task of no actor.
constexpr size_t kOwnDigits = 16;
constexpr size_t kActorDigits = 24;

std::string CreationOf(const std::string& actor_id) {
  return std::string(kOwnDigits, 'f') + actor_id;
}

// Ray ends what the driver has started, at any depth, unless a detached actor lies in between.
class Lineage {
 public:
  enum class Root { kDriver, kDetached, kUnknown };

  Lineage(const Repeated<wire::RayActor>& actors, const Repeated<wire::RayTask>& tasks) {
    for (const wire::RayActor& actor : actors) {
      if (IsDetached(actor)) detached_.insert(actor.actor_id());
    }
    for (const wire::RayTask& task : tasks) parents_[task.task_id()] = task.parent_task_id();
  }

  static bool IsDetached(const wire::RayActor& actor) {
    return actor.is_detached() && actor.state() != "DEAD";
  }

  Root RootOf(std::string task_id) const {
    if (detached_.empty()) return Root::kDriver;
    for (size_t depth = 0; depth <= parents_.size() && task_id.size() > kOwnDigits; ++depth) {
      const std::string actor_id = task_id.substr(kOwnDigits);
      const bool of_actor = !actor_id.starts_with(std::string(kActorDigits, 'f'));
      if (!of_actor && task_id == CreationOf(actor_id)) return Root::kDriver;
      if (detached_.contains(actor_id)) return Root::kDetached;
      const std::string* parent = Find(parents_, of_actor ? CreationOf(actor_id) : task_id);
      if (parent == nullptr) break;
      task_id = *parent;
    }
    return Root::kUnknown;
  }

 private:
  std::set<std::string> detached_;
  std::map<std::string, std::string> parents_;
};

// The pid of a worker that is not at work may have been used again, so it is never signalled.
void AddWorker(pid_t pid, bool at_work, Lineage::Root root, wire::RayOrder& order) {
  if (pid == 0) return;
  if (at_work && root == Lineage::Root::kDetached) {
    order.add_detached_workers(pid);
  } else if (at_work && root == Lineage::Root::kDriver) {
    order.add_workers(pid);
  } else if (std::ranges::count(order.former_workers(), pid) == 0) {
    order.add_former_workers(pid);
  }
}

}  // namespace

absl::StatusOr<RayWorkers> ListRayWorkers(const RayDashboard& ray, const wire::RayMemory& memory) {
  RayWorkers workers;
  for (const std::string& id : memory.own_ids()) {
    const absl::StatusOr<Repeated<wire::RayActor>> actors = ray.Actors(id);
    if (absl::IsOutOfRange(actors.status())) {
      workers.everywhere.add_shared_ids(id);
      continue;
    }
    RETURN_IF_ERROR(actors.status());
    const bool shared = std::ranges::any_of(*actors, Lineage::IsDetached);
    shared ? workers.everywhere.add_shared_ids(id) : workers.everywhere.add_own_ids(id);
    if (!shared && !memory.took_idle_workers()) continue;

    ASSIGN_OR_RETURN(const Repeated<wire::RayTask> tasks, ray.Tasks(id));
    const Lineage lineage(*actors, tasks);
    for (const wire::RayActor& actor : *actors) {
      if (Lineage::IsDetached(actor)) workers.detached.push_back(actor.class_name());
      AddWorker(actor.pid(), actor.state() == "ALIVE", lineage.RootOf(CreationOf(actor.actor_id())),
                workers.on_node[actor.node_id()]);
    }
    for (const wire::RayTask& task : tasks) {
      if (task.type() != "NORMAL_TASK") continue;
      AddWorker(task.worker_pid(), task.state().starts_with("RUNNING"),
                lineage.RootOf(task.task_id()), workers.on_node[task.node_id()]);
    }
  }
  return workers;
}

}  // namespace allstop::resources

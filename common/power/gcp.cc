#include "common/power/gcp.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/power/addresses.h"
#include "common/power/cloud.h"
#include "common/power/gcp_groups.h"

namespace allstop::power {
namespace {

constexpr char kPowerFields[] = "name,id,status,lastStartTimestamp";
constexpr char kObstacleFields[] = "name,deletionProtection,metadata";

std::string VerbOf(Action action) {
  if (action == v1::FallbackPolicy::REBOOT) return "reset";
  return action == v1::FallbackPolicy::STOP ? "stop" : "delete";
}

absl::StatusOr<Instance> FromGceInstance(const Json& instance) {
  const std::string status = TextAt(instance, "status");
  // Until it runs, it may carry the start time of its last launch, and be fenced in its place.
  if (status == "PENDING" || status == "PROVISIONING" || status == "STAGING") {
    return absl::UnavailableError("the instance is starting: " + status);
  }
  const std::map<std::string, v1::Node::Power> powers = {
      {"RUNNING", v1::Node::ON},
      {"REPAIRING", v1::Node::ON},
      // Its processes come back when it is resumed.
      {"SUSPENDING", v1::Node::ON},
      {"SUSPENDED", v1::Node::ON},
      {"PENDING_STOP", v1::Node::STOPPING},
      {"STOPPING", v1::Node::STOPPING},
      {"DEPROVISIONING", v1::Node::STOPPING},
      {"STOPPED", v1::Node::STOPPED},
      // Compute Engine's word for stopped. A deleted instance has no status.
      {"TERMINATED", v1::Node::STOPPED},
  };
  const auto power = powers.find(status);
  if (power == powers.end()) {
    return absl::UnknownError("Compute Engine gives the status " + Quote(status));
  }
  const std::string start = TextAt(instance, "lastStartTimestamp");
  return Instance{power->second,
                  start.empty() ? "" : Printable(TextAt(instance, "id") + "@" + start)};
}

// What an operation does to an instance's launch.
enum class Effect {
  kNone,
  kBegins,
  kStops,
  kDeletes,
  // Compute Engine itself ends the launch. It may be set to delete the instance too.
  kEvicts,
};

Effect EffectOf(const std::string& type) {
  const std::map<std::string, Effect> effects = {
      {"insert", Effect::kBegins},
      {"bulkInsert", Effect::kBegins},
      {"start", Effect::kBegins},
      {"startWithEncryptionKey", Effect::kBegins},
      {"resume", Effect::kBegins},
      {"compute.instances.automaticRestart", Effect::kBegins},
      {"compute.instances.repair.recreateInstance", Effect::kBegins},
      {"stop", Effect::kStops},
      {"delete", Effect::kDeletes},
      // These two enforce a limit on the run time.
      {"compute.instances.deferredStop", Effect::kStops},
      {"compute.instances.deferredDelete", Effect::kDeletes},
      {"compute.instances.preempted", Effect::kEvicts},
      {"compute.instances.hostError", Effect::kEvicts},
      {"compute.instances.terminateOnHostMaintenance", Effect::kEvicts},
  };
  const auto found = effects.find(type);
  return found == effects.end() ? Effect::kNone : found->second;
}

struct Operation {
  Effect effect = Effect::kNone;
  bool done = false;
  absl::Time time = absl::InfinitePast();
};

class GcpProvider : public CloudProvider {
 public:
  explicit GcpProvider(const Config& table)
      : cli_(table, "gcloud",
             {"--project=" + table.Require("project").String("project"), "--quiet"},
             // Otherwise a list that failed comes out as an empty one, with exit code 0.
             {{"CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR", "false"}}),
        discard_local_ssd_(table.Boolean("discard_local_ssd", true)) {}

  std::string cloud() const override { return "gcp"; }

 private:
  absl::StatusOr<Machine> ParseId(const std::string& id) const override {
    const std::vector<std::string> parts = absl::StrSplit(id, '/');
    if (parts.size() == 2 && IsGceLabel(parts[0]) && IsGceLabel(parts[1])) {
      return Machine{parts[0], parts[1]};
    }
    return Invalid(Quote(id), " is not ZONE/NAME, like us-central1-a/gpu01");
  }

  ByName<absl::StatusOr<Instance>> DescribeBatch(const Batch& batch) const override {
    const absl::StatusOr<ByName<Json>> listed = ListInstances(batch);
    if (!listed.ok()) return AllGet<absl::StatusOr<Instance>>(batch.names, listed.status());
    ByName<absl::StatusOr<Instance>> results;
    for (const auto& [name, instance] : *listed) results[name] = FromGceInstance(instance);
    results.merge(DescribeAbsent(batch, *listed));
    return results;
  }

  ByName<absl::Status> PowerOffBatch(const Batch& batch, Action action) const override {
    if (action == v1::FallbackPolicy::REBOOT) return Change(batch, action);
    const absl::StatusOr<ByName<Json>> listed = ListInstances(batch, kObstacleFields);
    if (!listed.ok()) {
      // A node may be allowed to power itself off, but not to list.
      const bool denied = absl::StrContains(listed.status().message(), "permission");
      return denied ? Change(batch, action) : AllGet(batch.names, listed.status());
    }
    ByName<absl::Status> refusals =
        action == v1::FallbackPolicy::STOP ? CheckGroups(*listed, action) : ShrinkGroups(*listed);
    std::erase_if(refusals, [](const auto& entry) { return entry.second.ok(); });
    Batch rest = batch;
    std::erase_if(rest.names, [&](const std::string& name) { return refusals.contains(name); });
    if (!rest.names.empty()) refusals.merge(Change(rest, action));
    return refusals;
  }

  // The instances are deleted directly afterwards all the same, since a group skips those that it
  // has abandoned, and one that refuses must not keep a machine on.
  ByName<absl::Status> ShrinkGroups(const ByName<Json>& instances) const {
    ByName<absl::Status> results;
    for (const auto& [group, names] : ManagedGroup::Creators(instances)) {
      const absl::Status status = group.Shrink(cli_, names);
      if (absl::StrContains(status.message(), "Rate Limit")) results.merge(AllGet(names, status));
    }
    return results;
  }

  // Only for the instances whose groups are known to undo the action.
  ByName<absl::Status> CheckGroups(const ByName<Json>& instances, Action action) const {
    ByName<absl::Status> results;
    for (const auto& [group, names] : ManagedGroup::Creators(instances)) {
      const absl::Status verdict = action == v1::FallbackPolicy::STOP
                                       ? GroupUndoesStop(group.name())
                                       : CheckMayBeEmptied(group.name(), group.MinimumSize(cli_));
      if (verdict.ok()) continue;
      // A group that no longer exists has no members. After any other error it may have them all.
      const absl::StatusOr<Names> members = group.Members(cli_, names);
      if (absl::StrContains(members.status().message(), "was not found")) continue;
      results.merge(AllGet(members.value_or(names), verdict));
    }
    return results;
  }

  ByName<absl::Status> CheckBatchHolds(const Batch& batch, Action action) const override {
    ByName<absl::Status> results =
        CheckGroups(ListInstances(batch, kObstacleFields).value_or(ByName<Json>()), action);
    results.merge(AllGet(batch.names, absl::OkStatus()));
    return results;
  }

  // gcloud sends a request for each instance, so one that fails holds up no other.
  ByName<absl::Status> Change(const Batch& batch, Action action) const {
    const std::string verb = VerbOf(action);
    Argv command = Concat({"compute", "instances", verb, "--zone=" + batch.place}, batch.names);
    if (action == v1::FallbackPolicy::STOP) {
      command.emplace_back("--async");
      command.push_back(
          absl::StrCat("--discard-local-ssd=", discard_local_ssd_ ? "true" : "false"));
    }
    const absl::Status result = cli_.StatusOf(cli_.Run(command));
    ByName<absl::Status> results = AllGet(batch.names, result);
    if (result.ok() || action == v1::FallbackPolicy::REBOOT) return results;

    // Some requests may have been taken. Also, delete has no --async, and can outlast the timeout.
    const absl::StatusOr<ByName<Operation>> operations = LastOperations(batch);
    if (!operations.ok()) return results;
    for (const auto& [name, last] : *operations) {
      if (last.effect == EffectOf(verb) || last.effect == Effect::kDeletes) {
        results[name] = absl::OkStatus();
      }
    }
    return results;
  }

  ByName<absl::Status> CheckBatch(const Batch& batch, Action action) const override {
    const absl::StatusOr<ByName<Json>> listed = ListInstances(batch, kObstacleFields);
    if (!listed.ok()) return AllGet(batch.names, listed.status());
    ByName<absl::Status> results;
    if (action == v1::FallbackPolicy::STOP) results = CheckGroups(*listed, action);
    for (const auto& [name, instance] : DescribeAbsent(batch, *listed)) {
      results[name] = instance.status();
    }
    if (listed->empty()) return results;

    const Machine sample = {batch.place, listed->begin()->first};
    absl::Status allowed = CheckPermission(sample, "compute.instances." + VerbOf(action));
    const bool deleting = action == v1::FallbackPolicy::TERMINATE;
    if (allowed.ok() && deleting) {
      allowed = Annotate(LastOperations({sample.place, {sample.name}}).status(),
                         "a deletion could not be confirmed");
    }
    for (const auto& [name, instance] : *listed) {
      results[name].Update(deleting && TrueAt(instance, "deletionProtection")
                               ? Refused("the instance is protected by deletionProtection")
                               : allowed);
    }
    return results;
  }

  absl::StatusOr<Names> AddressesOf(const Machine& machine) const override {
    ASSIGN_OR_RETURN(const ByName<Json> listed, ListInstances({machine.place, {machine.name}},
                                                              "name,status,networkInterfaces"));
    if (listed.empty()) return absl::NotFoundError("Compute Engine lists no such instance");
    const Json& instance = listed.at(machine.name);
    const std::string status = TextAt(instance, "status");
    if (status != "RUNNING") return NotRunning(status);
    Names addresses;
    for (const Json& interface : ListAt(instance, "networkInterfaces")) {
      addresses.push_back(TextAt(interface, "networkIP"));
      addresses.push_back(TextAt(interface, "ipv6Address"));
      for (const Json& access : ListAt(interface, "accessConfigs")) {
        addresses.push_back(TextAt(access, "natIP"));
      }
      for (const Json& access : ListAt(interface, "ipv6AccessConfigs")) {
        addresses.push_back(TextAt(access, "externalIpv6"));
      }
    }
    return addresses;
  }

  absl::StatusOr<Json> List(const std::string& kind, const std::string& zone,
                            const std::string& filter, const std::string& fields) const {
    const absl::StatusOr<RunResult> run =
        cli_.Run({"compute", kind, "list", "--zones=" + zone, "--filter=" + filter,
                  absl::StrCat("--format=json(", fields, ")")});
    // From a gcloud that does not know the setting against partial lists.
    if (run.ok() && absl::StrContains(run->errors, "Some requests did not succeed")) {
      return run->AsError("gcloud");
    }
    return cli_.ListOf(run);
  }

  // Those that exist.
  absl::StatusOr<ByName<Json>> ListInstances(const Batch& batch,
                                             const std::string& fields = kPowerFields) const {
    ASSIGN_OR_RETURN(
        const Json listed,
        List("instances", batch.place,
             absl::StrCat("name~\"^(", absl::StrJoin(batch.names, "|"), ")$\""), fields));
    ByName<Json> instances;
    for (const Json& instance : listed) {
      const std::string name = TextAt(instance, "name");
      if (std::count(batch.names.begin(), batch.names.end(), name) == 0) {
        return absl::UnknownError("gcloud lists an instance that was not asked for: " +
                                  Quote(name));
      }
      instances[name] = instance;
    }
    return instances;
  }

  // For each name, the last operation that began or ended a launch and has not failed.
  absl::StatusOr<ByName<Operation>> LastOperations(const Batch& batch) const {
    ASSIGN_OR_RETURN(const Json listed, List("operations", batch.place,
                                             absl::StrCat("targetLink~\"/instances/(",
                                                          absl::StrJoin(batch.names, "|"), ")$\""),
                                             "targetLink,operationType,status,insertTime,error"));
    ByName<Operation> operations = AllGet(batch.names, Operation());
    for (const Json& operation : listed) {
      const std::pair<std::string, std::string> link =
          absl::StrSplit(TextAt(operation, "targetLink"), "/zones/" + batch.place + "/instances/");
      const auto last = operations.find(link.second);
      const Effect effect = EffectOf(TextAt(operation, "operationType"));
      const bool failed = !At(operation, "error").is_null();
      if (last == operations.end() || effect == Effect::kNone || failed) continue;
      ASSIGN_OR_RETURN(const absl::Time time, TimeAt(operation, "insertTime"));
      if (time > last->second.time)
        last->second = {effect, TextAt(operation, "status") == "DONE", time};
    }
    return operations;
  }

  // An instance that is not listed is gone only if the last thing on record is its end.
  ByName<absl::StatusOr<Instance>> DescribeAbsent(Batch batch, const ByName<Json>& listed) const {
    std::erase_if(batch.names, [&](const std::string& name) { return listed.contains(name); });
    if (batch.names.empty()) return {};
    const absl::StatusOr<ByName<Operation>> operations = LastOperations(batch);
    if (!operations.ok()) return AllGet<absl::StatusOr<Instance>>(batch.names, operations.status());
    ByName<absl::StatusOr<Instance>> results;
    for (const auto& [name, last] : *operations) {
      if (last.done && (last.effect == Effect::kDeletes || last.effect == Effect::kEvicts)) {
        results[name] = Instance{v1::Node::TERMINATED};
      } else if (last.effect == Effect::kDeletes) {
        results[name] = Instance{v1::Node::STOPPING};
      } else {
        results[name] = absl::NotFoundError(
            "Compute Engine lists no such instance, and has no record of its deletion");
      }
    }
    return results;
  }

  absl::Status CheckPermission(const Machine& machine, const std::string& permission) const {
    const absl::StatusOr<RunResult> run =
        cli_.Run({"compute", "instances", "test-iam-permissions", machine.name,
                  "--zone=" + machine.place, "--permissions=" + permission, "--format=json"});
    // An older gcloud has no such command, and no other way to tell.
    if (run.ok() && absl::StrContains(run->errors, "Invalid choice: 'test-iam-permissions'")) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Json answer, cli_.JsonOf(run));
    const Json::array_t& held = ListAt(answer, "permissions");
    if (std::count(held.begin(), held.end(), permission) > 0) return absl::OkStatus();
    return absl::PermissionDeniedError(
        absl::StrCat("the credentials lack ", permission, " on ", machine.name));
  }

  CloudCli cli_;
  bool discard_local_ssd_;
};

}  // namespace

std::shared_ptr<const Provider> ReadGcpProvider(const Config& table) {
  return std::make_shared<GcpProvider>(table);
}

}  // namespace allstop::power

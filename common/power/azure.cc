#include "common/power/azure.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/power/addresses.h"
#include "common/power/cloud.h"

namespace allstop::power {
namespace {

constexpr char kVmType[] = "microsoft.compute/virtualmachines";

// Azure ignores case, and varies it from one answer to the next. This file works in lower case.
std::string LowerAt(const Json& json, absl::string_view path) {
  return absl::AsciiStrToLower(TextAt(json, path));
}

// The "running" of "PowerState/running". Empty if the VM has no status of that kind.
std::string StateOf(const Json& vm, const std::string& kind) {
  for (const Json& status : ListAt(vm, "instanceView.statuses")) {
    const std::string code = LowerAt(status, "code");
    if (absl::StartsWith(code, kind + "/")) return code.substr(kind.size() + 1);
  }
  return "";
}

bool IsBeingDeleted(const Json& vm) { return StateOf(vm, "provisioningstate") == "deleting"; }

// Its power state is deallocated, but its processes come back when it is started.
bool IsHibernated(const Json& vm) { return !StateOf(vm, "hibernationstate").empty(); }

absl::StatusOr<Instance> FromAzureVm(const Json& vm) {
  const std::string state = StateOf(vm, "powerstate");
  Instance instance{.launch_id = Printable(LowerAt(vm, "vmId"))};
  if (IsBeingDeleted(vm) || state == "stopping" || state == "deallocating") {
    instance.power = v1::Node::STOPPING;
  } else if (IsHibernated(vm) || state == "starting" || state == "running") {
    instance.power = v1::Node::ON;
  } else if (state == "stopped" || state == "deallocated") {
    instance.power = v1::Node::STOPPED;
    instance.still_billed = state == "stopped";
  } else {
    return absl::UnknownError("Azure gives the power state " + Quote(state));
  }
  return instance;
}

bool HasTaken(const Json& vm, Action action) {
  const std::string state = StateOf(vm, "powerstate");
  return IsBeingDeleted(vm) || (action == v1::FallbackPolicy::STOP && !IsHibernated(vm) &&
                                (state == "deallocating" || state == "deallocated"));
}

bool AnyMatches(const Json::array_t& patterns, const std::string& operation) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const Json& pattern) {
    return pattern.is_string() &&
           fnmatch(pattern.get<std::string>().c_str(), operation.c_str(), FNM_CASEFOLD) == 0;
  });
}

std::string ReadSubscription(const Config& table) {
  std::string id = absl::AsciiStrToLower(table.Require("subscription").String("subscription"));
  const bool valid = id.size() == 36 && id.find_first_not_of("0123456789abcdef-") == id.npos;
  if (!id.empty() && !valid) {
    table.Check("subscription", Invalid("expected the subscription's id, not its name"));
  }
  return id;
}

class AzureProvider : public CloudProvider {
 public:
  explicit AzureProvider(const Config& table)
      // A failure for some of several ids shows only as a warning.
      : cli_(table, "az", {"--output=json"}, {{"AZURE_CORE_ONLY_SHOW_ERRORS", "false"}}),
        subscription_(ReadSubscription(table)) {}

 private:
  // A VM with its instance view, or none if it is known to have been deleted.
  using VmRecord = absl::StatusOr<std::optional<Json>>;

  absl::StatusOr<Machine> ParseId(const std::string& id) const override {
    const std::vector<std::string> parts = absl::StrSplit(absl::AsciiStrToLower(id), '/');
    const auto valid = [](const std::string& part) { return !part.empty() && part.back() != '.'; };
    if (CheckInstanceId(id).ok() && parts.size() == 2 && valid(parts[0]) && valid(parts[1])) {
      return Machine{parts[0], parts[1]};
    }
    return Invalid(Quote(id), " is not RESOURCE_GROUP/NAME, like training/gpu01");
  }

  ByName<absl::StatusOr<Instance>> DescribeBatch(const Batch& batch) const override {
    ByName<absl::StatusOr<Instance>> results;
    for (const auto& [name, vm] : Look(batch)) {
      if (!vm.ok()) {
        results[name] = vm.status();
      } else {
        results[name] = *vm ? FromAzureVm(**vm) : Instance{v1::Node::TERMINATED};
      }
    }
    return results;
  }

  // Only VMs that were just seen are named: deleting one that never existed also succeeds.
  ByName<absl::Status> PowerOffBatch(const Batch& batch, Action action) const override {
    ByName<absl::Status> results;
    Batch seen = {batch.place};
    for (const auto& [name, vm] : Look(batch)) {
      results[name] = vm.status();
      if (vm.ok() && *vm && !HasTaken(**vm, action)) seen.names.push_back(name);
    }
    if (seen.names.empty()) return results;

    // `az vm stop` would keep the machine, and its bill.
    const absl::StatusOr<RunResult> run =
        RunOnEach(action == v1::FallbackPolicy::STOP ? Argv{"vm", "deallocate", "--no-wait"}
                                                     : Argv{"vm", "delete", "--yes", "--no-wait"},
                  seen);
    const absl::Status result = FailureOfAny(run);
    for (const std::string& name : seen.names) results[name] = result;
    if (result.ok() || !cli_.StatusOf(run).ok()) return results;

    // Some were taken. az can put the wrong id before a warning, so the VMs have to say which.
    for (const auto& [name, vm] : View(seen)) {
      if (vm.ok() && HasTaken(*vm, action)) results[name] = absl::OkStatus();
    }
    return results;
  }

  ByName<absl::Status> CheckBatch(const Batch& batch, Action action) const override {
    ByName<absl::Status> results;
    Batch seen = {batch.place};
    for (const auto& [name, vm] : Look(batch)) {
      results[name] = vm.status();
      if (!vm.ok() || !*vm) continue;
      const bool ephemeral = At(**vm, "storageProfile.osDisk.diffDiskSettings").is_object();
      if (ephemeral && action == v1::FallbackPolicy::STOP) {
        results[name] =
            Refused("a VM with an ephemeral OS disk cannot be deallocated, only deleted");
      } else {
        seen.names.push_back(name);
      }
    }
    if (seen.names.empty()) return results;

    const absl::Status allowed = CheckPermissions(ResourceId(seen.place, seen.names[0]), action);
    const absl::StatusOr<Json> locks =
        allowed.ok() ? cli_.ListOf(RunInGroup({"lock", "list"}, seen.place)) : allowed;
    for (const std::string& name : seen.names) {
      results[name] =
          locks.ok() ? CheckLocks(*locks, ResourceId(seen.place, name), action) : locks.status();
    }
    return results;
  }

  absl::StatusOr<Names> AddressesOf(const Machine& machine) const override {
    const Batch batch = {machine.place, {machine.name}};
    ASSIGN_OR_RETURN(const Json vm, View(batch).at(machine.name));
    const std::string state = IsBeingDeleted(vm) ? "deleting" : StateOf(vm, "powerstate");
    if (state != "starting" && state != "running") return NotRunning(state);
    // az follows the VM's interfaces to their addresses, and joins those with commas.
    ASSIGN_OR_RETURN(const Json details,
                     cli_.JsonOf(RunOnEach({"vm", "show", "--show-details"}, batch)));
    return Names(
        absl::StrSplit(TextAt(details, "privateIps") + "," + TextAt(details, "publicIps"), ','));
  }

  std::string ResourceId(const std::string& group, const std::string& name) const {
    return absl::StrCat("/subscriptions/", subscription_, "/resourceGroups/", group,
                        "/providers/Microsoft.Compute/virtualMachines/", name);
  }

  // The name in a resource id, if that is one of a VM of the group.
  std::string NameIn(const std::string& group, const std::string& resource_id) const {
    const std::string prefix = ResourceId(group, "");
    return absl::StartsWithIgnoreCase(resource_id, prefix)
               ? absl::AsciiStrToLower(resource_id.substr(prefix.size()))
               : "";
  }

  absl::StatusOr<RunResult> RunOnEach(Argv command, const Batch& batch) const {
    command.emplace_back("--ids");
    for (const std::string& name : batch.names) command.push_back(ResourceId(batch.place, name));
    return cli_.Run(command);
  }

  absl::StatusOr<RunResult> RunInGroup(const Argv& command, const std::string& group) const {
    return cli_.Run(
        Concat(command, {"--subscription=" + subscription_, "--resource-group=" + group}));
  }

  // az treats each id separately, and exits with 0 if any of them succeeded.
  absl::Status FailureOfAny(const absl::StatusOr<RunResult>& run) const {
    RETURN_IF_ERROR(cli_.StatusOf(run));
    return absl::StrContains(run->errors, "/subscriptions/") ? run->AsError("az")
                                                             : absl::OkStatus();
  }

  ByName<absl::StatusOr<Json>> View(const Batch& batch) const {
    const absl::StatusOr<RunResult> run = RunOnEach({"vm", "get-instance-view"}, batch);
    const absl::StatusOr<Json> answer = cli_.JsonOf(run);
    if (!answer.ok()) return AllGet<absl::StatusOr<Json>>(batch.names, answer.status());
    absl::Status missing = FailureOfAny(run);
    missing.Update(absl::UnknownError("az says nothing of the VM in " + Quote(run->output)));
    auto vms = AllGet<absl::StatusOr<Json>>(batch.names, missing);
    // A single result is not wrapped in a list.
    for (const Json& vm : answer->is_array() ? *answer : Json::array({*answer})) {
      const auto slot = vms.find(NameIn(batch.place, TextAt(vm, "id")));
      if (slot != vms.end()) slot->second = vm;
    }
    return vms;
  }

  ByName<VmRecord> Look(const Batch& batch) const {
    ByName<VmRecord> records;
    Names unseen;
    for (const auto& [name, vm] : View(batch)) {
      records[name] = vm.ok() ? VmRecord(std::optional<Json>(std::in_place, *vm)) : vm.status();
      // Only an error from Azure can mean that the VM is absent: not a timeout, nor garbage.
      if (absl::IsUnavailable(vm.status())) unseen.push_back(name);
    }
    if (unseen.empty()) return records;

    const absl::StatusOr<std::set<std::string>> present = ListGroup(batch.place);
    if (!present.ok()) return records;
    std::erase_if(unseen, [&](const std::string& name) { return present->contains(name); });
    if (unseen.empty()) return records;

    const absl::StatusOr<std::set<std::string>> ended = ListEnded(batch.place);
    for (const std::string& name : unseen) {
      if (!ended.ok()) {
        records[name] = ended.status();
      } else if (ended->contains(name)) {
        records[name] = std::optional<Json>();
      } else {
        records[name] = absl::NotFoundError(
            "Azure lists no such VM, and its activity log, which can lag by 20 minutes, shows no "
            "deletion");
      }
    }
    return records;
  }

  absl::StatusOr<std::set<std::string>> ListGroup(const std::string& group) const {
    const absl::StatusOr<RunResult> run = RunInGroup({"vm", "list", "--query=[].{id:id}"}, group);
    std::set<std::string> names;
    if (run.ok() && absl::StrContains(run->errors, "(ResourceGroupNotFound)")) return names;
    ASSIGN_OR_RETURN(const Json listed, cli_.ListOf(run));
    for (const Json& vm : listed) {
      const std::string name = NameIn(group, TextAt(vm, "id"));
      if (name.empty()) return absl::UnknownError("az lists a VM that is not of the group");
      names.insert(name);
    }
    return names;
  }

  // The VMs that were deleted or evicted, and not created or started afterwards. A spot VM can be
  // set to be deleted when it is evicted.
  absl::StatusOr<std::set<std::string>> ListEnded(const std::string& group) const {
    const std::string fields =
        "[].{id:resourceId,operation:operationName.value,status:status.value,"
        "detail:subStatus.value,time:eventTimestamp}";
    ASSIGN_OR_RETURN(const Json log,
                     cli_.ListOf(RunInGroup({"monitor", "activity-log", "list", "--offset=7d",
                                             "--max-events=20000", "--query=" + fields},
                                            group)));
    ByName<absl::Time> last_end;
    ByName<absl::Time> last_launch;
    for (const Json& entry : log) {
      const std::string operation = LowerAt(entry, "operation");
      const std::string status = LowerAt(entry, "status");
      absl::string_view verb = operation;
      if (!absl::ConsumePrefix(&verb, kVmType)) continue;
      // "No content" is the answer to deleting what is not there.
      const bool end = (verb == "/delete" || verb == "/evictspotvm/action") &&
                       status == "succeeded" && LowerAt(entry, "detail") != "nocontent";
      const bool launch = (verb == "/write" || verb == "/start/action") && status != "failed";
      if (!end && !launch) continue;
      ASSIGN_OR_RETURN(const absl::Time time, TimeAt(entry, "time"));
      absl::Time& last = (end ? last_end : last_launch)[NameIn(group, TextAt(entry, "id"))];
      last = std::max(last, time);
    }
    std::set<std::string> ended;
    for (const auto& [name, time] : last_end) {
      if (time > last_launch[name]) ended.insert(name);
    }
    return ended;
  }

  absl::Status CheckPermissions(const std::string& resource_id, Action action) const {
    const std::string url =
        resource_id + "/providers/Microsoft.Authorization/permissions?api-version=2022-04-01";
    ASSIGN_OR_RETURN(const Json answer,
                     cli_.JsonOf(cli_.Run({"rest", "--method=get", "--url", url})));
    const Names needed = action == v1::FallbackPolicy::STOP
                             ? Names{"Microsoft.Compute/virtualMachines/deallocate/action"}
                             : Names{"Microsoft.Compute/virtualMachines/delete",
                                     "Microsoft.Insights/eventtypes/values/read"};
    const Json::array_t& roles = ListAt(answer, "value");
    for (const std::string& operation : needed) {
      const auto allows = [&](const Json& role) {
        return AnyMatches(ListAt(role, "actions"), operation) &&
               !AnyMatches(ListAt(role, "notActions"), operation);
      };
      if (std::none_of(roles.begin(), roles.end(), allows)) {
        return absl::PermissionDeniedError("the credentials lack " + operation);
      }
    }
    return absl::OkStatus();
  }

  // Any lock prevents a deletion, and a read-only one a deallocation too.
  static absl::Status CheckLocks(const Json& locks, const std::string& resource_id, Action action) {
    for (const Json& lock : locks) {
      const std::pair<std::string, std::string> scope_and_name =
          absl::StrSplit(LowerAt(lock, "id"), "/providers/microsoft.authorization/locks/");
      if (absl::StartsWithIgnoreCase(resource_id + "/", scope_and_name.first + "/") &&
          (action == v1::FallbackPolicy::TERMINATE || LowerAt(lock, "level") == "readonly")) {
        return Refused("the VM is protected by the lock ", Quote(scope_and_name.second));
      }
    }
    return absl::OkStatus();
  }

  CloudCli cli_;
  std::string subscription_;
};

}  // namespace

std::shared_ptr<const Provider> ReadAzureProvider(const Config& table) {
  return std::make_shared<AzureProvider>(table);
}

}  // namespace allstop::power

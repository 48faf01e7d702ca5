#include "common/power/azure.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/path.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/power/addresses.h"
#include "common/power/azure_place.h"
#include "common/power/cloud.h"

namespace allstop::power {
namespace {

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
  Instance instance{.launch_id = Printable(LowerAt(vm, "vmId")), .restart_keeps_id = true};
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

  std::string cloud() const override { return "azure"; }

 private:
  // A VM with its instance view, or none if it is known to have been deleted.
  using VmRecord = absl::StatusOr<std::optional<Json>>;

  absl::StatusOr<Machine> ParseId(const std::string& id) const override {
    const std::vector<std::string> parts = absl::StrSplit(absl::AsciiStrToLower(id), '/');
    const auto valid = [](const std::string& part) { return !part.empty() && part.back() != '.'; };
    if (CheckInstanceId(id).ok() && std::ranges::all_of(parts, valid)) {
      if (parts.size() == 2) return Machine{parts[0], parts[1]};
      if (parts.size() == 3 && std::ranges::all_of(parts[2], absl::ascii_isdigit)) {
        return Machine{parts[0] + "/" + parts[1], parts[2]};
      }
    }
    return Invalid(Quote(id), " is not RESOURCE_GROUP/NAME, like training/gpu01, ",
                   "or RESOURCE_GROUP/SCALE_SET/NUMBER");
  }

  AzurePlace PlaceOf(const std::string& place) const { return {cli_, subscription_, place}; }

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

    const AzurePlace place = PlaceOf(batch.place);
    for (const auto& [name, result] : place.Request(seen.names, action)) results[name] = result;
    if (!absl::IsUnknown(results[seen.names[0]])) return results;

    // Some were taken. az can put the wrong id before a warning, so the VMs have to say which.
    for (const auto& [name, vm] : place.View(seen.names)) {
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

    const AzurePlace place = PlaceOf(batch.place);
    const absl::Status allowed = CheckPermissions(place, seen.names[0], action);
    const absl::StatusOr<Json> locks = allowed.ok() ? place.Locks() : allowed;
    for (const std::string& name : seen.names) {
      results[name] =
          locks.ok() ? CheckLocks(*locks, place.ResourceId(name), action) : locks.status();
    }
    return results;
  }

  // A member that is deallocated still counts towards its set's size, so a stop holds.
  ByName<absl::Status> CheckBatchHolds(const Batch& batch, Action action) const override {
    ByName<absl::Status> results = AllGet(batch.names, absl::OkStatus());
    if (action == v1::FallbackPolicy::STOP) return results;
    const AzurePlace place = PlaceOf(batch.place);
    ByName<absl::Status> by_set = {{"", absl::OkStatus()}};
    for (const auto& [name, vm] : place.View(batch.names)) {
      const std::string set = vm.ok() ? place.ScaleSetOf(*vm) : "";
      if (!by_set.contains(set)) {
        by_set[set] = CheckMayBeEmptied(BaseName(set), place.MinimumSize(set));
      }
      results[name] = by_set[set];
    }
    return results;
  }

  absl::StatusOr<Names> AddressesOf(const Machine& machine) const override {
    const AzurePlace place = PlaceOf(machine.place);
    ASSIGN_OR_RETURN(const Json vm, place.View({machine.name}).at(machine.name));
    const std::string state = IsBeingDeleted(vm) ? "deleting" : StateOf(vm, "powerstate");
    if (state != "starting" && state != "running") return NotRunning(state);
    return place.Addresses(machine.name, vm);
  }

  ByName<VmRecord> Look(const Batch& batch) const {
    ByName<VmRecord> records;
    Names unseen;
    const AzurePlace place = PlaceOf(batch.place);
    for (const auto& [name, vm] : place.View(batch.names)) {
      records[name] = vm.ok() ? VmRecord(std::optional<Json>(std::in_place, *vm)) : vm.status();
      // Only an error from Azure can mean that the VM is absent: not a timeout, nor garbage.
      if (absl::IsUnavailable(vm.status())) unseen.push_back(name);
    }
    if (unseen.empty()) return records;

    const absl::StatusOr<std::set<std::string>> present = place.List();
    if (!present.ok()) return records;
    std::erase_if(unseen, [&](const std::string& name) { return present->contains(name); });
    if (unseen.empty()) return records;

    const absl::StatusOr<std::set<std::string>> ended = place.Ended(unseen);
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

  static absl::Status CheckPermissions(const AzurePlace& place, const std::string& name,
                                       Action action) {
    ASSIGN_OR_RETURN(const Json answer, place.Permissions(name));
    Names needed = {place.Type() + "/" + AzureOperationOf(action)};
    if (action == v1::FallbackPolicy::TERMINATE) {
      needed.emplace_back("Microsoft.Insights/eventtypes/values/read");
    }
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

  // Any lock prevents a deletion, and a read-only one the other actions too.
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

#include "common/power/azure_place.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/base/printable.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

constexpr char kComputeVersion[] = "?api-version=2022-11-01";
constexpr int kMostPages = 1000;

Json Flattened(Json resource) {
  const Json properties = At(resource, "properties");
  if (properties.is_object()) resource.update(properties);
  return resource;
}

// `az vm stop` would keep the machine, and its bill.
std::string AzureVerbOf(Action action) {
  if (action == v1::FallbackPolicy::TERMINATE) return "delete";
  return action == v1::FallbackPolicy::STOP ? "deallocate" : "restart";
}

}  // namespace

std::string LowerAt(const Json& json, absl::string_view path) {
  return absl::AsciiStrToLower(TextAt(json, path));
}

std::string AzureOperationOf(Action action) {
  return AzureVerbOf(action) + (action == v1::FallbackPolicy::TERMINATE ? "" : "/action");
}

AzurePlace::AzurePlace(const CloudCli& cli, std::string subscription, const std::string& place)
    : cli_(cli), subscription_(std::move(subscription)) {
  std::tie(group_, scale_set_) = std::pair<std::string, std::string>(absl::StrSplit(place, '/'));
}

std::string AzurePlace::Type() const {
  return scale_set_.empty() ? "Microsoft.Compute/virtualMachines"
                            : "Microsoft.Compute/virtualMachineScaleSets/virtualMachines";
}

std::string AzurePlace::ResourceId(const std::string& name) const {
  return absl::StrCat(
      scale_set_.empty() ? GroupId() + "/providers/Microsoft.Compute" : ScaleSetId(),
      "/virtualMachines/", name);
}

ByName<absl::StatusOr<Json>> AzurePlace::View(const Names& names) const {
  const std::string query = absl::StrCat(kComputeVersion, "&$expand=instanceView");
  if (!scale_set_.empty()) {
    return Pick(names, RestList(ScaleSetId() + "/virtualMachines" + query),
                absl::UnavailableError("the scale set lists no such member"));
  }
  if (const auto run = RunOnEach({"vm", "get-instance-view"}, names)) {
    absl::Status missing = FailureOfAny(*run);
    if (missing.ok()) {
      missing = absl::UnknownError("az says nothing of the VM in " + Quote((*run)->output));
    }
    return Pick(names, cli_.JsonOf(*run), missing);
  }
  const auto view = [&](const std::string& name) {
    return Pick({name}, RestGet(ResourceId(name) + query),
                absl::UnknownError("Azure describes another VM"));
  };
  ByName<absl::StatusOr<Json>> vms;
  for (auto& one : ForEachAtOnce(names, view, kSingleCallsAtOnce)) vms.merge(one);
  return vms;
}

absl::StatusOr<std::set<std::string>> AzurePlace::List() const {
  const auto run = RunVmCommand(InGroup({"vm", "list", "--query=[].{id:id}"}));
  const absl::StatusOr<Json> listed =
      run ? cli_.ListOf(*run)
          : RestList(absl::StrCat(absl::StripSuffix(ResourceId(""), "/"), kComputeVersion));
  std::set<std::string> names;
  for (const char* code : {"ResourceGroupNotFound", "ResourceNotFound"}) {
    if (absl::StrContains(listed.status().message(), code)) return names;
  }
  RETURN_IF_ERROR(listed.status());
  for (const Json& vm : *listed) {
    const std::string name = NameIn(TextAt(vm, "id"));
    if (name.empty()) return absl::UnknownError("az lists a VM that is not of the group");
    names.insert(name);
  }
  return names;
}

absl::StatusOr<Json> AzurePlace::ActivityLog() const {
  const std::string query =
      "--query=[].{resourceId:resourceId,operationName:operationName,status:status,"
      "subStatus:subStatus,eventTimestamp:eventTimestamp}";
  const auto run = RunUnlessBroken(
      InGroup({"monitor", "activity-log", "list", "--offset=7d", "--max-events=20000", query}));
  if (run) return cli_.ListOf(*run);
  const auto in_days = [](int days) {
    return absl::FormatTime("'%FT%TZ'", absl::Now() + absl::Hours(24) * days, absl::UTCTimeZone());
  };
  return RestList(absl::StrCat(
      "/subscriptions/", subscription_,
      "/providers/Microsoft.Insights/eventtypes/management/values?api-version=2015-04-01",
      "&$filter=eventTimestamp ge ", in_days(-7), " and eventTimestamp le ", in_days(1),
      " and resourceGroupName eq '", group_, "'"));
}

// A spot VM can be set to be deleted when it is evicted.
absl::StatusOr<std::set<std::string>> AzurePlace::Ended(const Names& names) const {
  ASSIGN_OR_RETURN(const Json log, ActivityLog());
  // The empty name stands for the whole scale set.
  ByName<absl::Time> last_end;
  ByName<absl::Time> last_launch;
  for (const Json& entry : log) {
    const std::string id = TextAt(entry, "resourceId");
    const bool of_set = !scale_set_.empty() && absl::EqualsIgnoreCase(id, ScaleSetId());
    const std::string type = of_set ? "Microsoft.Compute/virtualMachineScaleSets" : Type();
    const std::string operation = LowerAt(entry, "operationName.value");
    const std::string status = LowerAt(entry, "status.value");
    absl::string_view verb = operation;
    if (!absl::ConsumePrefix(&verb, absl::AsciiStrToLower(type))) continue;
    // "No content" is the answer to deleting what is not there.
    const bool end = (verb == "/delete" || (verb == "/evictspotvm/action" && !of_set)) &&
                     status == "succeeded" && LowerAt(entry, "subStatus.value") != "nocontent";
    const bool launch = (verb == "/write" || verb == "/start/action") && status != "failed";
    if ((!end && !launch) || (!of_set && NameIn(id).empty())) continue;
    ASSIGN_OR_RETURN(const absl::Time time, TimeAt(entry, "eventTimestamp"));
    absl::Time& last = (end ? last_end : last_launch)[NameIn(id)];
    last = std::max(last, time);
  }
  std::set<std::string> ended;
  for (const std::string& name : names) {
    if (last_end[name] > last_launch[name] || last_end[""] > last_launch[""]) ended.insert(name);
  }
  return ended;
}

ByName<absl::Status> AzurePlace::Request(const Names& names, Action action) const {
  const std::string verb = AzureVerbOf(action);
  const bool deleting = action == v1::FallbackPolicy::TERMINATE;
  const Argv flags = deleting ? Argv{"--yes", "--no-wait"} : Argv{"--no-wait"};
  if (const auto run = RunOnEach(Concat({"vm", verb}, flags), names)) {
    const absl::Status result = FailureOfAny(*run);
    const bool some = !result.ok() && cli_.StatusOf(*run).ok();
    return AllGet(names, some ? absl::UnknownError(result.message()) : result);
  }
  // A scale set would take many members in one call, but its log would not name them.
  const auto request = [&](const std::string& name) {
    return cli_.StatusOf(
        Rest(deleting ? "delete" : "post",
             absl::StrCat(ResourceId(name), deleting ? "" : "/" + verb, kComputeVersion)));
  };
  const std::vector<absl::Status> taken = ForEachAtOnce(names, request, kSingleCallsAtOnce);
  ByName<absl::Status> results;
  for (size_t i = 0; i < names.size(); ++i) results[names[i]] = taken[i];
  return results;
}

absl::StatusOr<Names> AzurePlace::Addresses(const std::string& name, const Json& vm) const {
  if (const auto run = RunOnEach({"vm", "show", "--show-details"}, {name})) {
    // az follows the VM's interfaces to their addresses, and joins those with commas.
    ASSIGN_OR_RETURN(const Json details, cli_.JsonOf(*run));
    return Names(
        absl::StrSplit(TextAt(details, "privateIps") + "," + TextAt(details, "publicIps"), ','));
  }
  Names addresses;
  for (const Json& reference : ListAt(vm, "networkProfile.networkInterfaces")) {
    ASSIGN_OR_RETURN(const Json interface,
                     RestGet(TextAt(reference, "id") + "?api-version=2018-10-01"));
    for (const Json& configuration : ListAt(interface, "ipConfigurations")) {
      addresses.push_back(TextAt(configuration, "properties.privateIPAddress"));
    }
  }
  return addresses;
}

absl::StatusOr<Json> AzurePlace::Locks() const {
  return cli_.ListOf(cli_.Run(InGroup({"lock", "list"})));
}

absl::StatusOr<Json> AzurePlace::Permissions(const std::string& name) const {
  return cli_.JsonOf(Rest(
      "get",
      ResourceId(name) + "/providers/Microsoft.Authorization/permissions?api-version=2022-04-01"));
}

std::string AzurePlace::ScaleSetOf(const Json& vm) const {
  return scale_set_.empty() ? TextAt(vm, "virtualMachineScaleSet.id") : ScaleSetId();
}

int AzurePlace::MinimumSize(const std::string& scale_set_id) const {
  const absl::StatusOr<Json> settings = RestList(
      GroupId() + "/providers/Microsoft.Insights/autoscalesettings?api-version=2022-10-01");
  if (!settings.ok()) return 0;
  int most = 0;
  for (const Json& setting : *settings) {
    if (!TrueAt(setting, "enabled") ||
        !absl::EqualsIgnoreCase(TextAt(setting, "targetResourceUri"), scale_set_id)) {
      continue;
    }
    for (const Json& profile : ListAt(setting, "profiles")) {
      int least = 0;
      if (absl::SimpleAtoi(TextAt(profile, "capacity.minimum"), &least))
        most = std::max(most, least);
    }
  }
  return most;
}

std::string AzurePlace::GroupId() const {
  return absl::StrCat("/subscriptions/", subscription_, "/resourceGroups/", group_);
}

std::string AzurePlace::ScaleSetId() const {
  return absl::StrCat(GroupId(), "/providers/Microsoft.Compute/virtualMachineScaleSets/",
                      scale_set_);
}

std::string AzurePlace::NameIn(const std::string& resource_id) const {
  const std::string prefix = ResourceId("");
  return absl::StartsWithIgnoreCase(resource_id, prefix)
             ? absl::AsciiStrToLower(resource_id.substr(prefix.size()))
             : "";
}

std::optional<absl::StatusOr<RunResult>> AzurePlace::RunVmCommand(const Argv& command) const {
  return scale_set_.empty() ? RunUnlessBroken(command) : std::nullopt;
}

std::optional<absl::StatusOr<RunResult>> AzurePlace::RunUnlessBroken(const Argv& command) const {
  absl::StatusOr<RunResult> run = cli_.Run(command);
  // Debian's libraries lack the version of the API that az asks for, or cannot be loaded.
  for (const char* sign : {"does not have operation group", "No module named 'azure.mgmt.",
                           "Error loading command module"}) {
    if (run.ok() && run->exit_code != 0 && absl::StrContains(run->errors, sign))
      return std::nullopt;
  }
  return run;
}

std::optional<absl::StatusOr<RunResult>> AzurePlace::RunOnEach(Argv command,
                                                               const Names& names) const {
  command.emplace_back("--ids");
  for (const std::string& name : names) command.push_back(ResourceId(name));
  return RunVmCommand(command);
}

Argv AzurePlace::InGroup(const Argv& command) const {
  return Concat(command, {"--subscription=" + subscription_, "--resource-group=" + group_});
}

absl::StatusOr<RunResult> AzurePlace::Rest(const std::string& method,
                                           const std::string& url) const {
  return cli_.Run({"rest", "--method=" + method, "--url", url});
}

absl::StatusOr<Json> AzurePlace::RestList(std::string url) const {
  Json all = Json::array();
  for (int pages = 0; pages < kMostPages; ++pages) {
    ASSIGN_OR_RETURN(const Json page, cli_.JsonOf(Rest("get", url)));
    if (!At(page, "value").is_array()) break;
    for (const Json& resource : ListAt(page, "value")) all.push_back(Flattened(resource));
    url = TextAt(page, "nextLink");
    if (url.empty()) return all;
  }
  return absl::UnknownError("Azure's answer is not a whole list");
}

absl::StatusOr<Json> AzurePlace::RestGet(const std::string& url) const {
  ASSIGN_OR_RETURN(Json resource, cli_.JsonOf(Rest("get", url)));
  return Flattened(std::move(resource));
}

ByName<absl::StatusOr<Json>> AzurePlace::Pick(const Names& names, const absl::StatusOr<Json>& vms,
                                              const absl::Status& missing) const {
  auto picked = AllGet<absl::StatusOr<Json>>(names, vms.ok() ? missing : vms.status());
  if (!vms.ok()) return picked;
  // A single result is not wrapped in a list.
  for (const Json& vm : vms->is_array() ? *vms : Json::array({*vms})) {
    const auto slot = picked.find(NameIn(TextAt(vm, "id")));
    if (slot != picked.end()) slot->second = vm;
  }
  return picked;
}

// az treats each id separately, and exits with 0 if any of them succeeded.
absl::Status AzurePlace::FailureOfAny(const absl::StatusOr<RunResult>& run) const {
  RETURN_IF_ERROR(cli_.StatusOf(run));
  return absl::StrContains(run->errors, "/subscriptions/") ? run->AsError("az") : absl::OkStatus();
}

}  // namespace allstop::power

#include "common/power/aws.h"

#include <algorithm>
#include <mutex>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/power/addresses.h"
#include "common/power/aws_groups.h"
#include "common/power/cloud.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

constexpr char kSkipOsShutdown[] = "--skip-os-shutdown";
// How many calls one batch may spend on finding the ids that EC2 objects to.
constexpr int kMostAttempts = 16;

// Whether the call might succeed without some of its ids. A policy can deny single instances.
bool MayBeAboutSomeIds(const std::string& code) {
  return absl::StartsWith(code, "InvalidInstanceID") ||
         absl::StartsWith(code, "InvalidSpotInstanceRequestID") ||
         code == "IncorrectInstanceState" || code == "IncorrectSpotRequestState" ||
         code == "OperationNotPermitted" || code == "UnauthorizedOperation" ||
         code == "UnsupportedOperation";
}

// EC2 calls a hibernated instance stopped, but its processes come back when it is started. One that
// can hibernate is known to have lost them only if it was stopped through the API.
bool MayBeHibernated(const Json& instance) {
  const std::string state = TextAt(instance, "State.Name");
  const std::string reason = TextAt(instance, "StateReason.Code");
  if (state != "stopping" && state != "stopped") return false;
  return reason == "Client.UserInitiatedHibernate" ||
         (TrueAt(instance, "HibernationOptions.Configured") &&
          reason != "Client.UserInitiatedShutdown");
}

absl::StatusOr<Instance> FromEc2Instance(const absl::StatusOr<Json>& instance) {
  RETURN_IF_ERROR(instance.status());
  const std::map<std::string, v1::Node::Power> powers = {
      {"pending", v1::Node::ON},        {"running", v1::Node::ON},
      {"stopping", v1::Node::STOPPING}, {"shutting-down", v1::Node::STOPPING},
      {"stopped", v1::Node::STOPPED},   {"terminated", v1::Node::TERMINATED},
  };
  const std::string state = TextAt(*instance, "State.Name");
  const auto power = powers.find(state);
  if (power == powers.end()) return absl::UnknownError("EC2 gives the state " + Quote(state));
  ASSIGN_OR_RETURN(const absl::Time launch, TimeAt(*instance, "LaunchTime"));
  return Instance{MayBeHibernated(*instance) ? v1::Node::ON : power->second,
                  absl::FormatTime(absl::RFC3339_sec, launch, absl::UTCTimeZone())};
}

Argv ReadFlags(const Config& table) {
  Argv flags = {"--output=json"};
  for (const auto& [key, flag] :
       {std::pair("endpoint_url", "--endpoint-url="), std::pair("profile", "--profile="),
        std::pair("region", "--region=")}) {
    if (table.Has(key)) flags.push_back(flag + table.String(key));
  }
  return flags;
}

class AwsProvider : public CloudProvider {
 public:
  explicit AwsProvider(const Config& table)
      : cli_(table, "aws", ReadFlags(table),
             {{"AWS_CLI_AUTO_PROMPT", "off"}, {"AWS_MAX_ATTEMPTS", "1"}, {"AWS_PAGER", ""}}),
        skip_os_shutdown_(table.Boolean("skip_os_shutdown", false)) {}

  std::string cloud() const override { return "aws"; }

 private:
  enum class Mode { kDryRun, kForReal };

  // The instances of a batch on their way through the steps of an action.
  struct Progress {
    // Those that have neither failed nor finished.
    ByName<Json> open;
    ByName<absl::Status> results;

    void Close(const std::string& id, const absl::Status& result) {
      results[id] = result;
      open.erase(id);
    }
    Names OpenIds() const {
      Names ids;
      for (const auto& [id, instance] : open) ids.push_back(id);
      return ids;
    }
  };

  absl::StatusOr<Machine> ParseId(const std::string& id) const override {
    const bool valid = absl::StartsWith(id, "i-") && (id.size() == 10 || id.size() == 19) &&
                       id.find_first_not_of("0123456789abcdef", 2) == std::string::npos;
    if (!valid) return Invalid(Quote(id), " is not an EC2 instance id, like i-0123456789abcdef0");
    return Machine{.name = id};
  }

  ByName<absl::StatusOr<Instance>> DescribeBatch(const Batch& batch) const override {
    ByName<absl::StatusOr<Instance>> results;
    for (const auto& [id, instance] : Look(batch.names)) results[id] = FromEc2Instance(instance);
    return results;
  }

  ByName<absl::Status> PowerOffBatch(const Batch& batch, Action action) const override {
    return Request(batch.names, action, Mode::kForReal).results;
  }

  ByName<absl::Status> CheckBatch(const Batch& batch, Action action) const override {
    Progress progress = Request(batch.names, action, Mode::kDryRun);
    if (action != v1::FallbackPolicy::REBOOT) CheckProtection(progress, action);
    return progress.results;
  }

  ByName<absl::Status> CheckBatchHolds(const Batch& batch, Action action) const override {
    ByName<absl::Status> results;
    ByName<absl::Status> by_group = {{"", absl::OkStatus()}};
    for (const auto& [id, instance] : Look(batch.names)) {
      const std::string group = instance.ok() ? AutoScalingGroupOf(*instance) : "";
      if (!by_group.contains(group)) {
        by_group[group] = action == v1::FallbackPolicy::STOP
                              ? GroupUndoesStop(group)
                              : CheckMayBeEmptied(group, AutoScaling(cli_).MinimumSize(group));
      }
      results[id] = by_group[group];
    }
    return results;
  }

  absl::StatusOr<Names> AddressesOf(const Machine& machine) const override {
    ASSIGN_OR_RETURN(const Json instance, Look({machine.name}).at(machine.name));
    const std::string state = TextAt(instance, "State.Name");
    if (state != "pending" && state != "running") return NotRunning(state);
    Names addresses = {TextAt(instance, "PrivateIpAddress"), TextAt(instance, "PublicIpAddress")};
    for (const Json& interface : ListAt(instance, "NetworkInterfaces")) {
      for (const Json& entry : ListAt(interface, "PrivateIpAddresses")) {
        for (const char* path : {"PrivateIpAddress", "Association.PublicIp",
                                 "Association.CarrierIp", "Association.CustomerOwnedIp"}) {
          addresses.push_back(TextAt(entry, path));
        }
      }
      for (const Json& entry : ListAt(interface, "Ipv6Addresses")) {
        addresses.push_back(TextAt(entry, "Ipv6Address"));
      }
    }
    return addresses;
  }

  // Unlike --instance-ids, a filter does not fail the call over an unknown id.
  ByName<absl::StatusOr<Json>> Look(const Names& ids) const {
    const absl::StatusOr<Json> listed =
        cli_.ListOf(cli_.Run({"ec2", "describe-instances", "--query=Reservations[].Instances[]",
                              "--filters", "Name=instance-id,Values=" + absl::StrJoin(ids, ",")}));
    if (!listed.ok()) return AllGet<absl::StatusOr<Json>>(ids, listed.status());
    auto instances = AllGet<absl::StatusOr<Json>>(
        ids, absl::NotFoundError("EC2 lists no such instance in this account and region, which "
                                 "does not prove that it is gone"));
    for (const Json& instance : *listed) {
      const auto slot = instances.find(TextAt(instance, "InstanceId"));
      if (slot != instances.end()) slot->second = instance;
    }
    return instances;
  }

  // Leaves open the instances for which EC2 took the request.
  Progress Request(const Names& ids, Action action, Mode mode) const {
    const bool stop = action == v1::FallbackPolicy::STOP;
    Progress progress{.results = AllGet(ids, absl::OkStatus())};
    for (const auto& [id, instance] : Look(ids)) {
      if (!instance.ok()) {
        progress.Close(id, instance.status());
      } else if (stop && MayBeHibernated(*instance)) {
        progress.Close(id, Refused("the instance may be hibernated, and a stop would keep its "
                                   "processes: terminate it, or start and then stop it"));
      } else if (stop && TextAt(*instance, "RootDeviceType") == "instance-store") {
        progress.Close(id, Refused("an instance whose root is an instance store cannot be "
                                   "stopped, only terminated"));
      } else if (stop && !AutoScalingGroupOf(*instance).empty()) {
        progress.Close(id, GroupUndoesStop(AutoScalingGroupOf(*instance)));
      } else if (TextAt(*instance, "State.Name") != "terminated") {
        progress.open[id] = *instance;
      }
    }
    // EC2 refuses to stop a one-time spot instance by itself, but not in a dry run.
    const bool terminate = action == v1::FallbackPolicy::TERMINATE;
    if (terminate || (stop && mode == Mode::kDryRun)) HandleSpotRequests(progress, action, mode);
    if (terminate) ShrinkGroups(progress, mode);

    // --force still gives the system a chance to shut down. Older CLIs have it only for stop.
    Argv command = stop ? Argv{"stop-instances", "--force"}
                        : Argv{terminate ? "terminate-instances" : "reboot-instances"};
    if (skip_os_shutdown_ && (stop || terminate)) command.emplace_back(kSkipOsShutdown);
    command.emplace_back("--instance-ids");
    for (const auto& [id, result] : Change(command, progress.OpenIds(), mode)) {
      if (!result.ok()) progress.Close(id, result);
    }
    return progress;
  }

  // The instances are terminated through EC2 afterwards all the same, since a group's lifecycle
  // hooks can keep one running for hours. Groups have no dry run.
  void ShrinkGroups(Progress& progress, Mode mode) const {
    Names members = progress.OpenIds();
    std::erase_if(members,
                  [&](const auto& id) { return AutoScalingGroupOf(progress.open.at(id)).empty(); });
    const AutoScaling groups(cli_);
    for (const auto& [id, result] : mode == Mode::kForReal
                                        ? groups.Shrink(members)
                                        : AllGet(members, groups.Counted(members).status())) {
      if (!result.ok()) progress.Close(id, Annotate(result, "cannot shrink its group"));
    }
  }

  // Only the instance of a persistent request can be stopped, and such a request launches a new
  // instance unless it is cancelled before its instance is terminated.
  void HandleSpotRequests(Progress& progress, Action action, Mode mode) const {
    std::map<std::string, std::string> instance_of;
    Names requests;
    for (const auto& [id, instance] : progress.open) {
      const std::string request = TextAt(instance, "SpotInstanceRequestId");
      if (!request.empty() && instance_of.emplace(request, id).second) requests.push_back(request);
    }
    if (requests.empty()) return;

    const absl::StatusOr<Json> listed = cli_.ListOf(cli_.Run(
        {"ec2", "describe-spot-instance-requests", "--query=SpotInstanceRequests", "--filters",
         "Name=spot-instance-request-id,Values=" + absl::StrJoin(requests, ",")}));
    if (!listed.ok()) {
      for (const auto& [request, id] : instance_of) progress.Close(id, listed.status());
      return;
    }
    Names persistent;
    for (const Json& request : *listed) {
      const std::string id = TextAt(request, "SpotInstanceRequestId");
      if (instance_of.contains(id) && TextAt(request, "Type") == "persistent" &&
          TextAt(request, "State") != "cancelled") {
        persistent.push_back(id);
      }
    }

    if (action == v1::FallbackPolicy::STOP) {
      for (const std::string& request : persistent) instance_of.erase(request);
      for (const auto& [request, id] : instance_of) {
        progress.Close(id, Refused("a spot instance with a one-time or cancelled request cannot "
                                   "be stopped, only terminated"));
      }
      return;
    }
    const Argv cancel = {"cancel-spot-instance-requests", "--spot-instance-request-ids"};
    for (const auto& [request, result] : Change(cancel, persistent, mode)) {
      if (result.ok()) continue;
      progress.Close(instance_of.at(request), Annotate(result, "cannot cancel " + request));
    }
  }

  // Runs `command` with `ids` at its end. EC2 refuses a whole call over one id, so a refused call
  // is repeated in halves, less any ids that the error names.
  ByName<absl::Status> Change(const Argv& command, Names ids, Mode mode) const {
    // If the attempts run out, the caller's next try begins with other ids.
    std::shuffle(ids.begin(), ids.end(), std::random_device());
    ByName<absl::Status> results;
    std::vector<Names> groups;
    if (!ids.empty()) groups.push_back(ids);
    for (int attempt = 0; attempt < kMostAttempts && !groups.empty(); ++attempt) {
      Names group = std::move(groups.back());
      groups.pop_back();
      const absl::StatusOr<RunResult> run = RunChange(Concat(command, group), mode);
      const absl::Status result = ResultOfChange(run, mode);
      for (const std::string& id : group) results[id] = result;
      if (result.ok()) continue;
      if (!MayBeAboutSomeIds(AwsErrorCode(run))) {
        for (const Names& untried : groups) {
          for (const std::string& id : untried) results[id] = result;
        }
        break;
      }
      if (group.size() == 1) continue;
      std::erase_if(group, [&](const auto& id) { return absl::StrContains(run->errors, id); });
      const auto middle = group.begin() + std::ssize(group) / 2;
      if (middle != group.end()) groups.emplace_back(middle, group.end());
      if (middle != group.begin()) groups.emplace_back(group.begin(), middle);
    }
    return results;
  }

  absl::StatusOr<RunResult> RunChange(const Argv& command, Mode mode) const {
    Argv argv = Concat({"ec2"}, command);
    if (mode == Mode::kDryRun) return cli_.Run(Concat(argv, {"--dry-run"}));
    absl::StatusOr<RunResult> run = cli_.Run(argv);
    // A CLI that is too old for the flag fails the check, but must not prevent a power-off.
    const bool too_old = run.ok() && absl::StrContains(run->errors, "Unknown options") &&
                         std::erase(argv, kSkipOsShutdown) > 0;
    return too_old ? cli_.Run(argv) : run;
  }

  absl::Status ResultOfChange(const absl::StatusOr<RunResult>& run, Mode mode) const {
    // Only a reboot has no result to print.
    if (mode == Mode::kForReal)
      return run.ok() && run->output.empty() ? cli_.StatusOf(run) : cli_.JsonOf(run).status();
    if (AwsErrorCode(run) == "DryRunOperation") return absl::OkStatus();
    RETURN_IF_ERROR(cli_.StatusOf(run));
    return absl::UnknownError("a dry run gave no verdict, but " + Quote(run->output));
  }

  // A dry run tests only permissions, and the protection flags cannot be read in bulk.
  void CheckProtection(Progress& progress, Action action) const {
    const bool stop = action == v1::FallbackPolicy::STOP;
    const std::string attribute = stop ? "disableApiStop" : "disableApiTermination";
    const std::string field = stop ? "DisableApiStop.Value" : "DisableApiTermination.Value";
    std::mutex mutex;
    absl::Status failure_of_all;
    const auto check = [&](const std::string& id) -> absl::Status {
      if (const std::lock_guard lock(mutex); !failure_of_all.ok()) return failure_of_all;
      const absl::StatusOr<RunResult> run = cli_.Run(
          {"ec2", "describe-instance-attribute", "--instance-id", id, "--attribute", attribute});
      const absl::StatusOr<Json> answer = cli_.JsonOf(run);
      if (!answer.ok()) {
        const std::lock_guard lock(mutex);
        if (!MayBeAboutSomeIds(AwsErrorCode(run))) failure_of_all = answer.status();
        return answer.status();
      }
      if (!TrueAt(*answer, field)) return absl::OkStatus();
      return Refused("the instance is protected by ", attribute);
    };
    const Names ids = progress.OpenIds();
    const std::vector<absl::Status> results = ForEachAtOnce(ids, check, kSingleCallsAtOnce);
    for (size_t i = 0; i < ids.size(); ++i) progress.Close(ids[i], results[i]);
  }

  CloudCli cli_;
  bool skip_os_shutdown_;
};

}  // namespace

std::shared_ptr<const Provider> ReadAwsProvider(const Config& table) {
  return std::make_shared<AwsProvider>(table);
}

}  // namespace allstop::power

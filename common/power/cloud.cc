#include "common/power/cloud.h"

#include <algorithm>
#include <set>

#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/policy.h"
#include "common/power/addresses.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

// An EC2 filter takes 200 values, and 100 of Azure's longest ids are far below the limits on argv.
constexpr size_t kBatchSize = 100;

}  // namespace

CloudCli::CloudCli(const Config& table, const std::string& default_program, Argv flags,
                   Environment environment)
    : program_(table.Has("program") ? table.Program("program") : Argv{default_program}),
      flags_(std::move(flags)),
      environment_(std::move(environment)),
      timeout_(table.Duration("timeout", absl::Seconds(60))) {}

absl::StatusOr<RunResult> CloudCli::Run(const Argv& command) const {
  return RunProgram({.argv = Concat(Concat(program_, command), flags_),
                     .environment = environment_,
                     .timeout = timeout_});
}

absl::Status CloudCli::StatusOf(const absl::StatusOr<RunResult>& result) const {
  RETURN_IF_ERROR(result.status());
  return result->exit_code == 0 ? absl::OkStatus() : result->AsError(program_[0]);
}

absl::StatusOr<Json> CloudCli::JsonOf(const absl::StatusOr<RunResult>& result) const {
  RETURN_IF_ERROR(StatusOf(result));
  absl::StatusOr<Json> json = ParseJson(result->output);
  if (!json.ok()) return Annotate(json.status(), program_[0]);
  return json;
}

absl::StatusOr<Json> CloudCli::ListOf(const absl::StatusOr<RunResult>& result) const {
  absl::StatusOr<Json> json = JsonOf(result);
  if (!json.ok() || json->is_array()) return json;
  return absl::UnknownError(
      absl::StrCat(program_[0], ": expected a list, not ", Quote(result->output)));
}

Argv Concat(Argv first, const Argv& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

absl::Status GroupUndoesStop(const std::string& group) {
  return Refused("the instance is in the group ", Quote(group),
                 ", which would destroy and replace it if it were stopped; choose terminate");
}

absl::Status CheckMayBeEmptied(const std::string& group, int minimum_size) {
  if (minimum_size <= 0) return absl::OkStatus();
  return Refused("the instance is in the group ", Quote(group), ", which would replace it to keep ",
                 "its minimum size of ", minimum_size,
                 "; make that 0, or choose the scope failed-nodes");
}

template <typename Result, typename Call>
std::vector<Result> CloudProvider::InBatches(const Ids& ids, Call call) const {
  std::vector<absl::StatusOr<Machine>> machines;
  std::map<std::string, std::set<std::string>> places;
  for (const std::string& id : ids) {
    const absl::StatusOr<Machine>& machine = machines.emplace_back(ParseId(id));
    if (machine.ok()) places[machine->place].insert(machine->name);
  }

  std::vector<Batch> batches;
  for (const auto& [place, names] : places) {
    batches.push_back({place});
    for (const std::string& name : names) {
      if (batches.back().names.size() == kBatchSize) batches.push_back({place});
      batches.back().names.push_back(name);
    }
  }

  std::vector<ByName<Result>> answers = ForEachAtOnce(batches, call);
  std::map<std::string, ByName<Result>> by_place;
  for (size_t i = 0; i < batches.size(); ++i) by_place[batches[i].place].merge(answers[i]);

  std::vector<Result> results;
  results.reserve(machines.size());
  for (const absl::StatusOr<Machine>& machine : machines) {
    results.push_back(machine.ok() ? by_place.at(machine->place).at(machine->name)
                                   : Result(machine.status()));
  }
  return results;
}

std::vector<absl::StatusOr<Instance>> CloudProvider::Describe(const Ids& ids) const {
  return InBatches<absl::StatusOr<Instance>>(
      ids, [&](const Batch& batch) { return DescribeBatch(batch); });
}

std::vector<absl::Status> CloudProvider::PowerOff(const Ids& ids, Action action) const {
  return InBatches<absl::Status>(ids,
                                 [&](const Batch& batch) { return PowerOffBatch(batch, action); });
}

std::vector<absl::Status> CloudProvider::Check(const Ids& ids, Action action) const {
  return InBatches<absl::Status>(ids,
                                 [&](const Batch& batch) { return CheckBatch(batch, action); });
}

// Where only failed nodes are terminated, a group may as well replace them.
std::vector<absl::Status> CloudProvider::CheckHolds(const Ids& ids,
                                                    const v1::FallbackPolicy& policy) const {
  const Action action = policy.action();
  if (action != v1::FallbackPolicy::STOP &&
      (action != v1::FallbackPolicy::TERMINATE || !FencesWholeSet(policy))) {
    return Provider::CheckHolds(ids, policy);
  }
  std::vector<absl::Status> results = InBatches<absl::Status>(
      ids, [&](const Batch& batch) { return CheckBatchHolds(batch, action); });
  std::ranges::replace_if(results, absl::IsInvalidArgument, absl::OkStatus());  // A malformed id.
  return results;
}

absl::StatusOr<Names> CloudProvider::Addresses(const std::string& id) const {
  ASSIGN_OR_RETURN(const Machine machine, ParseId(id));
  ASSIGN_OR_RETURN(const Names addresses, AddressesOf(machine));
  return CanonicalAddresses(addresses);
}

}  // namespace allstop::power

// What the providers for clouds share: running the vendor's CLI, and batching.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/os/subprocess.h"
#include "common/power/json.h"
#include "common/power/provider.h"

namespace allstop::power {

class CloudCli {
 public:
  // Reads the keys `program` and `timeout`. Every command ends in `flags`.
  CloudCli(const Config& table, const std::string& default_program, Argv flags,
           Environment environment);

  // Fails only if the CLI did not run to its end.
  absl::StatusOr<RunResult> Run(const Argv& command) const;

  // Fails unless the CLI succeeded.
  absl::Status StatusOf(const absl::StatusOr<RunResult>& result) const;

  // Fails unless the CLI succeeded and printed JSON.
  absl::StatusOr<Json> JsonOf(const absl::StatusOr<RunResult>& result) const;
  absl::StatusOr<Json> ListOf(const absl::StatusOr<RunResult>& result) const;

 private:
  Argv program_;
  Argv flags_;
  Environment environment_;
  absl::Duration timeout_;
};

Argv Concat(Argv first, const Argv& second);

using Names = std::vector<std::string>;

// For calls that take one machine each.
inline constexpr size_t kSingleCallsAtOnce = 4;

// The two ways in which a group undoes a policy. The second is OK for a minimum of zero.
absl::Status GroupUndoesStop(const std::string& group);
absl::Status CheckMayBeEmptied(const std::string& group, int minimum_size);

template <typename Result>
using ByName = std::map<std::string, Result>;

template <typename Result>
ByName<Result> AllGet(const Names& names, const Result& result) {
  ByName<Result> results;
  for (const std::string& name : names) results.emplace(name, result);
  return results;
}

// A provider whose commands each take many machines of one place, such as a zone. It checks the
// ids, and splits them into batches that run side by side.
class CloudProvider : public Provider {
 public:
  std::vector<absl::StatusOr<Instance>> Describe(const Ids& ids) const final;
  std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const final;
  std::vector<absl::Status> Check(const Ids& ids, Action action) const final;
  std::vector<absl::Status> CheckHolds(const Ids& ids,
                                       const v1::FallbackPolicy& policy) const final;
  absl::StatusOr<Names> Addresses(const std::string& id) const final;

 protected:
  struct Machine {
    std::string place;
    std::string name;
  };

  // Never empty, and no name comes twice.
  struct Batch {
    std::string place;
    Names names;
  };

 private:
  // Fails unless both parts are safe to put in the CLI's arguments and filters.
  virtual absl::StatusOr<Machine> ParseId(const std::string& id) const = 0;

  // Each returns a result for every name.
  virtual ByName<absl::StatusOr<Instance>> DescribeBatch(const Batch& batch) const = 0;
  virtual ByName<absl::Status> PowerOffBatch(const Batch& batch, Action action) const = 0;
  virtual ByName<absl::Status> CheckBatch(const Batch& batch, Action action) const = 0;
  // For STOP, or for TERMINATE of a whole set.
  virtual ByName<absl::Status> CheckBatchHolds(const Batch& batch, Action action) const = 0;

  // In any spelling, and with repeats or empty texts. Fails unless the machine is running.
  virtual absl::StatusOr<Names> AddressesOf(const Machine& machine) const = 0;

  template <typename Result, typename Call>
  std::vector<Result> InBatches(const Ids& ids, Call call) const;
};

}  // namespace allstop::power

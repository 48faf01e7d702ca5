#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::head {

// What an unfinished job costs the head. Each of its nodes is sent the command and the labels.
size_t WeightOf(const v1::JobSpec& spec, const v1::Command& command, size_t nodes);

// Unset unless the job is finished, and counts against its owner's allowance.
std::optional<wire::BulkyJobRecord> BulkOf(const wire::JobRecord& record);

// How many bytes each owner's jobs take up: the unfinished ones by their weight, and the finished
// ones by their commands and labels, where those are long. Only users and the accounts that run
// `allstop exec` are counted, not admins.
class Allowances {
 public:
  // For each job that is loaded, and whenever one gets its command, gets another node or ends.
  void Note(const wire::JobRecord& record, size_t nodes);
  // For a finished job that is not in memory.
  void Note(const wire::BulkyJobRecord& bulk);

  // Of the owner's unfinished jobs other than `id`.
  size_t OpenBytes(const std::string& owner, const std::string& id) const;

  // The finished jobs, oldest first, that have to be trimmed to bring their owners within
  // `allowance`. The list ends once they add up to `most_bytes`.
  std::vector<std::string> JobsInExcess(size_t allowance, size_t most_bytes) const;

 private:
  struct Entry {
    size_t bytes = 0;
    // Unset while the job is unfinished.
    std::optional<absl::Time> end_time;
  };
  struct Owner {
    std::map<std::string, Entry> jobs;
    std::set<std::pair<absl::Time, std::string>> finished;
    size_t open_bytes = 0;
    size_t finished_bytes = 0;
  };

  std::map<std::string, Owner> owners_;
};

}  // namespace allstop::head

#pragma once

#include <deque>
#include <optional>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "common/model/records.h"
#include "tests/sim/select.h"

namespace allstop::transcripts {

// A store that answers at once and in order, unless a transcript has broken it.
class MemoryStore {
 public:
  // A write that hangs also holds up the reads behind it.
  enum class Writes { kWork, kFail, kHang };

  void Take(std::optional<Query> read, std::optional<Changes> write) {
    if (read) queue_.emplace_back(*std::move(read));
    if (write) queue_.emplace_back(*std::move(write));
  }

  // Gives the core one answer. Returns false if there is none to give.
  template <typename Core>
  bool Answer(Core& core) {
    if (queue_.empty()) return false;
    if (const Query* query = std::get_if<Query>(&queue_.front())) {
      unreadable ? core.OnRead(absl::UnavailableError("the disk has an I/O error"))
                 : core.OnRead(Select(records, *query));
    } else if (writes == Writes::kHang) {
      return false;
    } else if (writes == Writes::kFail) {
      core.OnWritten(absl::ResourceExhaustedError("the disk is full"));
    } else {
      Apply(std::get<Changes>(queue_.front()));
      core.OnWritten(absl::OkStatus());
    }
    queue_.pop_front();
    return true;
  }

  // The core has died. A write that was hanging may reach the disk all the same.
  void Crash(bool write_lands) {
    for (const auto& call : std::exchange(queue_, {})) {
      if (write_lands && std::holds_alternative<Changes>(call)) Apply(std::get<Changes>(call));
    }
  }

  void Apply(const Changes& changes) {
    for (const auto& [key, value] : changes) {
      if (value) {
        records[key] = *value;
      } else {
        records.erase(key);
      }
    }
  }

  // What a daemon reads when it starts.
  Records Load() const { return Select(records, Query::AllButHistory()).records; }

  Records records;
  Writes writes = Writes::kWork;
  bool unreadable = false;

 private:
  std::deque<std::variant<Query, Changes>> queue_;
};

}  // namespace allstop::transcripts

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/os/event_loop.h"
#include "common/rpc/server.h"
#include "common/store/store_writer.h"
#include "head/core/core.h"

namespace allstop::head {

// Keeps calls waiting for what they need from the history. Each method ends its call if the store
// fails or is too slow, or if `handle` fails. Everything here belongs to the loop's thread.
class HistoryReader {
 public:
  HistoryReader(EventLoop& loop, Core& core, StoreWriter& store)
      : loop_(loop), core_(core), store_(store) {}

  // Runs `handle` once the core knows these ids, which may be at once. They stay known for as long
  // as the call lasts. If the look-up fails, the caller is told any `consequence` ahead of the
  // error.
  void WithJobs(const rpc::Call& call, std::vector<std::string> ids,
                std::function<absl::Status()> handle, const std::string& consequence = "");

  // Runs `handle` with a page of the store. One page is read at a time, so that a flood of lists
  // keeps no write waiting for long.
  void WithPage(const rpc::Call& call, Query query,
                std::function<absl::Status(const Page&)> handle);

  // For each round of the loop.
  void Poll();

 private:
  struct WaitsForJobs {
    rpc::Call call;
    std::function<absl::Status()> handle;
    std::string consequence;
    Subscription deadline;
  };
  struct WaitsForPage {
    rpc::Call call;
    Query query;
    std::function<absl::Status(const Page&)> handle;
    Subscription deadline;
  };

  Subscription GiveUpInTime(const rpc::Call& call, const std::string& consequence, Task forget);
  void ReadNextPage();

  EventLoop& loop_;
  Core& core_;
  StoreWriter& store_;
  // Each look-up is ended once its call is gone.
  std::map<LookUpId, std::weak_ptr<rpc::ServerCall>> look_ups_;
  // Both are in the order in which the calls came.
  std::map<LookUpId, WaitsForJobs> waiting_for_jobs_;
  std::map<uint64_t, WaitsForPage> waiting_for_pages_;
  uint64_t last_page_ = 0;
  bool reading_page_ = false;
  // The callers that have to wait for their next turn, each with the timer that ends the wait.
  std::map<std::string, Subscription> paused_;
};

}  // namespace allstop::head

#pragma once

#include <unistd.h>

#include <functional>
#include <map>
#include <string>

#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/event_loop.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// Runs allstop-helper in one of its modes, a few at a time. It does whatever touches a GPU's
// driver, since that can hang.
class HelperRuns {
 public:
  HelperRuns(EventLoop& loop, std::string mode) : loop_(loop), mode_(std::move(mode)) {}

  // `done` runs later, at most once, and not after the subscription has ended, which kills the
  // helper.
  template <typename Output>
  Subscription Run(const Message& input, absl::Duration timeout,
                   std::function<void(const absl::StatusOr<Output>&)> done) {
    return Enqueue(input.SerializeAsString(), timeout,
                   [done = std::move(done)](const absl::StatusOr<int>& file) {
                     if (!file.ok()) return done(file.status());
                     Output output;
                     if (lseek(*file, 0, SEEK_SET) == 0 && output.ParseFromFileDescriptor(*file))
                       return done(output);
                     done(Refused("allstop-helper's answer cannot be read"));
                   });
  }

 private:
  // It gets the descriptor of the helper's output.
  using Done = std::function<void(const absl::StatusOr<int>&)>;

  struct Request {
    std::string input;
    Done done;
    Subscription timer;
    bool started = false;
  };

  struct Helper {
    Child child;
    Fd output;
    Subscription exit_watch;
  };

  Subscription Enqueue(std::string input, absl::Duration timeout, Done done);
  void StartWaiting();
  absl::Status Start(uint64_t id, const std::string& input);
  void OnExit(uint64_t id);
  void Finish(uint64_t id, const absl::StatusOr<int>& result);
  void Drop(uint64_t id);

  EventLoop& loop_;
  const std::string mode_;
  uint64_t next_id_ = 0;
  std::map<uint64_t, Request> requests_;
  // By the id of its request. One that outlives SIGKILL stays, and so counts against the limit.
  std::map<uint64_t, Helper> helpers_;
};

}  // namespace allstop::agent

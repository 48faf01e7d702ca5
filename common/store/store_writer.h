#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "common/os/background.h"
#include "common/os/log.h"
#include "common/store/store.h"

namespace allstop {

// Writes to a store on a thread of its own, and logs when the store starts or stops failing.
class StoreWriter {
 public:
  using Done = std::function<void(const absl::Status&)>;

  StoreWriter(EventLoop& loop, std::unique_ptr<Store> store)
      : loop_(loop), store_(std::move(store)) {}

  // For a store that is opened later, when the machine may have no thread left to give.
  explicit StoreWriter(EventLoop& loop) : loop_(loop) {}
  void Open(std::unique_ptr<Store> store) { store_ = std::move(store); }

  // `done` runs on the loop.
  void Write(Changes changes, Done done) {
    worker_.Submit([this, changes = std::move(changes), done = std::move(done)] {
      const absl::Status status = store_->Write(changes);
      if (status.ok() && failing_) LogInfo("the store works again");
      if (!status.ok() && !failing_) LogError("cannot write to the store: ", status.message());
      failing_ = !status.ok();
      loop_.Post([done, status] { done(status); });
    });
  }

  // Reads every record, between two writes. `done` runs on the loop.
  void Load(std::function<void(absl::StatusOr<Records>)> done) {
    worker_.Submit([this, done = std::move(done)] {
      loop_.Post([done, records = std::make_shared<absl::StatusOr<Records>>(store_->Load())] {
        done(std::move(*records));
      });
    });
  }

 private:
  EventLoop& loop_;
  std::unique_ptr<Store> store_;
  bool failing_ = false;
  Worker worker_;
};

}  // namespace allstop

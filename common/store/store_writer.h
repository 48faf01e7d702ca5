#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "common/os/background.h"
#include "common/os/log.h"
#include "common/store/store.h"

namespace allstop {

// Uses a store on a thread of its own, and logs when writes start or stop failing.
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

  // Each of these sees the writes that were asked for before it, and none that come after it.
  // `done` runs on the loop, in that order too.
  void Read(Query query, std::function<void(absl::StatusOr<Page>)> done) {
    worker_.Submit([this, query = std::move(query), done = std::move(done)] {
      loop_.Post([done, page = std::make_shared<absl::StatusOr<Page>>(store_->Read(query))] {
        done(std::move(*page));
      });
    });
  }

  // Reads every record, the history included.
  void Load(std::function<void(absl::StatusOr<Records>)> done) {
    Read(Query::Everything(), [done = std::move(done)](absl::StatusOr<Page> page) {
      page.ok() ? done(std::move(page->records)) : done(page.status());
    });
  }

 private:
  EventLoop& loop_;
  std::unique_ptr<Store> store_;
  bool failing_ = false;
  Worker worker_;
};

}  // namespace allstop

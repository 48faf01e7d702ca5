#include "common/store/isolated_store.h"

#include <linux/close_range.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>

#include "common/os/background.h"

namespace allstop {
namespace {

// TSan takes a descriptor's number to mean one file in all threads.
void LeaveDescriptorTable() {
#ifndef ALLSTOP_TSAN
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE);
#endif
}

class IsolatedStore : public Store {
 public:
  ~IsolatedStore() override {
    Call([this] { store_.reset(); });
  }

  absl::Status Open(const std::function<absl::StatusOr<std::unique_ptr<Store>>()>& open) {
    return Call([&]() -> absl::Status {
      LeaveDescriptorTable();
      ASSIGN_OR_RETURN(store_, open());
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Page> Read(const Query& query) override {
    return Call([&] { return store_->Read(query); });
  }

  absl::Status Write(const Changes& changes) override {
    return Call([&] { return store_->Write(changes); });
  }

 private:
  template <typename Work>
  std::invoke_result_t<Work> Call(Work work) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Work>()>>(work);
    auto result = task->get_future();
    worker_.Submit([task] { (*task)(); });
    return result.get();
  }

  std::unique_ptr<Store> store_;
  Worker worker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenIsolated(
    const std::function<absl::StatusOr<std::unique_ptr<Store>>()>& open) {
  auto store = std::make_unique<IsolatedStore>();
  RETURN_IF_ERROR(store->Open(open));
  return store;
}

}  // namespace allstop

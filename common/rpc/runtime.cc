#include "common/rpc/runtime.h"

#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/os/system.h"
#include "grpc/support/log.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/version_info.h"

#if GRPC_CPP_VERSION_MINOR >= 65
#include "absl/log/globals.h"
#endif

namespace allstop::rpc {
namespace {

using Completion = std::function<void(bool)>;

}  // namespace

Runtime& Runtime::Start(EventLoop& loop, std::unique_ptr<grpc::CompletionQueue> queue) {
  // Debian's Abseil is built with this debugging aid, whose cost grows with every connection.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  auto* runtime = new Runtime(loop, queue.release());
  std::thread([runtime] {
    void* tag = nullptr;
    bool ok = false;
    while (runtime->queue_->Next(&tag, &ok)) {
      runtime->loop_.Post([tag, ok] {
        const std::unique_ptr<Completion> done(static_cast<Completion*>(tag));
        (*done)(ok);
      });
    }
  }).detach();
  return *runtime;
}

Runtime& Runtime::Start(EventLoop& loop) {
  SilenceLibraryLog();
  return Start(loop, std::make_unique<grpc::CompletionQueue>());
}

void Runtime::SilenceLibraryLog() {
  if (!GetEnv("GRPC_VERBOSITY").empty()) return;
#if GRPC_CPP_VERSION_MINOR >= 65
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
#else
  gpr_set_log_function([](gpr_log_func_args*) {});
#endif
}

void* Runtime::Tag(Completion done) { return new Completion(std::move(done)); }

}  // namespace allstop::rpc

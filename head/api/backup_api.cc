#include "allstop/internal/v1/backup.pb.h"
#include "common/base/version.h"
#include "head/api/api.h"
#include "head/core/backup.h"

namespace allstop::head {
namespace {

constexpr size_t kChunkBytes = 256 << 10;

// One chunk at a time, so that a large store holds up nothing else.
void SendChunk(const rpc::Call& call, Records& left) {
  if (left.empty()) return call->Finish(absl::OkStatus());
  wire::StreamBackupResponse response;
  for (size_t bytes = 0; bytes < kChunkBytes && !left.empty();) {
    auto record = left.extract(left.begin());
    bytes += record.key().size() + record.mapped().size();
    (*response.mutable_records())[record.key()] = std::move(record.mapped());
  }
  call->Write(response);
}

absl::Status HandleBackup(Driver& driver, const rpc::Call& call,
                          const wire::StreamBackupRequest& request) {
  if (request.format_version() != kStoreFormat) {
    return Refused("the head runs Allstop ", ReleaseName(), " with the store format ", kStoreFormat,
                   ", and the caller would write the format ", request.format_version());
  }
  driver.core().NoteBackup(call->caller().name);
  const auto left = std::make_shared<Records>();
  call->OnDrained([call, left] { SendChunk(call, *left); });
  return AnswerNow(driver, call, [&driver, call, left](const absl::Status& /*stored*/) {
    driver.ReadStore([call, left](absl::StatusOr<Records> records) {
      const absl::Status status = records.ok() ? MarkAsBackup(*records) : records.status();
      if (!status.ok()) return call->Finish(status);
      *left = *std::move(records);
      SendChunk(call, *left);
    });
  });
}

}  // namespace

void ServeBackup(rpc::Server& server, Driver& driver) {
  server.Handle<wire::StreamBackupRequest>(std::bind_front(HandleBackup, std::ref(driver)));
}

}  // namespace allstop::head

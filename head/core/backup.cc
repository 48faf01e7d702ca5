#include "head/core/backup.h"

#include "common/model/journal.h"
#include "head/core/jobs/job.h"
#include "head/core/kubernetes/pods.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/state.h"

namespace allstop::head {
namespace {

absl::Status MarkJob(const std::string& key, std::string& value) {
  wire::JobRecord job;
  RETURN_IF_ERROR(ParseRecord(key, value, job));
  for (auto& [index, pods] : *job.mutable_pods_seen()) {
    if (job.job().off_node_parts(index).resource().kubernetes_job().uid().empty()) {
      NoteBackedUp(pods);
    }
  }
  if (!job.pods_seen().empty()) value = job.SerializeAsString();
  return absl::OkStatus();
}

}  // namespace

absl::Status MarkAsBackup(Records& records) {
  wire::HeadRecord head;
  RETURN_IF_ERROR(ParseRecord(kHeadKey, records[kHeadKey], head));
  head.set_fencing_suspended(true);
  head.set_from_backup(true);
  head.clear_recent_fences();
  records[kHeadKey] = head.SerializeAsString();
  for (auto& [key, value] : records) {
    if (key.starts_with(kJobPrefix)) RETURN_IF_ERROR(MarkJob(key, value));
    if (!key.starts_with(kNodePrefix)) continue;
    wire::NodeRecord node;
    RETURN_IF_ERROR(ParseRecord(key, value, node));
    NoteBackedUp(node);
    node.clear_fence();  // It may have been called off since. If not, its cause is still there.
    value = node.SerializeAsString();
  }
  return absl::OkStatus();
}

}  // namespace allstop::head

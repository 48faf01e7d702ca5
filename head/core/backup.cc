#include "head/core/backup.h"

#include "common/model/journal.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/state.h"

namespace allstop::head {

absl::Status MarkAsBackup(Records& records) {
  wire::HeadRecord head;
  RETURN_IF_ERROR(ParseRecord(kHeadKey, records[kHeadKey], head));
  head.set_fencing_suspended(true);
  head.set_from_backup(true);
  head.clear_recent_fences();
  records[kHeadKey] = head.SerializeAsString();
  for (auto& [key, value] : records) {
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

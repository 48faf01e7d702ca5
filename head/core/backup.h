#pragma once

#include "common/base/status.h"
#include "common/model/records.h"

namespace allstop::head {

// What has happened since a backup is unknown to a head that starts from it, which may take a node
// that has long left for one that has failed. So it powers nothing off until an admin has looked.
absl::Status MarkAsBackup(Records& records);

}  // namespace allstop::head

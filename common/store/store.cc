#include "common/store/store.h"

namespace allstop {

absl::Status WriteNow(Store& store, Journal& journal) {
  if (const std::optional<Changes> changes = journal.TakeWrite({})) {
    journal.OnWritten(store.Write(*changes), {});
  }
  return journal.error();
}

}  // namespace allstop

#include "common/store/store.h"

namespace allstop {

absl::StatusOr<Records> Store::ReadWhole(const Query& query) {
  ASSIGN_OR_RETURN(Page page, Read(query));
  return std::move(page.records);
}

absl::Status WriteNow(Store& store, Journal& journal) {
  if (const std::optional<Changes> changes = journal.TakeWrite({})) {
    journal.OnWritten(store.Write(*changes), {});
  }
  return journal.error();
}

}  // namespace allstop

#include "common/store/store.h"

namespace allstop {

absl::StatusOr<Records> Store::ReadWhole(const Query& query) {
  ASSIGN_OR_RETURN(Page page, Read(query));
  return std::move(page.records);
}

}  // namespace allstop

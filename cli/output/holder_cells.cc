#include "cli/output/holder_cells.h"

#include <string>

namespace allstop::cli {

Row HolderHeadings() { return {"DEVICE", "PID", "NAME", "USER", "MEMORY", "CONTAINER"}; }

Row HolderCells(const v1::Holder& holder) {
  const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
  const bool mig = holder.uuid().starts_with("MIG-");
  return {holder.device() + (mig ? "/" + holder.uuid().substr(0, 12) : ""),
          absl::StrCat(holder.pid()),
          or_dash(holder.process_name()),
          or_dash(holder.user()),
          holder.has_memory_bytes() ? ShowBytes(holder.memory_bytes()) : "-",
          or_dash(holder.container().substr(0, 12))};
}

}  // namespace allstop::cli

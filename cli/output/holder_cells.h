#pragma once

#include "allstop/v1/resource.pb.h"
#include "cli/output/terminal.h"

namespace allstop::cli {

// The columns that all tables of holders have.
Row HolderHeadings();
Row HolderCells(const v1::Holder& holder);

}  // namespace allstop::cli

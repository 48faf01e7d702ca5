#pragma once

#include <string>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "cli/output/terminal.h"
#include "common/base/protos.h"

namespace allstop::cli {

// The headings, and a row for each job with the newest first.
std::vector<Row> JobRows(const Repeated<v1::Job>& jobs);

// As a shell would take it. Empty if the job has none.
std::string ShowCommand(const v1::Job& job);
std::string ShowLabels(const StringMap& labels);

}  // namespace allstop::cli

// Notes for a person whose words have selected less than they may think. None changes what is done.
#pragma once

#include <string>

#include "allstop/v1/job_service.pb.h"
#include "cli/client/job_source.h"
#include "common/base/protos.h"

namespace allstop::cli {

// "; did you mean 'train-7'?", by the unfinished jobs, or nothing.
std::string SuggestJob(JobSource& source, const std::string& id);

// Points out an owner that may be mistyped, and jobs that run as that account but are another's.
void NoteAboutOwners(JobSource& source, const Repeated<std::string>& owners, bool matched_any);

}  // namespace allstop::cli

#pragma once

#include <cstdint>
#include <string>

#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// Tags the names of the steps.
absl::Status ShimSrun(ShimCall& call);

// Whether the argument is one that ShimSrun has added.
bool IsTaggedName(const std::string& argument);

// Tags the comment of a job that the program waits for, and hands any other over. The job's name is
// left alone, since --dependency=singleton and the names of its files go by that.
absl::Status ShimSbatchOrSalloc(ShimCall& call);

// What else the comment gets, in order to tell the job of one call of sbatch from the others.
std::string LaunchMark(uint64_t launch_id);

}  // namespace allstop::resources

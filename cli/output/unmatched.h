// Tells of named resources that match nothing, on standard error, for commands that print no
// receipt.
#pragma once

#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"

namespace allstop::cli {

// If `among` is not empty, only those resources are told of.
void NoteUnmatched(const v1::Receipt& receipt, const Repeated<v1::Resource>& among = {});
void NoteUnmatched(const v1::Job& job, const Repeated<v1::Resource>& among = {});

}  // namespace allstop::cli

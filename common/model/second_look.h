// A command that succeeds has handed over whatever it had a daemon start, so its part is verified
// even beside a suspect stray. But a job that does not succeed answers for its suspects. If it has
// gone on elsewhere and is then stopped, the part's agent therefore looks at the strays again. The
// head and a relaying agent both await that second look by these rules.
#pragma once

#include <string>

#include "allstop/v1/job.pb.h"

namespace allstop {

// `look` is as in PartReport.
inline v1::Part::Outcome OutcomeOfSecondLook(const v1::Check& look) {
  return look.result() == v1::Check::UNKNOWN ? v1::Part::STUCK : v1::Part::PENDING;
}

// The result of a look that has left a doubt.
v1::Check DoubtfulLook(const std::string& why);

// For when the agent no longer knows which strays may be the part's.
v1::Check LostLook();

// Makes a VERIFIED part wait for the look, and adds a check that says so.
void AwaitSecondLook(v1::Part& part, const v1::Check& look = {});

// Undoes that, except for the time at which the part was gone.
void EndSecondLook(v1::Part& part);

// If so, all that is the part's own is gone.
bool AwaitsSecondLook(const v1::Part& part);

}  // namespace allstop

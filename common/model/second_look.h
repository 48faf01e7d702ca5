// A command that returns by itself has handed over whatever it had a daemon start, so its part is
// verified even beside a suspect stray. But a cancelled job answers for its suspects. If it has
// gone on elsewhere and is then cancelled, the part's agent therefore looks at the strays again.
// The head and a relaying agent both await that second look by these rules.
#pragma once

#include "allstop/v1/job.pb.h"

namespace allstop {

// `look` is as in PartReport.
inline v1::Part::Outcome OutcomeOfSecondLook(const v1::Check& look) {
  return look.result() == v1::Check::UNKNOWN ? v1::Part::STUCK : v1::Part::PENDING;
}

// Makes a VERIFIED part wait for the look, and adds a check that says so.
void AwaitSecondLook(v1::Part& part, const v1::Check& look = {});

// Undoes that.
void EndSecondLook(v1::Part& part);

// If so, all that is the part's own is gone.
bool AwaitsSecondLook(const v1::Part& part);

}  // namespace allstop

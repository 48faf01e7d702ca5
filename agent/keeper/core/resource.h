#pragma once

#include <cstdint>

#include "allstop/v1/job.pb.h"

namespace allstop::agent {

// Something of a part that can be told to stop, forced to stop, and checked. No method may block.
// Each adds what it did or found to the receipt.
class Resource {
 public:
  virtual ~Resource() = default;

  // The ladder is about to begin. It waits, and asks again, while the answer is no.
  virtual bool Ready() { return true; }

  // The kill is about to follow.
  virtual void Halt() {}

  // The memory that it holds now.
  virtual int64_t ResidentBytes() { return 0; }

  // Called at most once.
  virtual void Signal(const v1::StopPolicy& policy, v1::Receipt& receipt) = 0;

  // Called again and again until the resource is gone.
  virtual void Kill(v1::Receipt& receipt) = 0;

  // Returns whether it is gone, which is final and needs evidence: a check that cannot be made is
  // UNKNOWN. Until the `earlier_gone`, they may still bring it back.
  virtual bool Check(bool earlier_gone, v1::Receipt& receipt) = 0;

  // As of the last check: it is gone, or looking again is not expected to tell.
  virtual bool Concluded() const { return false; }

  virtual void NameSurvivors(v1::Receipt& receipt) = 0;
};

}  // namespace allstop::agent

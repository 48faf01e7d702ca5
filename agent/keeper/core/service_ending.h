#pragma once

#include "common/base/time.h"

namespace allstop::agent {

// What becomes of one shared service, such as an ssh master, once the part that started it has no
// process left. It is ended unless another job uses it.
class ServiceEnding {
 public:
  enum class Step { kWait, kSignal, kKill, kLetGo };

  // `in_use`: the service is alive and has a client. `kill`: the part's grace is over.
  Step Next(BootTime now, bool in_use, bool kill);

 private:
  BootTime let_go_at_ = kNever;
  bool ending_ = false;
};

}  // namespace allstop::agent

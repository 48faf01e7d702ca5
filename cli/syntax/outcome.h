#pragma once

#include "cli/commands/commands.h"

namespace allstop::cli {

// How a command's errors become exit codes.
enum class Codes {
  kPlain,
  // NOT_FOUND means kNoSuchJob.
  kAboutAJob,
  // Every other code belongs to the job, so all errors are 125.
  kOfTheJob,
};

struct Outcome {
  Result result;
  Codes codes = Codes::kPlain;
};

}  // namespace allstop::cli

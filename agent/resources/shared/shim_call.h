// A shim is allstop-helper under the name of a program that makes things outside the process tree.
// It tells the keepers what is about to be made, marks that so it can be found, and becomes the
// program.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "allstop/internal/v1/caller.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/subprocess.h"

namespace allstop::resources {

// One call of a shimmed program, which the shim of its kind reads and fills in.
struct ShimCall {
  struct Part {
    std::string runtime_directory;
    // Its keeper has this on record before the program runs.
    wire::Attachment attachment;
  };

  // These add to the receipts of all parts, unless the text is empty. `words` follow the program's
  // name there, and say how it was run.
  void Warn(const std::string& warning);
  // What the program starts is meant to outlive the job.
  void HandOver(const std::string& words);
  // The program starts work that cannot be followed, which keeps the parts from being verified.
  // If it waits for that work, the doubt ends when it returns without having been signalled.
  void Unfollowed(const std::string& words, bool waits = true);
  // Returns `launch_id`, which it makes up if there is none yet.
  uint64_t BeginLaunch();

  // Returns once the keepers have the attachments on record. If there are any, it fails with
  // `reached`, the result of an earlier call to them, rather than wait for them again.
  absl::Status Register(const absl::Status& reached = absl::OkStatus());
  // A failure to deliver is ignored.
  void TellAll(const wire::Attachment& news) const;

  // Such as "docker".
  const std::string name;
  // The path of the real program.
  const std::string real;
  // This very call has been through a shim, and the program after that has handed it back.
  const bool again;
  // For the real program.
  Argv arguments;
  // Those that the caller is in, innermost first. A kind's shim is called only if there is one.
  std::vector<Part> parts;
  // The program would pass a signal on to what it has made. The helper signals that itself, so the
  // keepers must leave the program out.
  bool spare = false;
  // Goes to each keeper once all have their attachments. A failure to deliver it is ignored.
  wire::Attachment afterwards;
  // NAME=VALUE, for after all of the program's environment. Empty if there is none.
  std::string last_variable;
  // The Launch that is withdrawn when the program returns by itself, or 0.
  uint64_t launch_id = 0;
  // That is all that will ever tell of the end of its work.
  bool unfollowed = false;
  // If set, it has to confirm then that the program's work has ended too.
  std::function<bool(int status)> has_ended;
};

// The variables with which a CLI finds its server again: `names`, and those that any program needs.
// With all of the environment, no two calls would be equal. The values of those among `paths` are
// made absolute. Both lists have spaces between their words.
Environment PickVariables(absl::string_view names, absl::string_view paths = "");

// A tracked resource that is reached through this CLI. The caller fills in which resource it is.
wire::TrackedResource TrackedThrough(const Argv& program, const Environment& environment);

// Tracked resources that differ may still lead to one server. Each marks what it makes with this,
// so that nothing belongs to two of them and is signalled twice.
std::string Fingerprint(const wire::TrackedResource& tracked);

}  // namespace allstop::resources

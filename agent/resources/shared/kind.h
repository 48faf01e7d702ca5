// How the folder of a kind of resource plugs into allstop-helper. What the other programs know of
// the kind is in its row, in common/model/resource_kinds.cc.
#pragma once

#include <string>

#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/shim_call.h"
#include "allstop/v1/resource.pb.h"

namespace allstop::resources {

// Each function is optional.
struct Kind {
  v1::Resource::KindCase id;
  // For every rung but FORGO.
  Driver drive = nullptr;
  // Undoes what the first look has told others, when the resource is not the part's after all.
  Driver forgo = nullptr;
  // For the programs among the row's `shims`. If it fails, the program is not run.
  absl::Status (*shim)(ShimCall& call) = nullptr;
  // Whether one of those programs, run with these arguments and without its shim, would start work
  // outside the process tree that nothing else follows.
  bool (*starts_work)(const std::string& program, const Argv& arguments) =
      [](const std::string& /*program*/, const Argv& /*arguments*/) { return true; };
  // Whether such a program returns while that work goes on, unless it has handed that over.
  bool (*detaches)(const std::string& program, const Argv& arguments) = nullptr;
  // Whether a launcher that was seen past its shim is on its way to a socket that follows it.
  bool (*is_relayed)(const wire::Launch& launch) = nullptr;
  // A user can name one that does not exist, and `drive` follows matching.h to tell of that.
  bool notes_matches = false;
};

// A kind's folder has one constant of this type.
struct KindRegistration {
  explicit KindRegistration(const Kind& kind);
};

// A kind that is not registered has no functions.
Kind RegisteredKind(v1::Resource::KindCase id);

// Kind::starts_work, for the whole command line of a process that has the name of a shim.
bool ProcessStartsWork(const std::string& program, const Argv& argv);

}  // namespace allstop::resources

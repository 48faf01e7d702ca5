// What allstop-helper can be started as. Each returns the exit code.
#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

// `allstop-helper drive` takes a HelperRequest on standard input, and prints a HelperResponse.
int Drive();

// `allstop-helper holders` takes a HolderSearch on standard input, and prints a HolderListing.
int ListHolders();

// `allstop-helper check` takes a NodeCheck on standard input, and prints a NodeCheckReport.
int CheckNode();

// As kLoginPathProgram, it prints its PATH with the shims of the caller's part in front.
int PrintLoginPath();

// Under the name of a shimmed program, it runs that program, and returns only if it cannot.
bool IsShim(const std::string& argv0);
int RunShim(Argv argv);

}  // namespace allstop::resources

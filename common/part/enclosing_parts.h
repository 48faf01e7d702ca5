// Finding the parts around a process, also under a launcher such as tox, which passes on the PATH
// and little else.
#pragma once

#include <string>
#include <vector>

namespace allstop {

bool LeadsToHelper(const std::string& path);
bool IsShimDirectory(const std::string& directory);

// The runtime directories whose shims are on this process's PATH.
std::vector<std::string> RuntimeDirectoriesOnPath();

// Those around the part with `own_directory`, innermost first. `listed` is a value of
// kRuntimeDirectoriesVariable.
std::vector<std::string> EnclosingParts(const std::string& own_directory,
                                        const std::string& listed);

}  // namespace allstop

// allstop-helper does what a keeper must not do in its own process, because it can hang, or has to
// be done as the job's user or in its place.
#include <cstdio>
#include <cstdlib>
#include <map>

#include "agent/helper/modes.h"
#include "agent/resources/shim.h"
#include "common/base/version.h"
#include "common/os/system.h"

int main(int argc, char** argv) {
  if (argc > 0 && allstop::shims::IsShim(argv[0]))
    return allstop::shims::RunShim({argv, argv + argc});
  namespace helper = allstop::helper;
  const std::map<std::string, int (*)(const allstop::Argv&)> modes = {
      {"drive", helper::Drive},
      {"reap", helper::Reap},
      {"holders", helper::Holders},
      {"hold", helper::Hold},
  };
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "--version") {
    return std::printf("allstop-helper %s\n", allstop::ReleaseName()) < 0 ? 1 : 0;
  }
  if (!modes.contains(mode)) {
    (void)std::fputs("allstop-helper is started by Allstop's other programs, not by hand\n",
                     stderr);
    return 2;
  }
  allstop::HideEnvironment();
  // Without destructors: a driver's library may hang in its own.
  std::_Exit(modes.at(mode)({argv + 2, argv + argc}));
}

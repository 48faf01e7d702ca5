#include "cli/commands/check_config.h"

#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/output/terminal.h"

namespace allstop::cli {

// Opening the session has read the file and the certificates, and has connected to nothing.
Result CheckConfig(const Context& context) {
  const std::string head = absl::StrJoin(context.session.config().heads, ",");
  Print(context.json ? absl::StrCat(R"({"head": ")", head, "\"}\n")
                     : absl::StrCat("the config file is valid, and names the head ", head, "\n"));
  return kOk;
}

}  // namespace allstop::cli

#include "cli/ssh/shell_command.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "common/base/path.h"

namespace allstop::cli {

ShellCommand::ShellCommand(const std::string& shell, const std::string& command,
                           const std::string& shim_path) {
  const std::string name = BaseName(shell);
  if (command.empty()) {
    argv = {"-" + name};
    return;
  }
  const bool has_shims = !shim_path.empty() && shim_path.find_first_of("'!\n") == std::string::npos;
  std::string preamble;
  if (name == "bash" || name == "zsh") {
    // It shares the command's first line, which keeps the line numbers in the shell's messages.
    muted = true;
    preamble = absl::Substitute("exec >&$0 $0>&-; ", kMutedOutputFd);
    if (has_shims) {
      absl::SubstituteAndAppend(&preamble, "[[ $$PATH = '$0':* ]] || PATH='$0':$$PATH; ",
                                shim_path);
    }
  } else if (has_shims && (name == "tcsh" || name == "csh")) {
    preamble =
        absl::Substitute("if (\"$$PATH\" !~ '$0':*) setenv PATH '$0':\"$$PATH\"\n", shim_path);
  }
  argv = {name, "-c", preamble + command};
}

}  // namespace allstop::cli

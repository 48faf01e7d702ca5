// How a shim finds the program that it stands in front of.
//
// That program may be a version manager's shim, which runs the first program of its name on the
// PATH, and so hands the call back. A shim therefore notes each call that it passes on, and a shim
// that finds its call noted goes on down the PATH. The notes are entries of the PATH itself that
// name no directory, so whatever finds a shim there also passes the notes on.
#pragma once

#include <string>
#include <vector>

#include "common/os/subprocess.h"

namespace allstop::resources {

struct NextProgram {
  // Empty if there is none.
  std::string path;
  // This very call has been through a shim already.
  bool again = false;
};

NextProgram FindNextProgram(const std::string& name, const Argv& arguments);

// For just before this process becomes `program`.
void NoteCall(const std::string& program, const Argv& arguments);

std::string PathWithoutNotes();

// Takes the notes off too.
void TakeShimsOffPath();

// Does that, and also takes back the variables that lead to the runtime directories, so that no
// program that this process runs finds the parts around it.
void HideShims();

}  // namespace allstop::resources

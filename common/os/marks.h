// Marks, by which a job's processes can be found when neither a cgroup nor a subreaper leads to
// them any more.
//
// A mark is a very large soft limit on RLIMIT_LOCKS, which Linux has ignored since 2.4.25. It
// changes nothing for the process, and is inherited across fork, exec, setsid and any move between
// cgroups. A program can drop it, as PAM does, so finding no marked process only ever adds to other
// evidence.
//
// A job within a job has its mark on RLIMIT_RTTIME, since the outer job needs its own to find the
// same processes. That limit is then over 2,000 years.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace allstop {

using Mark = uint64_t;

// One that no other job has, if no other has the name.
Mark MarkOf(const std::string& name);

bool HasMark(pid_t pid, Mark mark);
bool HasSomeMark(pid_t pid);

// Zero takes all marks off. Pid 0 is this process, and then it is safe after a fork. False if the
// process may not be changed, or its hard limit is too low.
bool SetMark(pid_t pid, Mark mark);

// The live processes that carry the mark. Unset if processes kept exiting before they could be
// looked at, since one of them may have left a marked child.
std::optional<std::vector<ProcessId>> FindMarked(Mark mark);

}  // namespace allstop

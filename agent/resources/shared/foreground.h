#pragma once

#include <functional>

namespace allstop::resources {

// Runs `program`, which is meant to exec, in a child, and stands in for that child: signals that
// are sent to this process are passed on, and this process ends as the child does. Before that it
// calls `on_return` with the status, if the child has exited in the ordinary way, without any such
// signal. Returns only if it cannot fork.
void StandInFor(const std::function<int()>& program, const std::function<void(int)>& on_return);

}  // namespace allstop::resources

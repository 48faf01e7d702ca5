// Looking on a node of Ray's that is another machine, a container or another account's. Whoever can
// submit a job can run a command there, so a job of its own, a probe, runs allstop-helper.
#pragma once

#include <optional>
#include <string>

#include "agent/resources/ray/dashboard.h"

namespace allstop::resources {

// The error of a report from a node on which no probe can ever run.
inline constexpr char kNotInstalled[] = "Allstop is not installed";

// A submission id for a job of Allstop's own.
std::string NewProbeId();

// Returns the probe's submission id.
absl::StatusOr<std::string> StartProbe(const RayDashboard& ray, const wire::RayNode& node,
                                       const wire::RayOrder& order);

// For one that has ended. Unset if another try may do better.
std::optional<wire::RayReport> FinishProbe(const RayDashboard& ray, const wire::RayJob& probe);

// `allstop-helper ray-probe ORDER` carries the order out, and prints the report.
int RunProbe(const std::string& order);

}  // namespace allstop::resources

#pragma once

#include <string>

#include "allstop/v1/event_service.pb.h"
#include "common/base/printable.h"

namespace allstop {

// An event without its time, as the CLI prints it.
inline std::string EventLine(const v1::Event& event) {
  std::string line = v1::Event::Kind_Name(event.kind());
  if (!event.job_id().empty()) line += " job=" + event.job_id();
  if (!event.node_set().empty()) line += " set=" + event.node_set();
  if (!event.nodes().empty()) line += " nodes=" + event.nodes();
  if (!event.actor().empty()) line += " by=" + event.actor();
  if (!event.detail().empty()) line += ": " + event.detail();
  return Printable(line);
}

}  // namespace allstop

#pragma once

#include <string>

#include "common/os/log.h"

namespace allstop {

class Config;

// The keys that docs/guides/monitoring.md describes, which head and agent share.
struct MonitoringConfig {
  static MonitoringConfig Read(const Config& file);

  LogFormat log_format = LogFormat::kText;
  // Empty if metrics are off.
  std::string metrics_listen;
};

}  // namespace allstop

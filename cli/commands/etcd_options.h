#pragma once

#include <string>

#include "common/base/status.h"

namespace allstop::cli {

// What the flags say of the etcd that heads are to share.
struct EtcdOptions {
  // The table [etcd] for the config files of this many heads. Empty if there is no etcd.
  absl::StatusOr<std::string> Table(size_t heads, const std::string& prefix) const;

  // With commas between them.
  std::string urls;
  std::string ca;
  std::string certificate;
  std::string key;
};

}  // namespace allstop::cli

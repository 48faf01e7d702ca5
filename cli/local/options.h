#pragma once

#include <string>

#include "allstop/v1/node.pb.h"
#include "cli/commands/etcd_options.h"

namespace allstop::cli {

struct LocalOptions {
  std::string directory;
  int nodes = 0;
  v1::FallbackPolicy policy;
  std::string head_on;
  int heads = 1;
  EtcdOptions etcd;
  std::string containment = "auto";
};

}  // namespace allstop::cli

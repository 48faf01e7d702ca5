#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/local/daemons.h"
#include "cli/local/options.h"
#include "common/os/cgroup.h"
#include "common/power/local.h"

namespace allstop::cli {

// The directory of a head: "head", "head2" and so on.
std::string HeadName(size_t index);

// The files of a local cluster. They are those of `allstop init`, and local.toml.
class Layout {
 public:
  // Writes a new cluster, with every node off. It replaces one that is down.
  static absl::StatusOr<Layout> Create(const LocalOptions& options);
  static absl::StatusOr<Layout> Load(const std::string& directory);

  const std::string& directory() const { return directory_; }
  // Unset where none could be made.
  const std::optional<Cgroup>& cgroup() const { return cgroup_; }
  const std::vector<std::string>& head_addresses() const { return head_addresses_; }
  // Whether the heads are elected.
  bool uses_etcd() const { return uses_etcd_; }
  // The node of the first head, if it is on one.
  const std::string& head_on() const { return head_on_; }
  const std::vector<std::string>& nodes() const { return nodes_; }
  std::string client_config() const { return directory_ + "/client.toml"; }

  absl::StatusOr<power::LocalMachine> Machine(const std::string& node) const {
    return power::LocalMachine::Find(directory_, node);
  }

  bool IsUp() const;
  // For a cluster that has no process left.
  absl::Status MarkDown() const;

  // In the order of their addresses.
  std::vector<Daemon> Heads() const;
  Daemon Agent(const std::string& node) const;
  std::string AgentSocket(const std::string& node) const { return Home(node) + "/run/agent.sock"; }

 private:
  explicit Layout(std::string directory) : directory_(std::move(directory)) {}

  absl::Status Write(const LocalOptions& options, const std::string& etcd_table);
  std::string Home(const std::string& node) const { return directory_ + "/nodes/" + node; }
  std::optional<Cgroup> CgroupAt(const std::string& path) const;

  std::string directory_;
  std::optional<Cgroup> cgroup_;
  std::vector<std::string> head_addresses_;
  bool uses_etcd_ = false;
  std::string head_on_;
  std::vector<std::string> nodes_;
};

}  // namespace allstop::cli

#pragma once

#include <string>
#include <vector>

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// Takes containers to the request's rung.
class ContainerStopper {
 public:
  explicit ContainerStopper(ContainerSet& set)
      : set_(set), killing_(set.request().rung() == wire::HelperRequest::KILL) {}

  // Takes what the engine has just listed. Returns whether that may be out of date now.
  bool Act(const std::vector<Container>& containers);

  // Needs no engine. Unless `all`, it leaves those whose death the engine would take for a crash,
  // and restart them.
  void KillProcesses(bool all);

  // Podman leaves `--rm` to conmon, which is killed with the job, and a retry needs the name.
  void FinishRemovals(const std::vector<Container>& containers);

  // The engine's last refusal. Only the next look decides, so it is just for the check's detail.
  const std::string& trouble() const { return trouble_; }

 private:
  absl::Status Tell(const Argv& arguments);
  void RemoveUnstarted(const Container& container);
  void DropRestartPolicy(const Container& container);
  void CleanUp(const Container& container);
  void BuryUnmonitored();
  std::string ExitDirectory() const;

  ContainerSet& set_;
  const bool killing_;
  bool acted_ = false;
  std::string trouble_;
};

}  // namespace allstop::resources

#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/resources/containers/engine.h"
#include "agent/resources/containers/owners.h"
#include "agent/resources/containers/processes.h"
#include "agent/resources/shared/cli.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "allstop/internal/v1/helper.pb.h"

namespace allstop::resources {

// The containers that one tracked resource stands for, during one run of the helper: what the
// engine and the kernel say of them, and what earlier runs have noted.
class ContainerSet {
 public:
  using Record = wire::ContainersMemory::Container;

  ContainerSet(const wire::HelperRequest& request, wire::HelperResponse& response);

  // The first look, which settles on an engine and claims the containers.
  absl::Status Attach();

  // Every later run begins with Recall, and ends with Remember if it has looked at anything.
  void Recall();
  void Remember() { response_.set_memory(memory_.SerializeAsString()); }

  // Asks the engine, and leaves out the containers that are another part's.
  absl::StatusOr<std::vector<Container>> List();

  // Asks the kernel about those that have a record. The keys are their ids.
  std::map<std::string, ContainerProcesses> Processes();

  Record& RecordOf(const std::string& id) { return (*memory_.mutable_containers())[id]; }
  wire::ContainersMemory::Entered& entered() { return *memory_.mutable_entered(); }

  // Such as "docker:web".
  std::string Show(const std::string& name) const { return engine_name_ + ":" + name; }
  void Warn(const Container& container, absl::string_view text);

  const wire::HelperRequest& request() const { return request_; }
  wire::HelperResponse& response() { return response_; }
  const Cli& engine() const { return engine_; }
  const ContainerOwners& owners() const { return owners_; }
  const wire::ContainersMemory& memory() const { return memory_; }
  // The names of those that the last List has left out.
  const std::vector<std::string>& others() const { return others_; }

 private:
  void NoteSeen(const std::vector<Container>& containers);

  const wire::HelperRequest& request_;
  const v1::Containers& which_;
  const std::string engine_name_;
  const Cli engine_;
  wire::HelperResponse& response_;
  wire::ContainersMemory memory_;
  ContainerOwners owners_{request_, engine_, memory_};
  std::vector<std::string> others_;
};

// Whether it can never run again, though the engine has yet to call it ended. The engine hears of
// no exit while a debugger holds one of the container's processes.
bool IsOver(const Container& container, const ContainerProcesses& processes);

}  // namespace allstop::resources

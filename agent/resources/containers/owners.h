// Whose a container is, when several parts could mean it. A retry uses the names of the job that it
// replaces, and may start while that job is still being stopped.
//
// A part shows that it answers for a container with labels, if it creates the container. An engine
// cannot label one that exists, so a part that starts or names a container publishes a claim, which
// is a file that the node's other parts of that account can read. Labels and claims name the part's
// keeper, and count only while that lives or has a successor. So a container is left alone only if
// another keeper is there to stop it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/resources/containers/engine.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "allstop/internal/v1/helper.pb.h"

namespace allstop::resources {

// A name for the keeper of a part that no other process on any machine has. Empty if it cannot
// be seen.
std::string KeeperAt(const std::string& runtime_directory);

// The first TrackedResource.memory of what a shim attaches. `found` is a container that exists
// already.
wire::ContainersMemory MemoryOfKeeper(const std::string& keeper, const Container* found = nullptr);

// Dates the claim. If it cannot be written, other parts take the container for theirs.
void Publish(wire::ContainerClaim claim);

// For shims, which lack the descriptors through which a keeper's helper reaches the claims.
std::vector<wire::ContainerClaim> ClaimsInSight();

// For one run of the driver of a tracked resource.
class ContainerOwners {
 public:
  ContainerOwners(const wire::HelperRequest& request, const Cli& engine,
                  wire::ContainersMemory& memory)
      : request_(request),
        which_(request.tracked().resource().containers()),
        engine_(engine),
        memory_(memory) {}

  // For a name or label that was given by hand, with the containers that have it now.
  void Claim(const std::vector<Container>& found);

  // For when all of the resource's containers are gone.
  void Withdraw() const;

  // Moves those that are another part's to the result.
  absl::StatusOr<std::vector<Container>> TakeOutOthers(std::vector<Container>& containers);

  // The ids in memory that another part may have claimed since the last TakeOutOthers, or at all if
  // this run has had none.
  std::vector<std::string> NewlyClaimed() const;

  // Whether this part has created, started or named it, and no other part has taken it since.
  bool IsOurs(const Container& container) const;

  // Whether this part's own shim created it.
  bool MadeThroughShim(const Container& container) const;

 private:
  enum class Owner { kNobody, kUs, kAnother };

  std::string OwnKeeper() const;
  template <typename Keepers>
  bool IsUs(const Keepers& keepers) const;
  absl::StatusOr<Owner> Creator(const Container& container) const;
  absl::StatusOr<Owner> OwnerOf(const Container& container,
                                const std::vector<wire::ContainerClaim>& claims) const;

  const wire::HelperRequest& request_;
  const v1::Containers& which_;
  const Cli& engine_;
  wire::ContainersMemory& memory_;
  // The dates of the claims that the last TakeOutOthers knew.
  std::set<int64_t> weighed_;
};

}  // namespace allstop::resources

// What the head needs of the objects that an API server returns.
#pragma once

#include <string>
#include <vector>

#include "common/power/json.h"
#include "head/core/types/kubernetes.h"
#include "head/kubernetes/api_types.h"

namespace allstop::head {

struct ObjectReference {
  // KIND.GROUP
  std::string kind;
  std::string name;
  std::string uid;
};

struct Metadata {
  ObjectReference self;
  // Its controller, or else all of its owners.
  std::vector<ObjectReference> owners;
};

Metadata MetadataOf(const power::Json& object, const ApiType& type);

// These leave out all that depends on whose the object is.
WorkloadSnapshot::Object ObjectOf(const power::Json& object, const ApiType& type);
WorkloadSnapshot::Pod PodOf(const power::Json& object);

bool HasCondition(const power::Json& object, const std::string& type);

}  // namespace allstop::head

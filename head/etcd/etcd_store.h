#pragma once

#include <memory>

#include "common/store/store.h"
#include "head/etcd/election.h"

namespace allstop {

// The store below the client's prefix, for one term. Once that is over, writes fail with ABORTED. A
// store of a newer format is an error, and is left as it is. One of an older format is raised by
// the first write, after which a head of that release refuses to lead.
// docs/internals/formats.md has the layout.
absl::StatusOr<std::unique_ptr<Store>> OpenEtcdStore(etcd::Client& client, const etcd::Term& term);

// The records whose keys begin with `prefix`, for a head that does not lead. It may see a part of a
// large write, and a large record in pieces.
absl::StatusOr<Records> PeekAtEtcdStore(etcd::Client& client, const std::string& prefix);

}  // namespace allstop

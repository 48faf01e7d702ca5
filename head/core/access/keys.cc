#include "head/core/access/keys.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/identity.h"
#include "common/model/names.h"
#include "common/model/principal.h"
#include "common/model/stored.h"
#include "head/core/access/tokens.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"
#include "head/core/types/paginate.h"

namespace allstop::head {
namespace {

void RevokeAll(wire::KeyRecord& keys) {
  keys.mutable_revoked_key_ids()->MergeFrom(keys.key_ids());
  keys.clear_key_ids();
  keys.clear_authority_ids();
  keys.set_only_these(true);
}

// Agents serve clients and peers without the head, so they have to know too.
void Publish(SharedState& state, const wire::KeyRecord& keys) {
  if (!RevokesAny(keys)) return;
  for (auto& [name, set] : state.sets) {
    ++set.roster_version;
    SendRenewals(state, set);
  }
}

}  // namespace

absl::Status Keys::Load(const Records& records) {
  return ForEachRecord<wire::KeyRecord>(records, kKeysPrefix, [&](const auto& record) {
    Keep(record);
    return true;
  });
}

void Keys::Follow(const std::map<std::string, wire::KeyRecord>& by_holder) {
  state_.key_records.clear();
  keys_.clear();
  for (const auto& [holder, record] : by_holder) Keep(record);
}

const wire::KeyRecord* Keys::Of(const std::string& holder) const {
  const Stored<wire::KeyRecord>* stored = Find(keys_, holder);
  return stored == nullptr ? nullptr : &**stored;
}

bool Keys::HasKey(const std::string& holder, const std::string& key_id) const {
  const wire::KeyRecord* keys = Of(holder);
  return keys != nullptr && std::ranges::count(keys->key_ids(), key_id) > 0;
}

absl::Status Keys::Vet(const Identity& caller) {
  if (const wire::KeyRecord* keys = Of(caller.holder())) {
    RETURN_IF_ERROR(CheckNotRevoked(*keys, caller));
  }
  AddKey(caller.holder(), caller.key_id, /*exclusive=*/false);
  const auto& shown = Of(caller.holder())->authority_ids();
  if (!shown.contains(caller.key_id) || shown.at(caller.key_id) != caller.authority_id) {
    (*Edit(caller.holder()).mutable_authority_ids())[caller.key_id] = caller.authority_id;
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ListCertificatesResponse> Keys::List(
    const v1::ListCertificatesRequest& request) const {
  v1::ListCertificatesResponse response;
  const auto take = [&](const Stored<wire::KeyRecord>& keys) {
    const bool of_node = keys->holder().starts_with("node/");
    const std::string name = keys->holder().substr(keys->holder().find('/') + 1);
    const Node* node = Find(state_.nodes, name);
    if (of_node && (node == nullptr || SetOf(state_, *node) == nullptr ||
                    node->record->power() == v1::Node::TERMINATED)) {
      return false;
    }
    for (const std::string& key_id : keys->key_ids()) {
      if (std::ranges::count(keys->revoked_key_ids(), key_id) > 0) continue;
      v1::Certificate& certificate = *response.add_certificates();
      certificate.set_name(name);
      certificate.set_of_node(of_node);
      certificate.set_key_id(key_id);
      if (keys->authority_ids().contains(key_id)) {
        certificate.set_authority_id(keys->authority_ids().at(key_id));
      }
    }
    return true;
  };
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(), Paginate(keys_, request, take));
  return response;
}

void Keys::ImportRevocations(const wire::KeyRecord& kept) {
  bool added = false;
  for (const std::string& id : kept.revoked_key_ids()) {
    const wire::KeyRecord* keys = Of(kept.holder());
    if (keys != nullptr && std::ranges::count(keys->revoked_key_ids(), id) > 0) continue;
    Edit(kept.holder()).add_revoked_key_ids(id);
    added = true;
  }
  if (added) Publish(state_, *Of(kept.holder()));
}

void Keys::AddKey(const std::string& holder, const std::string& key_id, bool exclusive) {
  if (HasKey(holder, key_id)) return;
  wire::KeyRecord& keys = Edit(holder);
  if (exclusive) RevokeAll(keys);
  keys.add_key_ids(key_id);
  keys.set_vacant(false);
  Publish(state_, keys);
}

absl::StatusOr<wire::KeyRecord> Keys::RevokeCertificates(
    const std::string& actor, const v1::RevokeCertificatesRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  const bool node = request.has_node();
  const std::string& name = node ? request.node() : request.client();
  if (name.empty()) return Invalid("give the name of a client or a node");
  if (!node && name == actor) return Refused("you would lock yourself out; ask another admin");
  const std::string holder = Identity{node ? Role::kNode : Role::kUser, name}.holder();
  RETURN_IF_ERROR(CheckNodeName(name));
  if (!request.force() && !keys_.contains(holder) &&
      !(node ? state_.nodes.contains(name) : name == kFirstAdmin)) {
    return absl::NotFoundError(absl::StrCat("the head knows of no certificate for the ",
                                            node ? "node " : "client ", Quote(name),
                                            "; if a backup was restored, use --force"));
  }
  const wire::KeyRecord* known = Of(holder);
  if (known != nullptr && known->only_these() && known->key_ids().empty()) return *known;
  wire::KeyRecord& keys = Edit(holder);
  RevokeAll(keys);
  Publish(state_, keys);
  AddEvent(state_, {.kind = v1::Event::CERTIFICATES_REVOKED,
                    .nodes = request.node(),
                    .actor = actor,
                    .detail = absl::StrCat("those of ", name, request.reason().empty() ? "" : ": ",
                                           request.reason())});
  return keys;
}

void Keys::OnInstanceNamed(Node& node, const std::string& instance_id) {
  if (instance_id == node.name() && !keys_.contains("node/" + node.name())) return;
  wire::KeyRecord& keys = Edit("node/" + node.name());
  const bool stated = instance_id != node.name();
  if (stated && !keys.instance_id().empty() && keys.instance_id() != instance_id &&
      !keys.key_ids().empty() && !IsLive(state_, node)) {
    RevokeAll(keys);
    CloseLink(state_, node, absl::UnauthenticatedError(node.name() + " is now another instance"));
    AddEvent(state_, {.kind = v1::Event::CERTIFICATES_REVOKED,
                      .nodes = node.name(),
                      .detail = absl::StrCat("those of the instance ", keys.instance_id(), ": ",
                                             node.name(), " is now ", instance_id)});
  }
  if (stated) keys.set_instance_id(instance_id);
  // This is not published, since the set's roster is about to be sent anyway.
  keys.set_vacant(keys.key_ids().empty());
}

Stored<wire::KeyRecord>& Keys::Keep(const wire::KeyRecord& record) {
  const std::string& holder = record.holder();
  Stored<wire::KeyRecord>& stored =
      keys_.try_emplace(holder, kKeysPrefix + holder, record).first->second;
  state_.key_records[holder] = &*stored;
  return stored;
}

wire::KeyRecord& Keys::Edit(const std::string& holder) {
  wire::KeyRecord empty;
  empty.set_holder(holder);
  return Keep(empty).Edit(state_.journal);
}

}  // namespace allstop::head

#include "common/base/utf8.h"

#include "agent/daemon/core/core.h"
#include "gtest/gtest.h"

namespace allstop {
namespace {

// Protobuf writes a `string` that is not UTF-8, and only refuses to read it.
TEST(Utf8, AStoreWithNamesThatAreNotUtf8Opens) {
  wire::AgentRecord agent;
  agent.set_node("node1");
  agent.set_boot_id("b\xf6t");
  wire::AgentPartRecord part;
  part.mutable_report()->set_job_id("job");
  part.mutable_report()->mutable_receipt()->add_checks()->set_detail("open /caf\xe9");
  (*part.mutable_report()->mutable_job()->mutable_spec()->mutable_labels())["key"] = "\xff";
  part.set_cgroup("/sys/fs/cgroup/caf\xe9");
  const Records records = {{"agent", agent.SerializeAsString()},
                           {"part/job", part.SerializeAsString()}};
  const absl::StatusOr<agent::Core> core = agent::Core::Load({.node = "node1"}, records, {});
  ASSERT_TRUE(core.ok());
  const agent::State& state = core->state();

  const wire::AgentPartRecord& loaded = *state.parts.at("job").record;
  EXPECT_EQ(state.record->boot_id(), AsUtf8("b\xf6t"));
  EXPECT_EQ(loaded.cgroup(), part.cgroup());
  EXPECT_EQ(loaded.report().receipt().checks(0).detail(), "open /caf\\xe9");
  EXPECT_EQ(loaded.report().job().spec().labels().at("key"), "\\xff");
}

TEST(Utf8, OtherDamageIsNotMended) {
  wire::AgentPartRecord part;
  part.mutable_report()->set_job_id("job");
  const std::string bytes = part.SerializeAsString();
  EXPECT_FALSE(ParseMending(bytes.substr(0, bytes.size() - 1), part));
}

}  // namespace
}  // namespace allstop

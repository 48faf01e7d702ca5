#include "common/model/resources.h"

#include <algorithm>
#include <random>

#include "absl/strings/match.h"
#include "gmock/gmock.h"

namespace allstop {
namespace {

using ::testing::HasSubstr;

TEST(Resource, IsShownAsItIsWritten) {
  for (const char* text :
       {"docker:web", "podman:label=app=web", "slurm-step:1234.0", "slurm-step:36_3.0",
        "slurm-job:36_3", "ray-job:raysubmit_1", "gpu:0,1", "gpu:all", "gpu:MIG-a1",
        "device:/dev/kfd", "k8s-job:ml/train", "k8s-job:main/ml/train", "k8s-pod:ml/train-0",
        "k8s-rayjobs.ray.io:ml/train"}) {
    const absl::StatusOr<v1::Resource> resource = ParseResource(text);
    ASSERT_TRUE(resource.ok()) << resource.status();
    EXPECT_EQ(ShowResource(*resource), text);
  }
  EXPECT_EQ(ParseResource("k8s-job:ml/train@a-1")->kubernetes_job().uid(), "a-1");
}

TEST(Resource, NamesWhatIsWrong) {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"web", "'web' is not a resource; one starts with docker:, podman:, slurm-step:, "},
           {"docker:", "not a container's name"},
           {"docker:--all", "'--all' is not a container's name"},
           {"docker:label=", "not a container label"},
           {"slurm-job:1234.0", "such as 1234 or"},
           {"ray-job:a\"b", "not a Ray job's submission id"},
           {"slurm-step:1234", "such as 1234.0"},
           {"slurm-step:36_.0", "such as 1234.0"},
           {"slurm-step:36_3_1.0", "such as 1234.0"},
           {"slurm-step:36_*.0", "such as 1234.0"},
           {"slurm-step:1234.batch", "such as 1234.0"},
           {"gpu:all,0", "'all' is not a GPU's index"},
           {"gpu:0,", "not a GPU's index"},
           {"device:kfd", "not the absolute path"},
           {"k8s-job:train", "NAMESPACE/NAME"},
           {"k8s-job:../train", "not a Kubernetes namespace"},
           {"k8s-job:ml/train@", "no uid"},
           {"k8s-:ml/train", "k8s-job:, k8s-TYPE:"},
           {"k8s-pods,secrets:ml/train", "not a Kubernetes type"},
       }) {
    EXPECT_THAT(MessageOf(ParseResource(text).status()), HasSubstr(message)) << text;
  }
}

TEST(Resource, NoNameCanPassForAnOptionOrAQuery) {
  std::mt19937 random(4);
  const std::string alphabet = "ab1.-/@ ?&,\n";
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string name(1 + random() % 6, '\0');
    for (char& c : name) c = alphabet[random() % alphabet.size()];
    for (const char* kind : {"docker:", "slurm-step:", "k8s-job:"}) {
      if (!ParseResource(kind + name).ok()) continue;
      ++accepted;
      EXPECT_EQ(name.find_first_of(" ?&,\n"), std::string::npos) << name;
      EXPECT_FALSE(absl::StrContains("/" + name, "/-") || absl::StrContains("/" + name, "/."))
          << name;
    }
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Resource, EveryKindOfTheApiHasOneRow) {
  const google::protobuf::OneofDescriptor& api = *v1::Resource::descriptor()->oneof_decl(0);
  for (int i = 0; i < api.field_count(); ++i) {
    const auto id = static_cast<v1::Resource::KindCase>(api.field(i)->number());
    EXPECT_EQ(std::ranges::count(ResourceKinds(), id, &ResourceKind::id), 1)
        << api.field(i)->name();
  }
}

TEST(Resource, OneOfAnUnknownKindIsRefusedAndMayBeAnywhere) {
  EXPECT_FALSE(CheckResource({}).ok());
  EXPECT_TRUE(IsOffNode({}));
  EXPECT_FALSE(IsClaim({}));
}

TEST(Resource, WhatTheFirstLookFindsIsNotAsWritten) {
  v1::Resource container = *ParseResource("docker:web");
  container.mutable_containers()->set_remote_host("tcp://build:2376");
  EXPECT_TRUE(Same(AsWritten(container), *ParseResource("docker:web")));
}

TEST(Resource, APowerOffEndsOnlyWhatIsLocal) {
  v1::Resource container = *ParseResource("docker:web");
  EXPECT_FALSE(IsOffNode(container));
  container.mutable_containers()->set_remote_host("tcp://build:2376");
  EXPECT_TRUE(IsOffNode(container));
  EXPECT_TRUE(IsOffNode(*ParseResource("slurm-step:1.0")));
  EXPECT_TRUE(IsOffNode(*ParseResource("k8s-job:ml/train")));
  EXPECT_FALSE(IsOffNode(*ParseResource("gpu:0")));
}

}  // namespace
}  // namespace allstop

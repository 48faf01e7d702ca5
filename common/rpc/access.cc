#include "common/rpc/access.h"

#include <map>

#include "common/base/find.h"

namespace allstop::rpc {
namespace {

std::map<std::string, AccessRule> MakeRules() {
  const AccessRule admins{{Role::kAdmin}};
  const AccessRule users{{Role::kAdmin, Role::kUser}};
  const AccessRule readers{{Role::kAdmin, Role::kUser, Role::kViewer}};
  const AccessRule anyone{
      .roles = {Role::kAdmin, Role::kUser, Role::kViewer, Role::kNode, Role::kHead},
      .past_gate = true};
  return {
      {"Health.Check", anyone},
      {"Health.Watch", anyone},
      {"ServerReflection.ServerReflectionInfo", anyone},

      {"JobService.CreateJob", users},
      {"JobService.RunJob", users},
      {"JobService.AttachResources", users},
      {"JobService.CancelJobs", {users.roles, /*urgent=*/true}},
      {"JobService.SignalJob", users},
      {"JobService.StreamLogs", users},
      {"JobService.AdoptProcess", admins},
      {"JobService.ConfirmGone", users},
      {"JobService.GetJob", readers},
      {"JobService.ListJobs", readers},
      {"JobService.WaitJobs", readers},

      {"NodeService.GetNodeSet", readers},
      {"NodeService.ListNodeSets", readers},
      {"NodeService.ListNodes", readers},
      {"NodeService.ListHolders", readers},
      {"NodeService.CreateNodeSet", admins},
      {"NodeService.UpdateNodeSet", admins},
      {"NodeService.DeleteNodeSet", admins},
      {"NodeService.AddNodes", admins},
      {"NodeService.RemoveNodes", admins},
      {"NodeService.FreeGpus", admins},
      {"NodeService.DrainNodes", admins},
      {"NodeService.ResumeNodes", admins},
      {"NodeService.HoldNodeSet", admins},
      {"NodeService.FenceNodeSet", {admins.roles, /*urgent=*/true}},
      {"NodeService.ConfirmNodeOff", admins},
      {"NodeService.ResumeFencing", admins},
      {"NodeService.TakeOverNodes", admins},
      {"NodeService.Diagnose", admins},

      {"EventService.StreamEvents", readers},

      {"AccessService.CreateToken", admins},
      {"AccessService.ListTokens", admins},
      {"AccessService.ListCertificates", admins},
      {"AccessService.RevokeToken", admins},
      {"AccessService.RevokeCertificates", {admins.roles, /*urgent=*/true}},
      {"AccessService.RenewCertificate", {{Role::kAdmin, Role::kUser, Role::kViewer, Role::kNode}}},
      {"EnrollmentService.Enroll", {{Role::kStranger}}},

      {"BackupService.StreamBackup", admins},
      {"LinkService.Link", {{Role::kNode}, /*urgent=*/true}},
      {"LinkService.DescribeJobs", {{Role::kNode}}},
      {"PeerService.Relay", {{Role::kNode}, /*urgent=*/true}},
  };
}

}  // namespace

const AccessRule& RuleFor(const std::string& method) {
  static const auto& rules = *new auto(MakeRules());
  const AccessRule* rule = Find(rules, method);
  if (rule == nullptr) CheckFailed((method + " has a rule").c_str(), __FILE__, __LINE__);
  return *rule;
}

}  // namespace allstop::rpc

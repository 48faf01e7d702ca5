#include "cli/commands/access.h"

#include "cli/client/session.h"
#include "cli/commands/setup.h"
#include "cli/output/terminal.h"
#include "common/model/principal.h"

namespace allstop::cli {
namespace {

std::string RoleOf(const Identity& identity) {
  return absl::StrCat(RoleName(identity.role), identity.allow_root ? " (may be root)" : "");
}

std::string StateOf(const v1::Token& token) {
  if (token.revoked()) return "revoked";
  if (token.reusable()) return "reusable";
  return token.use_count() > 0 ? "spent" : "unused";
}

}  // namespace

Result CreateToken(const Context& context, const v1::CreateTokenRequest& request) {
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::CreateTokenResponse>(request));
  if (context.json) {
    PrintJson(response);
    return kOk;
  }
  const v1::Token& token = response.token();
  Note("the token ", token.id(), " works ", token.reusable() ? "" : "once, ", "until ",
       ShowTime(FromProto(token.expire_time())), ":");
  const bool for_node = token.principal().role() == v1::Principal::NODE;
  const std::string& name = token.principal().name();
  Print(absl::StrCat(EnrollmentLine(for_node, context.session.config().heads, response),
                     for_node && !name.empty() ? " --name " + name : "", "\n"));
  return kOk;
}

Result ListTokens(const Context& context) {
  ASSIGN_OR_RETURN(const auto response,
                   context.session.ListAll<v1::ListTokensResponse>(v1::ListTokensRequest()));
  std::vector<Row> rows = {{"ID", "ROLE", "NAME", "SET", "STATE", "USES", "EXPIRES", "BY"}};
  for (const v1::Token& token : response.tokens()) {
    const Identity who = IdentityFor(token.principal());
    rows.push_back({token.id(), RoleOf(who), who.name.empty() ? "any" : who.name,
                    token.node_set().empty() ? "-" : token.node_set(), StateOf(token),
                    absl::StrCat(token.use_count()), ShowTime(FromProto(token.expire_time())),
                    token.creator()});
  }
  context.json ? PrintJson(response) : Print(Table(rows));
  return kOk;
}

Result RevokeToken(const Context& context, const v1::RevokeTokenRequest& request) {
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::RevokeTokenResponse>(request));
  context.json ? PrintJson(response)
               : Print(absl::StrCat("revoked the token ", request.id(), "\n"));
  return kOk;
}

Result ShowCertificate(const Context& context) {
  const Identity& identity = context.session.identity();
  if (!context.json) {
    Print(Table({{"name:", identity.name},
                 {"role:", RoleOf(identity)},
                 {"expires:", ShowTime(identity.expiry)}}));
    return kOk;
  }
  v1::Principal principal;
  v1::Principal::Role role{};
  v1::Principal::Role_Parse(absl::AsciiStrToUpper(RoleName(identity.role)), &role);
  principal.set_role(role);
  principal.set_name(identity.name);
  principal.set_allow_root(identity.allow_root);
  PrintJson(principal);
  return kOk;
}

Result RenewCertificate(const Context& context) {
  ASSIGN_OR_RETURN(const auto response, context.session.Renew(absl::Seconds(30)));
  if (!context.json) return ShowCertificate(context);
  PrintJson(response);
  return kOk;
}

Result RevokeCertificates(const Context& context, const v1::RevokeCertificatesRequest& request) {
  ASSIGN_OR_RETURN(const auto response,
                   context.session.Call<v1::RevokeCertificatesResponse>(request));
  context.json
      ? PrintJson(response)
      : Print(absl::StrCat("revoked the certificates of ", request.client(), request.node(),
                           "; revoke any reusable token that could give it new ones\n"));
  return kOk;
}

}  // namespace allstop::cli

// `certificate replace-ca`, on a head's machine. A replacement has two steps, and each can be
// repeated after a crash. The first makes the new CA in ca/next. The head then trusts both, and
// renews every certificate but its own with the new one. The second retires the old CA.
#include <filesystem>
#include <set>

#include "cli/client/session.h"
#include "cli/commands/credentials.h"
#include "cli/commands/setup.h"
#include "cli/output/terminal.h"
#include "common/model/host_range.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop::cli {
namespace {

absl::Status Trust(const std::string& directory, const std::string& authorities) {
  RETURN_IF_ERROR(ReplaceFile(directory + "/admin/ca.pem", authorities, 0644));
  return ReplaceFile(directory + "/head/ca.pem", authorities, 0644);
}

// Those who would be locked out without the old CA, in words. Empty if there are none.
absl::StatusOr<std::string> HoldersOfOld(const std::string& directory, const KeyPair& next) {
  ASSIGN_OR_RETURN(Session * session, Session::Open(directory + "/client.toml"));
  RETURN_IF_ERROR(session->Renew(absl::Seconds(30)).status());
  ASSIGN_OR_RETURN(const auto listed,
                   session->ListAll<v1::ListCertificatesResponse>(v1::ListCertificatesRequest()));
  const std::string new_id = AuthorityIdsOf(next.certificate).at(0);
  std::set<std::string> nodes;
  std::set<std::string> clients;
  for (const v1::Certificate& certificate : listed.certificates()) {
    if (certificate.authority_id() == new_id) continue;
    (certificate.of_node() ? nodes : clients).insert(certificate.name());
  }
  std::string text;
  if (!nodes.empty()) text = "the agents of " + FormatHosts({nodes.begin(), nodes.end()});
  if (clients.empty()) return text;
  return absl::StrCat(text, text.empty() ? "" : "; ", "the clients ",
                      FormatHosts({clients.begin(), clients.end()}),
                      ", who must run `allstop certificate renew` or be revoked");
}

absl::Status MoveToNext(const std::string& path, const KeyPair& next) {
  ASSIGN_OR_RETURN(const std::string old, ReadInputFile(path));
  ASSIGN_OR_RETURN(const std::string moved, MoveCertificate(next, old, kUsualLifetime));
  return ReplaceFile(path, moved, 0644);
}

// Another head may have retired the old CA already, so this asks with a certificate of the new one.
absl::Status CheckNobodyIsLeft(const std::string& directory, const KeyPair& next) {
  const std::string admin = directory + "/admin/cert.pem";
  ASSIGN_OR_RETURN(const std::string old, ReadInputFile(admin));
  RETURN_IF_ERROR(MoveToNext(admin, next));
  const absl::StatusOr<std::string> left = HoldersOfOld(directory, next);
  if (!left.ok()) {
    RETURN_IF_ERROR(ReplaceFile(admin, old, 0644));
    return Annotate(left.status(), "has every head been restarted with the new CA? Cannot ask");
  }
  return left->empty() ? absl::OkStatus()
                       : Refused("still on the old CA: ", *left, "; --force locks them out");
}

Result Begin(const ReplaceCaOptions& options, const std::string& directory) {
  const std::string home = directory + "/ca/next";
  ASSIGN_OR_RETURN(const KeyPair current, ReadKeyPair(directory + "/ca"));
  const bool exists = Exists(home + "/cert.pem");
  ASSIGN_OR_RETURN(const KeyPair next, exists ? ReadKeyPair(home) : CreateAuthority());
  // In this order, since a head refuses to issue certificates that it would not trust.
  RETURN_IF_ERROR(Trust(directory, current.certificate + next.certificate));
  if (!exists) RETURN_IF_ERROR(WriteKeyPair(home, next));
  RETURN_IF_ERROR(StartService("head", directory + "/head/head.toml", options.no_start));
  Print("the head trusts a new CA beside the old one, and agents change to it by themselves\n");
  Note("people must run `allstop certificate renew`. Without --begin, this command says who is ",
       "left; then give --finish");
  return kOk;
}

Result ShowWhoIsLeft(const std::string& directory) {
  if (!Exists(directory + "/ca/next/cert.pem")) {
    Print("no replacement is under way; --begin starts one\n");
    return kOk;
  }
  ASSIGN_OR_RETURN(const KeyPair next, ReadKeyPair(directory + "/ca/next"));
  ASSIGN_OR_RETURN(const std::string left, HoldersOfOld(directory, next));
  Print(left.empty() ? "everyone has changed to the new CA; --finish retires the old one\n"
                     : absl::StrCat("still on the old CA: ", left, "\n"));
  return kOk;
}

Result Finish(const ReplaceCaOptions& options, const std::string& directory) {
  const std::string home = directory + "/ca/next";
  if (!Exists(home + "/cert.pem"))
    return Refused("no replacement is under way; --begin starts one");
  ASSIGN_OR_RETURN(const KeyPair next, ReadKeyPair(home));
  RETURN_IF_ERROR(options.force ? MoveToNext(directory + "/admin/cert.pem", next)
                                : CheckNobodyIsLeft(directory, next));
  RETURN_IF_ERROR(MoveToNext(directory + "/head/cert.pem", next));
  RETURN_IF_ERROR(WriteKeyPair(directory + "/ca", next));
  RETURN_IF_ERROR(Trust(directory, next.certificate));
  std::error_code error;
  std::filesystem::remove(home + "/cert.pem", error);  // Without it, the rest counts for nothing.
  if (!error) std::filesystem::remove_all(home, error);
  if (error) return Refused("cannot remove ", home, ": ", error.message());
  RETURN_IF_ERROR(StartService("head", directory + "/head/head.toml", options.no_start));
  Print("the old CA is retired\n");
  Note("tokens from before no longer work; make new ones, also for autoscaled machines");
  return kOk;
}

}  // namespace

Result ReplaceCa(const ReplaceCaOptions& options) {
  const std::string directory = AbsolutePath(options.directory);
  if (options.begin && options.finish) return Invalid("give --begin first, and --finish later");
  if (options.force && !options.finish) return Invalid("--force goes with --finish");
  if (!Exists(directory + "/head/head.toml")) {
    return Refused(directory, " is not from `allstop init`; run this as root on a head's machine");
  }
  if (options.begin) return Begin(options, directory);
  return options.finish ? Finish(options, directory) : ShowWhoIsLeft(directory);
}

}  // namespace allstop::cli

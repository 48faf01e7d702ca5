#include "cli/commands/access.h"
#include "cli/commands/backup.h"
#include "cli/commands/setup.h"
#include "cli/local/local.h"
#include "cli/syntax/invocation.h"
#include "cli/syntax/shared_flags.h"
#include "common/base/printable.h"

namespace allstop::cli {
namespace {

constexpr char kMetadataHelp[] = "The cloud's metadata service, if it is not at the usual address";

void DeclareEtcd(Command& command, EtcdOptions* options) {
  command.Text("--etcd URL[,URL]", "Keep the store in this etcd, not in SQLite", &options->urls)
      .Text("--etcd-ca FILE", "The CA of etcd's certificates, for https", &options->ca)
      .Text("--etcd-cert FILE", "A client certificate for etcd", &options->certificate)
      .Text("--etcd-key FILE", "Its key", &options->key);
}

void DeclareLocal(Invocation& line, Command local) {
  auto& options = line.New<LocalOptions>();
  auto& subject = line.New<std::string>();
  const std::string& directory = options.directory;
  const auto sub = [&](const char* name, const char* summary, std::function<Result()> action) {
    return local.Sub(name, summary, line.Alone(std::move(action)))
        .Text("!--dir DIR", "The cluster's directory", &options.directory);
  };
  Command up = sub("up", "Start a head and agents, as the set `local`",
                   [&] { return LocalUp(options, line.json()); });
  up.Value("!--nodes N", "How many nodes", Number(1000, [&](int count) { options.nodes = count; }))
      .Text("--head-on NODE", "Run the first head on one of the nodes", &options.head_on)
      .Value("--heads N", "How many heads; several need --etcd [1]",
             Number(9, [&](int count) { options.heads = count; }));
  DeclareEtcd(up, &options.etcd);
  DeclareContainment(up, "How jobs are held [auto]", &options.containment);
  DeclareFallback(up, &options.policy);
  sub("status", "Show the daemons and the power of each node",
      [&] { return LocalStatus(directory, line.json()); });
  sub("restart", "Start a dead daemon again, on its old state", [&] {
    return LocalRestart(directory, subject);
  }).Text("!DAEMON", "head for all dead heads, or headN, or a node", &subject);
  sub("preempt", "Power a node off, as its cloud would", [&] {
    return LocalPreempt(directory, subject);
  }).Text("!NODE", "The node", &subject);
  sub("reboot", "Reset a node, and start its daemons again", [&] {
    return LocalReboot(directory, subject);
  }).Text("!NODE", "The node", &subject);
  sub("down", "End all of the cluster's processes; its files stay",
      [&] { return LocalDown(directory); });
}

void DeclareInit(Invocation& line, Command& root) {
  auto& options = line.New<InitOptions>();
  Command init =
      root.Sub("init", "Make this machine a head, and print the line that joins workers to it",
               line.Alone([&] { return Init(options, line.json()); }));
  init.Text("--head HOST[:PORT]",
            "Where nodes reach the head, or all heads with commas [this machine, port 7420]",
            &options.heads)
      .Text("--set NAME", "The node set that workers join [main]", &options.node_set)
      .Text("--admin NAME", "Instead, print a line that makes someone an admin", &options.admin)
      .Duration("--ttl", "How long the line works [1h]",
                [&](absl::Duration ttl) { options.ttl = ttl; })
      .Text("--dir DIR", "For certificates and config files [/etc/allstop]", &options.directory)
      .Text("--state-dir DIR", "For the store [/var/lib/allstop]", &options.state_directory)
      .Flag("--no-start", "Do not start the head through systemctl", options.no_start);
  init.Text("--provider NAME",
            "What powers the set's nodes off: aws, gcp, azure or one of the head's",
            &options.provider)
      .Pairs("--provider-option KEY=VALUE", "For a cloud's table, such as region=eu-west-1",
             &options.provider_keys)
      .Text("--metadata-url URL", kMetadataHelp, &options.metadata_url);
  DeclareFallback(init, &options.policy);
  DeclareEtcd(init, &options.etcd);
}

void DeclareJoin(Invocation& line, Command& root) {
  auto& options = line.New<JoinOptions>();
  const auto sub = [&](const char* name, const char* summary, auto action) {
    return root.Sub(name, summary, line.Alone([&, action] { return action(options, line.json()); }))
        .Text("!ADDRESS", "The head's host and its port for this [7422], or several with commas",
              &options.addresses)
        .Text("TOKEN", "As an admin has printed it [$ALLSTOP_TOKEN]", &options.token)
        .Flag("--move", "Leave the head that is configured here for this one", options.move);
  };
  sub("join", "Make this machine a node, with a token", Join)
      .Text("--name NAME", "The node's name [the host's]", &options.name)
      .Text("--instance-id ID", "What the set's provider calls this machine", &options.instance_id)
      .Value("--cloud aws|gcp|azure", "Ask this cloud for that id, and watch for its preemptions",
             [&](const std::string& name) {
               options.cloud.name = ChoiceName(name);
               return power::IsCloud(options.cloud.name)
                          ? absl::OkStatus()
                          : Invalid(Quote(name), " is not aws, gcp or azure");
             })
      .Text("--metadata-url URL", kMetadataHelp, &options.cloud.metadata_url)
      .Text("--dir DIR", "For certificate and config [/etc/allstop/agent]", &options.directory)
      .Text("--state-dir DIR", "For the agent's state [/var/lib/allstop/agent]",
            &options.state_directory)
      .Flag("--no-start", "Do not start the agent through systemctl", options.no_start);
  sub("login", "Get a certificate for the CLI, with a token", Login)
      .Text("--dir DIR", "For certificate and config [~/.config/allstop]", &options.directory);
}

void DeclareTokens(Invocation& line, Command token) {
  auto& create = line.New<v1::CreateTokenRequest>();
  auto& revoke = line.New<v1::RevokeTokenRequest>();
  v1::Token& wanted = *create.mutable_token();
  v1::Principal& who = *wanted.mutable_principal();
  who.set_role(v1::Principal::NODE);
  token
      .Sub("create", "Print a line that gives a machine or a person a certificate",
           line.Connected([&](const Context& c) { return CreateToken(c, create); }))
      .Choice("--role", "[node]", v1::Principal::Role_descriptor(),
              [&](int role) { who.set_role(static_cast<v1::Principal::Role>(role)); })
      .Text("--name NAME", "Whose; for a user, the account [for nodes, any]", who.mutable_name())
      .Text("--set NAME", "The set that nodes join", wanted.mutable_node_set())
      .Flag("--reusable", "For any number of uses, rather than one",
            [&] { wanted.set_reusable(true); })
      .Flag("--allow-root", "The user may run jobs as root", [&] { who.set_allow_root(true); })
      .Duration("--ttl", "How long it works [1h]",
                [&](absl::Duration ttl) { *create.mutable_ttl() = ToProto(ttl); });
  token.Sub("list", "List the tokens that have not expired", line.Connected(ListTokens));
  token
      .Sub("revoke", "Make a token useless",
           line.Connected([&](const Context& c) { return RevokeToken(c, revoke); }))
      .Text("!ID", "As `token list` shows it", revoke.mutable_id())
      .Value("--reason TEXT", "For the record", Into(revoke.mutable_reason()));
}

void DeclareCertificates(Invocation& line, Command certificate) {
  auto& name = line.New<std::string>();
  auto& node = line.New<bool>();
  auto& request = line.New<v1::RevokeCertificatesRequest>();
  certificate.Sub("show", "Show your own name, role and expiry", line.Connected(ShowCertificate));
  certificate.Sub("renew", "Renew your own now; any command does when it is due",
                  line.Connected(RenewCertificate));
  certificate
      .Sub("revoke", "Lock out an admin, user, viewer or node",
           line.Connected([&](const Context& c) {
             node ? request.set_node(name) : request.set_client(name);
             return RevokeCertificates(c, request);
           }))
      .Text("!NAME", "Whose certificates", &name)
      .Flag("--force", "Even if the head does not know the name", [&] { request.set_force(true); })
      .Flag("--node", "The name is a node's", node)
      .Value("--reason TEXT", "For the record", Into(request.mutable_reason()));

  auto& replacement = line.New<ReplaceCaOptions>();
  certificate
      .Sub("replace-ca", "On a head's machine: bring in a new CA, under running jobs",
           line.Alone([&] { return ReplaceCa(replacement); }))
      .Flag("--begin", "Make a new CA. Without this or --finish, say who is still on the old one",
            replacement.begin)
      .Flag("--finish", "Retire the old CA, once everyone has changed", replacement.finish)
      .Flag("--force", "Even if that locks some out", replacement.force)
      .Text("--dir DIR", "As for init [/etc/allstop]", &replacement.directory)
      .Flag("--no-start", "Do not restart the head through systemctl", replacement.no_start);
}

void DeclareBackups(Invocation& line, Command& root) {
  auto& path = line.New<std::string>();
  auto& stopped = line.New<std::string>();
  const auto live = line.Connected([&](const Context& c) { return BackUp(c, path); });
  const auto direct = line.Alone([&] { return BackUpStopped(stopped, path); });
  root.Sub("backup", "Copy the head's store, while it runs",
           [&, live, direct] { stopped.empty() ? live() : direct(); })
      .Text("!FILE", "A new file, for `allstop restore`", &path)
      .Text("--head-config FILE", "Instead, read the store of this head, with all heads stopped",
            &stopped);

  auto& config = line.New<std::string>("/etc/allstop/head/head.toml");
  auto& replace = line.New<bool>();
  root.Sub("restore", "Put a backup into the store of this machine's head, with all heads stopped",
           line.Alone([&] { return Restore(config, path, replace); }))
      .Text("!FILE", "A backup, or a head.db", &path)
      .Text("--head-config FILE", "It says where the store is [/etc/allstop/head/head.toml]",
            &config)
      .Flag("--replace", "If there is a store, set that aside", replace);
}

}  // namespace

void DeclareSetupCommands(Invocation& line, Command& root) {
  DeclareLocal(line, root.Sub("local", "Run a cluster on this machine"));
  DeclareInit(line, root);
  DeclareJoin(line, root);
  DeclareTokens(line, root.Sub("token", "Let machines and people in"));
  DeclareCertificates(
      line, root.Sub("certificate", "Show, renew and revoke certificates, or replace the CA"));
  DeclareBackups(line, root);
}

}  // namespace allstop::cli

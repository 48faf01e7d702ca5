#include "cli/commands/arming.h"

#include <sys/stat.h>

#include <map>

#include "absl/time/clock.h"
#include "cli/output/terminal.h"
#include "common/config/config.h"
#include "common/model/policy.h"
#include "common/model/protection.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/subprocess.h"
#include "common/power/providers.h"

namespace allstop::cli {
namespace {

constexpr char kPowerOffHeader[] = R"(
# How this node carries out the fallback by itself. Unlike systemctl, these work while systemd hangs.
[power_off]
)";
constexpr char kPowerOffLine[] = "command = [\"poweroff\", \"--force\"]\n";
constexpr char kRebootLine[] = "reboot_command = [\"reboot\", \"--force\"]\n";

using ProviderKeys = std::map<std::string, std::string>;

std::string CliOf(const std::string& cloud) {
  return cloud == "gcp" ? "gcloud" : (cloud == "azure" ? "az" : cloud);
}

std::string PlaceKeyOf(const std::string& cloud) {
  return cloud == "gcp" ? "project" : (cloud == "azure" ? "subscription" : "region");
}

// A daemon's PATH is shorter than a person's, so the CLI gets its full path.
std::string ProviderTable(const std::string& name, const std::string& cloud,
                          const ProviderKeys& keys) {
  std::string table = absl::StrCat("\n[", name, "]\ntype = ", TomlString(cloud), "\n");
  for (const auto& [key, value] : keys) {
    const bool is_boolean = value == "true" || value == "false";
    absl::StrAppend(&table, key, " = ", is_boolean ? value : TomlString(value), "\n");
  }
  if (const absl::StatusOr<std::string> cli = FindProgram(CliOf(cloud)); cli.ok()) {
    absl::StrAppend(&table, "program = ", TomlStrings({AbsolutePath(*cli)}), "\n");
  }
  return table;
}

absl::Status InsertIntoConfig(const std::string& path, std::string text, size_t place,
                              const std::string& addition) {
  text.insert(place, addition);
  if (!Config::Parse(text, path).ok())
    return Refused("add this to ", path, " by hand:\n", addition);
  struct stat old {};
  return ReplaceFile(path, text, stat(path.c_str(), &old) == 0 ? old.st_mode & 0777 : 0644);
}

}  // namespace

absl::StatusOr<power::CloudMachine> CloudOptions::Identify() const {
  const auto service = power::MetadataService::At(name, metadata_url);
  RETURN_IF_ERROR(Annotate(service.status(), "--metadata-url"));
  absl::StatusOr<power::CloudMachine> machine = service->Identify();
  for (int retries = 2; retries > 0 && absl::IsUnavailable(machine.status()); --retries) {
    absl::SleepFor(absl::Seconds(1));
    machine = service->Identify();
  }
  if (machine.ok()) return machine;
  return Refused("this machine does not seem to be on ", name, " (", machine.status().message(),
                 ")");
}

absl::StatusOr<std::string> HeadProviderTable(const CloudOptions& cloud, const StringMap& keys) {
  ProviderKeys all(keys.begin(), keys.end());
  if (const std::string key = PlaceKeyOf(cloud.name); !all.contains(key)) {
    absl::StatusOr<power::CloudMachine> machine = cloud.Identify();
    if (absl::IsInvalidArgument(machine.status())) return machine.status();
    if (!machine.ok()) {
      return Refused(machine.status().message(), "; for a head elsewhere, add --provider-option ",
                     key, "=...");
    }
    all.merge(machine->provider_keys);
  }
  const std::string table = ProviderTable("providers." + cloud.name, cloud.name, all);
  ASSIGN_OR_RETURN(const Config file, Config::Parse(table, "--provider-option"));
  power::ReadProviders(file);
  RETURN_IF_ERROR(file.Finish());
  if (!FindProgram(CliOf(cloud.name)).ok()) {
    return Refused("the provider ", cloud.name, " runs `", CliOf(cloud.name),
                   "`, which is not on the PATH; install it first");
  }
  return table;
}

absl::Status ArmNode(const std::string& config, const v1::FallbackPolicy& policy,
                     const CloudOptions& cloud, const power::CloudMachine& machine) {
  ASSIGN_OR_RETURN(const Config file, Config::Load(config));
  const bool stays_off = PowersOff(policy) && policy.action() != v1::FallbackPolicy::REBOOT;
  bool has_provider = file.Table("power_off").Has("provider");
  std::string tables;
  if (PowersOff(policy) && !file.Has("power_off")) {
    absl::StrAppend(&tables, kPowerOffHeader, kPowerOffLine, kRebootLine);
  } else if (PowersOff(policy) && !has_provider &&
             !file.Table("power_off").Has(stays_off ? "command" : "reboot_command")) {
    RETURN_IF_ERROR(AddToConfig(config, "[power_off]", stays_off ? kPowerOffLine : kRebootLine));
  }
  if (stays_off && !has_provider && !cloud.name.empty() && FindProgram(CliOf(cloud.name)).ok()) {
    tables += ProviderTable("power_off.provider", cloud.name, machine.provider_keys);
    has_provider = true;
  }
  if (!cloud.name.empty() && !file.Has("preemption")) {
    absl::StrAppend(&tables, "\n[preemption]\ncloud = ", TomlString(cloud.name),
                    "\nurl = ", TomlString(cloud.metadata_url), "\n");
  }
  if (!tables.empty()) RETURN_IF_ERROR(AppendToConfig(config, tables));

  Note("if the head is lost while the set has a job, this node ", DescribeHeadLoss(policy));
  if (stays_off && !has_provider && !cloud.name.empty()) {
    Note("without `", CliOf(cloud.name),
         "` here, that only shuts it down: it may still be billed, ",
         "and an autoscaling group would replace it");
  }
  return absl::OkStatus();
}

absl::Status AppendToConfig(const std::string& path, const std::string& tables) {
  ASSIGN_OR_RETURN(const std::string text, ReadInputFile(path));
  return InsertIntoConfig(path, text, text.size(), tables);
}

absl::Status AddToConfig(const std::string& path, const std::string& header,
                         const std::string& line) {
  ASSIGN_OR_RETURN(const std::string text, ReadInputFile(path));
  if (header.empty()) {
    const std::string byte_order_mark = "\xEF\xBB\xBF";
    return InsertIntoConfig(path, text, text.starts_with(byte_order_mark) ? 3 : 0, line);
  }
  const size_t table = text.find("\n" + header);
  const size_t end = table == std::string::npos ? table : text.find('\n', table + 1);
  if (end == std::string::npos) return Refused("add this to ", header, " in ", path, ":\n", line);
  return InsertIntoConfig(path, text, end + 1, line);
}

}  // namespace allstop::cli

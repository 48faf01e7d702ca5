#include "common/rpc/standard_services.h"

#include <algorithm>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "health.pb.h"
#include "reflection.pb.h"

namespace allstop::rpc {
namespace {

namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1alpha;
using google::protobuf::FileDescriptor;
using Health = health::HealthCheckResponse;

// The empty name stands for the whole server.
Health HealthOf(const ServerFacts& facts, const std::string& service) {
  Health response;
  if (!service.empty() && !facts.services.contains(service)) {
    response.set_status(Health::SERVICE_UNKNOWN);
  } else {
    response.set_status(facts.serving() ? Health::SERVING : Health::NOT_SERVING);
  }
  return response;
}

void Watch(ServerFacts& facts, const Call& call, const std::string& service) {
  auto tell = [&facts, call, service, told = Health::UNKNOWN]() mutable {
    const Health now = HealthOf(facts, service);
    if (std::exchange(told, now.status()) != now.status()) call->Write(now);
  };
  tell();
  call->OnEnded([watch = std::make_shared<Subscription>(facts.health_watchers.Add(tell))] {});
}

// The file comes first, and then all that it imports, each once.
void AddWithImports(const FileDescriptor& first, reflection::FileDescriptorResponse& response) {
  std::vector<const FileDescriptor*> files = {&first};
  for (size_t next = 0; next < files.size(); ++next) {
    const FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto described;
    file.CopyTo(&described);
    response.add_file_descriptor_proto(described.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::count(files.begin(), files.end(), file.dependency(i)) == 0) {
        files.push_back(file.dependency(i));
      }
    }
  }
}

// None of our messages has extensions.
reflection::ServerReflectionResponse Reflect(const ServerFacts& facts,
                                             const reflection::ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  reflection::ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    AddWithImports(*file, *response.mutable_file_descriptor_response());
  } else if (request.has_list_services()) {
    for (const std::string& name : facts.services) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (const std::string& type = request.all_extension_numbers_of_type();
             pool.FindMessageTypeByName(type) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
  } else {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("the server has no such definition");
  }
  return response;
}

}  // namespace

void ServeHealthAndReflection(Handlers& server, ServerFacts& facts) {
  server.Handle<health::HealthCheckRequest>([&facts](const Call& call, const auto& request) {
    const Health response = HealthOf(facts, request.service());
    if (response.status() == Health::SERVICE_UNKNOWN) return absl::NotFoundError("no such service");
    call->Reply(response);
    return absl::OkStatus();
  });
  server.Handle<health::HealthWatchRequest>([&facts](const Call& call, const auto& request) {
    Watch(facts, call, request.service());
    return absl::OkStatus();
  });
  server.Handle<reflection::ServerReflectionRequest>(
      [&facts](const Call& call, const auto& request) {
        call->Write(Reflect(facts, request));
        return absl::OkStatus();
      });
}

}  // namespace allstop::rpc

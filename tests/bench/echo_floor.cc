// The floor of a fan-out: bare gRPC with its default settings, one mutual-TLS connection for each
// stream, and one completion queue and thread on each side.
//
//   echo_floor serve|dial ADDRESS DIRECTORY STREAMS      with ca.pem, cert.pem and key.pem
//
// Once all streams are open, the server answers each line of input by sending 100 bytes on every
// stream, and prints the nanoseconds until all have come back.
#include <chrono>
#include <deque>
#include <iostream>

#include "absl/strings/numbers.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/grpcpp.h"

namespace allstop {
namespace {

constexpr size_t kDialsAtOnce = 32;

struct EchoPlan {
  std::string address;
  std::string ca;
  std::string certificate;
  std::string key;
  size_t streams = 0;
};

void* NextTag(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  ALLSTOP_CHECK(queue.Next(&tag, &ok) && ok);
  return tag;
}

[[noreturn]] void ServeEchoes(const EchoPlan& plan) {
  struct Served {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer inbox;
  };
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = plan.ca;
  tls.pem_key_cert_pairs = {{plan.key, plan.certificate}};
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(plan.address, grpc::SslServerCredentials(tls));
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  ALLSTOP_CHECK(server != nullptr);
  std::cout << "listening" << std::endl;
  std::deque<Served> all(plan.streams);
  for (Served& one : all) {
    service.RequestCall(&one.context, &one.stream, queue.get(), queue.get(), &one);
    NextTag(*queue);
  }
  const grpc::Slice bytes(std::string(100, 'x'));
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    for (Served& one : all) {
      one.stream.Write(grpc::ByteBuffer(&bytes, 1), &one);
      one.stream.Read(&one.inbox, &one);
    }
    for (size_t left = 2 * all.size(); left > 0; --left) NextTag(*queue);
    std::cout << (std::chrono::steady_clock::now() - start).count() << std::endl;
  }
  std::_Exit(0);
}

[[noreturn]] void DialAndEcho(const EchoPlan& plan) {
  struct Dialed {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
    grpc::ByteBuffer inbox;
    size_t steps = 0;
  };
  const auto tls = grpc::SslCredentials({plan.ca, plan.key, plan.certificate});
  grpc::CompletionQueue queue;
  std::deque<Dialed> all;
  const auto dial = [&] {
    if (all.size() == plan.streams) return;
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    Dialed& one = all.emplace_back();
    one.stream = grpc::GenericStub(grpc::CreateCustomChannel(plan.address, tls, arguments))
                     .PrepareCall(&one.context, "/Floor/Echo", &queue);
    one.stream->StartCall(&one);
  };
  for (size_t i = 0; i < kDialsAtOnce; ++i) dial();
  while (true) {
    Dialed& one = *static_cast<Dialed*>(NextTag(queue));
    if (one.steps == 0) dial();
    one.steps++ % 2 == 0 ? one.stream->Read(&one.inbox, &one) : one.stream->Write(one.inbox, &one);
  }
}

}  // namespace
}  // namespace allstop

int main(int argc, char** argv) {
  allstop::EchoPlan plan;
  if (argc != 5 || !absl::SimpleAtoi(argv[4], &plan.streams)) return 2;
  const auto read = [&](const char* name) {
    return allstop::ReadFile(absl::StrCat(argv[3], "/", name)).value_or("");
  };
  plan = {argv[2], read("ca.pem"), read("cert.pem"), read("key.pem"), plan.streams};
  allstop::RaiseDescriptorLimit();
  if (absl::string_view(argv[1]) == "serve") allstop::ServeEchoes(plan);
  allstop::DialAndEcho(plan);
}

# Only Allstop's own programs are instrumented: workloads are C, and the libraries are the system's.
if(ALLSTOP_SANITIZE STREQUAL "asan")
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(ALLSTOP_SANITIZE STREQUAL "tsan")
  # With the compiler's macro, protobuf's headers lay out its maps otherwise than its library does.
  # libstdc++ needs its own macro then, or shared_ptr takes a shortcut that TSan reports as a race.
  set(flags -fsanitize=thread -U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1 -DALLSTOP_TSAN)
else()
  message(FATAL_ERROR "ALLSTOP_SANITIZE is asan or tsan, not ${ALLSTOP_SANITIZE}")
endif()
# The ABI of Abseil and protobuf depends on NDEBUG.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags};-DNDEBUG;-O0;-g1>")
add_link_options("$<$<LINK_LANGUAGE:CXX>:${flags}>")
# UBSan's tables have millions of pointers, which a relocatable program would adjust at each start.
string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")

# Jobs' environments are not the tests', so the options are compiled in.
configure_file("${PROJECT_SOURCE_DIR}/cmake/sanitizer_options.c.in" sanitizer_options.c @ONLY)
add_library(allstop_sanitizer_options STATIC "${PROJECT_BINARY_DIR}/sanitizer_options.c")
link_libraries(allstop_sanitizer_options)
add_link_options(
  "$<$<LINK_LANGUAGE:CXX>:LINKER:--undefined=__asan_default_options,--export-dynamic>")

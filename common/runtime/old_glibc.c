// Debian 12's archives of the C++ runtime and libevent refer to functions that came with glibc 2.35
// and 2.36. With these instead, the programs also start on Enterprise Linux 9, Amazon Linux 2023
// and Ubuntu 22.04.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

__attribute__((visibility("hidden"))) uint32_t OwnArc4random(void) __asm__("arc4random");
__attribute__((visibility("hidden"))) void OwnArc4randomBuf(void* buffer,
                                                            size_t size) __asm__("arc4random_buf");

void OwnArc4randomBuf(void* buffer, size_t size) {
  for (size_t filled = 0; filled < size;) {
    const ssize_t count = getrandom((char*)buffer + filled, size - filled, 0);
    if (count < 0 && errno != EINTR) abort();
    if (count > 0) filled += count;
  }
}

uint32_t OwnArc4random(void) {
  uint32_t value = 0;
  OwnArc4randomBuf(&value, sizeof value);
  return value;
}

#ifdef DLFO_EH_SEGMENT_TYPE

__attribute__((visibility("hidden"))) int OwnFindObject(
    void* address, struct dl_find_object* result) __asm__("_dl_find_object");

struct Search {
  uintptr_t address;
  uintptr_t unwind_table;
};

static int HoldsAddress(struct dl_phdr_info* object, size_t size, void* data) {
  (void)size;
  struct Search* search = data;
  int holds = 0;
  search->unwind_table = 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr)* segment = &object->dlpi_phdr[i];
    const uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz) holds = 1;
    if (segment->p_type == DLFO_EH_SEGMENT_TYPE) search->unwind_table = start;
  }
  return holds;
}

// On x86-64 and arm64, the unwinder reads no other field.
int OwnFindObject(void* address, struct dl_find_object* result) {
  struct Search search = {.address = (uintptr_t)address};
  if (dl_iterate_phdr(HoldsAddress, &search) == 0) return -1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  *result = (struct dl_find_object){.dlfo_eh_frame = (void*)search.unwind_table};
  return 0;
}

#endif

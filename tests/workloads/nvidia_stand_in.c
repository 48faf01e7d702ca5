// Stands in for libnvidia-ml.so.1, as NVIDIA's header declares it, and for the few calls of
// libcuda.so.1 that tests/gpu_check.py makes. A copy is scripted by the files beside it:
//
//   devices     A line for each: UUID, then for a MIG device the line of its GPU, counted from 0,
//               or else -1, then the major compute capability.
//   errors      FUNCTION DEVICE CODE, with * for any device. The code -1 hangs, and -2 crashes.
//   contexts/*  DEVICE LIST PID BYTES. It is listed for as long as the file is locked, so a forked
//               child keeps it listed under its parent's pid.
//   slow        While it exists, contexts stay listed.
//   start_ms    How long nvmlInit takes in a process that has not called it yet.
//   starts      If it exists, each such call adds a line with its pid.
//   long        If it exists, entries have the extra field of some R535 drivers.
//   dev/        The device files.
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kMostDevices = 16, kMigSlots = 7, kHang = -1, kCrash = -2 };

struct nvmlDevice_st {
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  int parent;
  int generation;
};

static struct nvmlDevice_st devices[kMostDevices];
static int device_count;
static int initialised;

#define FAIL_AS_SCRIPTED(device)                          \
  do {                                                    \
    const nvmlReturn_t code = Scripted(__func__, device); \
    if (code != NVML_SUCCESS) return code;                \
  } while (0)

// Valid until the next call.
static const char* Beside(const char* folder, const char* name) {
  static char path[4096];
  Dl_info self;
  if (!dladdr(devices, &self)) abort();
  const int length = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
  snprintf(path, sizeof path, "%.*s/%s/%s", length, self.dli_fname, folder, name);
  return path;
}

static int IsSet(const char* name) { return access(Beside(".", name), F_OK) == 0; }

// GPUs are numbered backwards, since an index is not a minor number.
static int MinorOf(int line) {
  return kMostDevices - 1 - (devices[line].parent < 0 ? line : devices[line].parent);
}

static void Load(void) {
  FILE* file = fopen(Beside(".", "devices"), "re");
  if (!file) abort();
  for (device_count = 0; device_count < kMostDevices; device_count++) {
    struct nvmlDevice_st* device = &devices[device_count];
    if (fscanf(file, "%95s %d %d", device->uuid, &device->parent, &device->generation) != 3) break;
  }
  fclose(file);
  open(Beside("dev", "nvidiactl"), O_RDONLY | O_CLOEXEC);
}

static nvmlReturn_t Scripted(const char* function, nvmlDevice_t device) {
  if (!initialised) return NVML_ERROR_UNINITIALIZED;
  FILE* file = fopen(Beside(".", "errors"), "re");
  if (!file) return NVML_SUCCESS;
  char name[128];
  char which[16];
  int code = 0;
  int found = 0;
  while (!found && fscanf(file, "%127s %15s %d", name, which, &code) == 3) {
    found = strstr(function, name) && (which[0] == '*' || device == &devices[atoi(which)]);
  }
  fclose(file);
  if (found && code == kHang) sleep(600);
  if (found && code == kCrash) raise(SIGKILL);
  return found ? (nvmlReturn_t)code : NVML_SUCCESS;
}

// The nth device with this parent, or null.
static nvmlDevice_t Nth(int parent, unsigned n) {
  for (int line = 0; line < device_count; line++) {
    if (devices[line].parent == parent && n-- == 0) return &devices[line];
  }
  return NULL;
}

static int ReadContext(const char* name, nvmlDevice_t device, const char* list,
                       nvmlProcessInfo_t* info) {
  FILE* file = fopen(Beside("contexts", name), "re");
  if (!file) return 0;
  int line = 0;
  char its_list[16];
  const int whole =
      fscanf(file, "%d %15s %u %llu", &line, its_list, &info->pid, &info->usedGpuMemory) == 4;
  struct flock lock = {.l_type = F_WRLCK};
  fcntl(fileno(file), F_OFD_GETLK, &lock);
  fclose(file);
  if (!whole) return 0;
  if (lock.l_type == F_UNLCK && !IsSet("slow")) {
    unlink(Beside("contexts", name));
    return 0;
  }
  const int parent = devices[line].parent;
  info->gpuInstanceId = parent < 0 ? ~0U : (unsigned)line;
  info->computeInstanceId = parent < 0 ? ~0U : 0;
  return strcmp(list, its_list) == 0 && (device == &devices[line] || device - devices == parent);
}

static nvmlReturn_t List(nvmlDevice_t device, const char* list, unsigned* count,
                         nvmlProcessInfo_t* infos) {
  const size_t stride = sizeof *infos + (IsSet("long") ? sizeof(unsigned long long) : 0);
  const unsigned room = *count;
  DIR* contexts = opendir(Beside(".", "contexts"));
  if (!contexts) abort();
  *count = 0;
  for (const struct dirent* entry; (entry = readdir(contexts));) {
    nvmlProcessInfo_t info[2] = {0};
    if (!ReadContext(entry->d_name, device, list, info)) continue;
    if (*count < room) memcpy((char*)infos + *count * stride, info, stride);
    ++*count;
  }
  closedir(contexts);
  return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "as scripted";
}

static void Start(void) {
  const int starts = open(Beside(".", "starts"), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (starts >= 0) {
    dprintf(starts, "%d\n", getpid());
    close(starts);
  }
  FILE* file = fopen(Beside(".", "start_ms"), "re");
  if (!file) return;
  unsigned milliseconds = 0;
  if (fscanf(file, "%u", &milliseconds) == 1) usleep(milliseconds * 1000);
  fclose(file);
}

nvmlReturn_t nvmlInit_v2(void) {
  Load();
  if (!initialised) Start();
  initialised = 1;
  const nvmlReturn_t code = Scripted(__func__, NULL);
  initialised = code == NVML_SUCCESS;
  return code;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* deviceCount) {
  FAIL_AS_SCRIPTED(NULL);
  for (*deviceCount = 0; Nth(-1, *deviceCount);) ++*deviceCount;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  FAIL_AS_SCRIPTED(Nth(-1, index));
  *device = Nth(-1, index);
  return *device ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  FAIL_AS_SCRIPTED(device);
  const int fits = snprintf(uuid, length, "%s", device->uuid) < (int)length;
  return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minorNumber) {
  FAIL_AS_SCRIPTED(device);
  *minorNumber = MinorOf((int)(device - devices));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  FAIL_AS_SCRIPTED(device);
  *major = device->generation;
  *minor = 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* currentMode,
                                  unsigned* pendingMode) {
  FAIL_AS_SCRIPTED(device);
  if (device->generation < 8) return NVML_ERROR_NOT_SUPPORTED;
  *currentMode = *pendingMode =
      Nth((int)(device - devices), 0) ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  FAIL_AS_SCRIPTED(device);
  *count = kMigSlots;
  return NVML_SUCCESS;
}

// Every other slot is empty.
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* migDevice) {
  FAIL_AS_SCRIPTED(device);
  *migDevice = index % 2 ? Nth((int)(device - devices), index / 2) : NULL;
  return *migDevice ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* infoCount,
                                                     nvmlProcessInfo_t* infos) {
  FAIL_AS_SCRIPTED(device);
  return List(device, "compute", infoCount, infos);
}

// As in drivers before R510, to have the older name tested too.
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v2(nvmlDevice_t device, unsigned* infoCount,
                                                      nvmlProcessInfo_v2_t* infos) {
  FAIL_AS_SCRIPTED(device);
  return List(device, "graphics", infoCount, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* infoCount,
                                                        nvmlProcessInfo_t* infos) {
  FAIL_AS_SCRIPTED(device);
  if (device->generation < 7) return NVML_ERROR_NOT_SUPPORTED;
  return List(device, "mps", infoCount, infos);
}

// Gives the caller a context on the device of that line, listed under `pid`.
int StandInUse(int line, const char* list, int pid, unsigned long long bytes) {
  Load();
  char name[64];
  snprintf(name, sizeof name, "nvidia%d", MinorOf(line));
  if (open(Beside("dev", name), O_RDONLY | O_CLOEXEC) < 0) return 1;
  snprintf(name, sizeof name, "%d-%s-%d", line, list, pid);
  const int context =
      open(Beside("contexts", name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  struct flock lock = {.l_type = F_WRLCK};
  return fcntl(context, F_OFD_SETLK, &lock) != 0 ||
         dprintf(context, "%d %s %d %llu\n", line, list, pid, bytes) < 0;
}

int cuInit(unsigned flags) { return (int)flags; }

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &devices[device];
  return 0;
}

int cuCtxSetCurrent(void* context) { return context == NULL; }

int cuMemAlloc_v2(unsigned long long* pointer, size_t bytes) {
  *pointer = 1;
  return StandInUse(0, "compute", getpid(), bytes);
}

int cuMemsetD8_v2(unsigned long long pointer, unsigned char value, size_t count) {
  return pointer != 1 || value == 0 || count == 0;
}

int cuCtxSynchronize(void) { return 0; }

/* HIP and hiprtc. KERNEL is the source of the one kernel that they know. A code object is its target's name,
   then the text that it was compiled from. */
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include "device.h"

#define TARGET "gfx90a:sramecc+:xnack-"
#define OPTION "--gpu-architecture="
#define GPUS visible("HIP_VISIBLE_DEVICES")
#define ENTER(name, gpu) \
    int asked = fault(#name, gpu); \
    if (asked > 0) return asked; \
    if (!GPUS) return hipErrorNoDevice; \
    if (gpu >= GPUS) return hipErrorInvalidDevice
#define REQUIRE(condition) if (!(condition)) return hipErrorInvalidValue
#define DONE(action) return (void)(action), 0

enum { HOST = -1 };
static __thread int current;
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static char source[4096], code[8192];

KERNEL

hipError_t hipInit(unsigned flags) { ENTER(hipInit, -1); REQUIRE(!flags); DONE(0); }
hipError_t hipGetDeviceCount(int *count) { ENTER(hipGetDeviceCount, -1); DONE(*count = GPUS); }
hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) { ENTER(hipDeviceGet, ordinal); DONE(*device = ordinal); }
hipError_t hipSetDevice(int device) { ENTER(hipSetDevice, device); DONE(current = device); }
hipError_t hipGetDevice(int *device) { ENTER(hipGetDevice, current); DONE(*device = current); }
hipError_t hipDeviceSynchronize(void) { ENTER(hipDeviceSynchronize, current); DONE(0); }
hipError_t hipFree(void *address) { ENTER(hipFree, current); REQUIRE(release(address)); DONE(0); }

hipError_t hipDeviceGetName(char *name, int size, hipDevice_t device) {
    ENTER(hipDeviceGetName, device);
    DONE(snprintf(name, size, "AMD Instinct MI250X"));
}

hipError_t hipDeviceGetPCIBusId(char *id, int size, int device) {
    ENTER(hipDeviceGetPCIBusId, device);
    DONE(snprintf(id, size, "0000:%02x:00.0", 0xc1 + device));
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    ENTER(hipGetDeviceProperties, device);
    DONE((*properties = (hipDeviceProp_t){.name = "gfx000", .gcnArchName = TARGET}));
}

hipError_t hipMalloc(void **address, size_t size) {
    ENTER(hipMalloc, current);
    return (*address = allocate(size, current)) ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipHostMalloc(void **address, size_t size, unsigned flags) {
    ENTER(hipHostMalloc, current);
    REQUIRE(flags == hipHostMallocDefault);
    return (*address = allocate(size, HOST)) ? hipSuccess : hipErrorOutOfMemory;
}

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void *from, size_t size) {
    ENTER(hipMemcpyHtoD, current);
    REQUIRE(on_gpu(to, size, current));
    DONE(((char *)memcpy(to, from, size))[size - 1] ^= asked == WRONG);
}

hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) {
    ENTER(hipMemcpyDtoH, current);
    REQUIRE(on_gpu(from, size, current));
    DONE(((char *)memcpy(to, from, size))[size - 1] ^= asked == WRONG);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    ENTER(hipModuleLoadData, current);
    if (strncmp(image, TARGET "\n", sizeof TARGET)) return hipErrorNoBinaryForGpu;
    DONE(*module = (hipModule_t)strdup(image));
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    ENTER(hipModuleGetFunction, current);
    char declared[128];
    snprintf(declared, sizeof declared, "extern \"C\" __global__ void %s(", name);
    if (!strstr((char *)module, declared)) return hipErrorNotFound;
    DONE(*function = (hipFunction_t)envcheck_affine);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                 hipStream_t stream, void **arguments, void **extra) {
    ENTER(hipModuleLaunchKernel, current);
    REQUIRE(function == (hipFunction_t)envcheck_affine && !shared && arguments && !extra);
    REQUIRE(grid_y == 1 && grid_z == 1 && block_x <= 1024 && block_y == 1 && block_z == 1);
    void (*kernel)(const unsigned *, unsigned *, unsigned, unsigned) = envcheck_affine;
    unsigned *from = *(void **)arguments[0], *to = *(void **)arguments[1], count = *(unsigned *)arguments[2];
    REQUIRE(on_gpu(from, 4 * count, current) && on_gpu(to, 4 * count, current));
    for (blockDim.x = block_x, blockIdx.x = 0; blockIdx.x < grid_x && asked != IDLE; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block_x; threadIdx.x++) kernel(from, to, count, *(unsigned *)arguments[3]);
    DONE(to[1000] ^= asked == WRONG);
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *text, const char *name, int count,
                                 const char **headers, const char **names) {
    snprintf(source, sizeof source, "%s", text);
    DONE(*program = (hiprtcProgram)source);
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char **options) {
    if (fault("hiprtcCompileProgram", current) || count != 1 || strncmp(*options, OPTION, strlen(OPTION)))
        return HIPRTC_ERROR_COMPILATION;
    DONE(snprintf(code, sizeof code, "%s\n%s", *options + strlen(OPTION), (char *)program));
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) { DONE(*size = strlen(code) + 1); }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *to) { DONE(strcpy(to, code)); }
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) { DONE(*size = sizeof "no space"); }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) { DONE(strcpy(log, "no space")); }

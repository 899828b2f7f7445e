/* The CUDA driver API. cuda.h gives each function the `_v2` name that it has in the real library. */
#include <cuda.h>

#include "device.h"
#include "ptx.h"

enum { HOST = -1, MAX_GPUS = 64 };
static int started, retained[MAX_GPUS];
static __thread int current = -1;
static CUresult pending; /* a kernel's fault shows only when the host waits for it */

#define ENTER(name, gpu) \
    if (!started) return CUDA_ERROR_NOT_INITIALIZED; \
    int asked = fault(#name, gpu); \
    if (asked > 0) return asked
#define ON_DEVICE(name, device) \
    ENTER(name, device); \
    if (device < 0 || device >= visible("CUDA_VISIBLE_DEVICES")) return CUDA_ERROR_INVALID_DEVICE
#define IN_CONTEXT(name) \
    ENTER(name, current); \
    if (current < 0 || !retained[current]) return CUDA_ERROR_INVALID_CONTEXT
#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define DONE(action) return (void)(action), CUDA_SUCCESS

CUresult cuInit(unsigned flags) {
    int asked = fault("cuInit", -1);
    if (asked > 0) return asked;
    REQUIRE(flags == 0);
    started = visible("CUDA_VISIBLE_DEVICES") > 0;
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { DONE(*version = CUDA_VERSION); }
CUresult cuGetErrorName(CUresult error, const char **name) { DONE(*name = "CUDA_ERROR_OF_THE_DOUBLE"); }
CUresult cuGetErrorString(CUresult error, const char **text) { DONE(*text = "an error of the double"); }
CUresult cuDeviceGetCount(int *count) { ENTER(cuDeviceGetCount, -1); DONE(*count = visible("CUDA_VISIBLE_DEVICES")); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ON_DEVICE(cuDeviceGet, ordinal); DONE(*device = ordinal); }

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    ON_DEVICE(cuDeviceGetName, device);
    DONE(snprintf(name, size, "NVIDIA A100-SXM4-80GB"));
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
    ON_DEVICE(cuDeviceGetPCIBusId, device);
    DONE(snprintf(id, size, "0000:%02X:00.0", atoi(getenv("DOUBLE_FIRST_BUS") ?: "7") + device));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ON_DEVICE(cuDeviceGetAttribute, device);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) DONE(*value = 8);
    REQUIRE(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    DONE(*value = 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ON_DEVICE(cuDevicePrimaryCtxRetain, device);
    retained[device]++;
    DONE(*context = (CUcontext)&retained[device]);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ON_DEVICE(cuDevicePrimaryCtxRelease, device);
    if (!retained[device]) return CUDA_ERROR_INVALID_CONTEXT;
    DONE(retained[device]--);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    long device = context ? (int *)context - retained : -1;
    ENTER(cuCtxSetCurrent, device);
    if (context && (device < 0 || device >= MAX_GPUS)) return CUDA_ERROR_INVALID_CONTEXT;
    DONE(current = device);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(cuCtxGetCurrent, current);
    DONE(*context = current < 0 ? NULL : (CUcontext)&retained[current]);
}

CUresult cuCtxGetDevice(CUdevice *device) { IN_CONTEXT(cuCtxGetDevice); DONE(*device = current); }
CUresult cuCtxSynchronize(void) { IN_CONTEXT(cuCtxSynchronize); return pending; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { IN_CONTEXT(cuStreamCreate); DONE(*stream = malloc(1)); }
CUresult cuStreamSynchronize(CUstream stream) { IN_CONTEXT(cuStreamSynchronize); return pending; }
CUresult cuStreamDestroy(CUstream stream) { IN_CONTEXT(cuStreamDestroy); DONE(free(stream)); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    IN_CONTEXT(cuMemAlloc);
    REQUIRE(size);
    return (*address = (CUdeviceptr)allocate(size, current)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocHost(void **address, size_t size) {
    IN_CONTEXT(cuMemAllocHost);
    return (*address = allocate(size, HOST)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) { IN_CONTEXT(cuMemFree); REQUIRE(release((void *)address)); DONE(0); }
CUresult cuMemFreeHost(void *address) { IN_CONTEXT(cuMemFreeHost); REQUIRE(release(address)); DONE(0); }

static CUresult copy(void *to, const void *from, CUdeviceptr device, size_t size, int asked) {
    REQUIRE(size && holder((void *)device, size) && holder((void *)device, size)->gpu != HOST);
    memcpy(to, from, size);
    DONE(((char *)to)[size - 1] ^= asked == WRONG);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    IN_CONTEXT(cuMemcpyHtoD);
    return copy((void *)to, from, to, size, asked);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    IN_CONTEXT(cuMemcpyDtoH);
    return copy(to, (void *)from, from, size, asked);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT(cuModuleLoadData);
    *module = calloc(1, sizeof(Program));
    return parse(image, (Program *)*module) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT(cuModuleGetFunction);
    if (strcmp(((Program *)module)->entry, name)) return CUDA_ERROR_NOT_FOUND;
    DONE(*function = (CUfunction)module);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    IN_CONTEXT(cuLaunchKernel);
    REQUIRE(grid_x && grid_y == 1 && grid_z == 1 && block_x && block_x <= 1024 && block_y == 1 && block_z == 1);
    REQUIRE(!shared && arguments && !extra);
    for (unsigned index = 0; asked != IDLE && !pending && index < grid_x * block_x; index++) {
        Thread thread = {.block = index / block_x, .width = block_x, .thread = index % block_x};
        pending = interpret((Program *)function, thread, arguments, current, asked == WRONG && index == 1000);
    }
    return CUDA_SUCCESS;
}

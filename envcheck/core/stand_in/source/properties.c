/* cudaGetDeviceProperties. This file is compiled once for each RUNTIME_MAJOR: 11, 12 and 13.
 *
 * CUDA 11 and 13 use one name for structures of different sizes. But a caller asks for the symbol
 * with the version of the libcudart that it was linked to, so the loader picks the right one.
 */
#include "driver_api.h"
#include "gpu.h"
#include "runtime_api.h"

#if RUNTIME_MAJOR == 11
/* The smallest structure is the default, for a caller that names no version. */
#define GET_PROPERTIES get_properties_11
__asm__(".symver get_properties_11, cudaGetDeviceProperties@@libcudart.so.11.0");
__asm__(".symver get_properties_11, cudaGetDeviceProperties@libcudart.so.12");
#elif RUNTIME_MAJOR == 12
#define GET_PROPERTIES cudaGetDeviceProperties_v2
#else
#define GET_PROPERTIES get_properties_13
__asm__(".symver get_properties_13, cudaGetDeviceProperties@libcudart.so.13");
#endif

#define ATTRIBUTE(name) get_attribute(CU_DEVICE_ATTRIBUTE_##name)

cudaError_t check_runtime_device(int device); /* runtime.c */

static void fill_identity(struct cudaDeviceProp *device)
{
    copy_text(device->name, sizeof device->name, get_gpu()->model);
    copy_bytes(&device->uuid, GPU_UUID_BYTES, sizeof device->uuid);
    device->major = ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR);
    device->minor = ATTRIBUTE(COMPUTE_CAPABILITY_MINOR);
    device->pciBusID = ATTRIBUTE(PCI_BUS_ID);
}

static void fill_memory(struct cudaDeviceProp *device)
{
    device->totalGlobalMem = get_memory_bytes();
    device->totalConstMem = ATTRIBUTE(TOTAL_CONSTANT_MEMORY);
    device->l2CacheSize = ATTRIBUTE(L2_CACHE_SIZE);
    device->memoryBusWidth = ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH);
    device->memPitch = ATTRIBUTE(MAX_PITCH);

    device->sharedMemPerBlock = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK);
    device->sharedMemPerBlockOptin = ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    device->sharedMemPerMultiprocessor = ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    device->reservedSharedMemPerBlock = ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK);

    device->textureAlignment = ATTRIBUTE(TEXTURE_ALIGNMENT);
    device->texturePitchAlignment = ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT);
    device->surfaceAlignment = ATTRIBUTE(SURFACE_ALIGNMENT);
}

static void fill_launch_limits(struct cudaDeviceProp *device)
{
    device->warpSize = ATTRIBUTE(WARP_SIZE);
    device->regsPerBlock = ATTRIBUTE(MAX_REGISTERS_PER_BLOCK);
    device->maxThreadsPerBlock = ATTRIBUTE(MAX_THREADS_PER_BLOCK);

    device->maxThreadsDim[0] = ATTRIBUTE(MAX_BLOCK_DIM_X);
    device->maxThreadsDim[1] = ATTRIBUTE(MAX_BLOCK_DIM_Y);
    device->maxThreadsDim[2] = ATTRIBUTE(MAX_BLOCK_DIM_Z);
    device->maxGridSize[0] = ATTRIBUTE(MAX_GRID_DIM_X);
    device->maxGridSize[1] = ATTRIBUTE(MAX_GRID_DIM_Y);
    device->maxGridSize[2] = ATTRIBUTE(MAX_GRID_DIM_Z);

    device->multiProcessorCount = ATTRIBUTE(MULTIPROCESSOR_COUNT);
    device->regsPerMultiprocessor = ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR);
    device->maxThreadsPerMultiProcessor = ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR);
    device->maxBlocksPerMultiProcessor = ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR);
}

static void fill_features(struct cudaDeviceProp *device)
{
    device->asyncEngineCount = ATTRIBUTE(ASYNC_ENGINE_COUNT);
    device->canMapHostMemory = ATTRIBUTE(CAN_MAP_HOST_MEMORY);
    device->computePreemptionSupported = ATTRIBUTE(COMPUTE_PREEMPTION_SUPPORTED);
    device->concurrentKernels = ATTRIBUTE(CONCURRENT_KERNELS);
    device->concurrentManagedAccess = ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
    device->cooperativeLaunch = ATTRIBUTE(COOPERATIVE_LAUNCH);
    device->globalL1CacheSupported = ATTRIBUTE(GLOBAL_L1_CACHE_SUPPORTED);
    device->localL1CacheSupported = ATTRIBUTE(LOCAL_L1_CACHE_SUPPORTED);
    device->managedMemory = ATTRIBUTE(MANAGED_MEMORY);
    device->streamPrioritiesSupported = ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED);
    device->unifiedAddressing = ATTRIBUTE(UNIFIED_ADDRESSING);

#if RUNTIME_MAJOR >= 12
    device->clusterLaunch = ATTRIBUTE(CLUSTER_LAUNCH);
    device->hostRegisterSupported = ATTRIBUTE(HOST_REGISTER_SUPPORTED);
    device->memoryPoolsSupported = ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
#endif

#if RUNTIME_MAJOR < 13
    device->clockRate = ATTRIBUTE(CLOCK_RATE);
    device->deviceOverlap = ATTRIBUTE(GPU_OVERLAP);
    device->memoryClockRate = ATTRIBUTE(MEMORY_CLOCK_RATE);
    device->singleToDoublePrecisionPerfRatio = ATTRIBUTE(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO);
#endif
}

EXPORT cudaError_t GET_PROPERTIES(struct cudaDeviceProp *properties, int device)
{
    if (!properties)
        return cudaErrorInvalidValue;

    cudaError_t result = check_runtime_device(device);
    if (result != cudaSuccess)
        return result;

    clear_bytes(properties, sizeof *properties);
    fill_identity(properties);
    fill_memory(properties);
    fill_launch_limits(properties);
    fill_features(properties);
    return cudaSuccess;
}

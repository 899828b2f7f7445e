/* The part of cuda_runtime_api.h that the stand-in uses. A test checks it against the real one. */
#pragma once

#include <stddef.h>

typedef enum {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
} cudaError_t;

/* The values are those of CUdevice_attribute. C wants at least one of them here. */
enum cudaDeviceAttr {
    cudaDevAttrMaxThreadsPerBlock = 1,
};

/* RUNTIME_MAJOR chooses the layout. An array named `unset_*` stands for fields that stay 0. */
#ifdef RUNTIME_MAJOR
struct cudaDeviceProp {
    char name[256];
    char uuid[16];
    int unset_luid[3];
    size_t totalGlobalMem;
    size_t sharedMemPerBlock;
    int regsPerBlock;
    int warpSize;
    size_t memPitch;
    int maxThreadsPerBlock;
    int maxThreadsDim[3];
    int maxGridSize[3];
#if RUNTIME_MAJOR < 13
    int clockRate;
#endif
    size_t totalConstMem;
    int major;
    int minor;
    size_t textureAlignment;
    size_t texturePitchAlignment;
#if RUNTIME_MAJOR < 13
    int deviceOverlap;
#endif
    int multiProcessorCount;
#if RUNTIME_MAJOR < 13
    int kernelExecTimeoutEnabled;
#endif
    int integrated;
    int canMapHostMemory;
#if RUNTIME_MAJOR < 13
    int unset_compute_mode_and_texture_limits[41];
#else
    int unset_texture_limits[39];
#endif
    size_t surfaceAlignment;
    int concurrentKernels;
    int ECCEnabled;
    int pciBusID;
    int pciDeviceID;
    int pciDomainID;
    int tccDriver;
    int asyncEngineCount;
    int unifiedAddressing;
#if RUNTIME_MAJOR < 13
    int memoryClockRate;
#endif
    int memoryBusWidth;
    int l2CacheSize;
    int persistingL2CacheMaxSize;
    int maxThreadsPerMultiProcessor;
    int streamPrioritiesSupported;
    int globalL1CacheSupported;
    int localL1CacheSupported;
    size_t sharedMemPerMultiprocessor;
    int regsPerMultiprocessor;
    int managedMemory;
    int unset_board_and_atomics[3];
#if RUNTIME_MAJOR < 13
    int singleToDoublePrecisionPerfRatio;
#endif
    int pageableMemoryAccess;
    int concurrentManagedAccess;
    int computePreemptionSupported;
    int canUseHostPointerForRegisteredMem;
    int cooperativeLaunch;
#if RUNTIME_MAJOR < 13
    int cooperativeMultiDeviceLaunch;
#endif
    size_t sharedMemPerBlockOptin;
    int unset_host_access[2];
    int maxBlocksPerMultiProcessor;
    int accessPolicyMaxWindowSize;
    size_t reservedSharedMemPerBlock;
#if RUNTIME_MAJOR >= 12
    int hostRegisterSupported;
    int unset_interoperability[3];
    int memoryPoolsSupported;
    int unset_sharing[6];
    int clusterLaunch;
    int unset_rest[64];
#endif
};
#endif

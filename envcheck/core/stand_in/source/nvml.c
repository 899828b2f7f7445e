/* The queries of NVML that are answered. None of them needs nvmlInit to have been called. */
#include "gpu.h"
#include "nvml_api.h"

/* A handle is opaque, so a number will do. An address would differ between the two copies of this
 * library that a process holds. */
#define HANDLE ((nvmlDevice_t)0x1000)

/* Check the arguments that most queries share: a device, and a place for the answer. */
static bool is_valid_query(nvmlDevice_t device, const void *answer)
{
    return device == HANDLE && answer;
}

static nvmlReturn_t answer_number(nvmlDevice_t device, unsigned int *answer, unsigned int number)
{
    if (!is_valid_query(device, answer))
        return NVML_ERROR_INVALID_ARGUMENT;

    *answer = number;
    return NVML_SUCCESS;
}

static nvmlReturn_t answer_text(nvmlDevice_t device, char *buffer, size_t size, const char *text)
{
    if (!is_valid_query(device, buffer))
        return NVML_ERROR_INVALID_ARGUMENT;
    return copy_text(buffer, size, text) ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The library */

EXPORT nvmlReturn_t nvmlInit_v2(void)
{
    return get_gpu()->sm ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

EXPORT nvmlReturn_t nvmlInit(void)
{
    return nvmlInit_v2();
}

EXPORT nvmlReturn_t nvmlInitWithFlags(unsigned int flags)
{
    (void)flags;
    return nvmlInit_v2();
}

EXPORT nvmlReturn_t nvmlShutdown(void)
{
    return NVML_SUCCESS;
}

EXPORT const char *nvmlErrorString(nvmlReturn_t code)
{
    switch (code) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
        return "Argument Version Mismatch";
    default:
        return "Unknown Error";
    }
}

/* The driver */

EXPORT nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int size)
{
    return answer_text(HANDLE, version, size, get_gpu()->driver);
}

/* NVML's own version is CUDA's major, a dot, and the driver's version. */
EXPORT nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned int size)
{
    const struct gpu *gpu = get_gpu();
    const int major = gpu->cuda / 1000;

    char text[sizeof "13." + sizeof gpu->driver];
    size_t length = 0;
    if (major >= 10)
        text[length++] = (char)('0' + major / 10 % 10);
    text[length++] = (char)('0' + major % 10);
    text[length++] = '.';
    copy_text(text + length, sizeof text - length, gpu->driver);

    return answer_text(HANDLE, version, size, text);
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;

    *version = get_gpu()->cuda;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

/* Finding the device */

EXPORT nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count)
{
    return answer_number(HANDLE, count, get_gpu()->sm ? 1 : 0);
}

EXPORT nvmlReturn_t nvmlDeviceGetCount(unsigned int *count)
{
    return nvmlDeviceGetCount_v2(count);
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    if (index != 0 || !device || !get_gpu()->sm)
        return NVML_ERROR_INVALID_ARGUMENT;

    *device = HANDLE;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned int index, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!is_same_text(uuid, GPU_UUID_TEXT))
        return NVML_ERROR_NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(0, device);
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device)
{
    if (!address)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!is_pci_address_of_gpu(address))
        return NVML_ERROR_NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(0, device);
}

EXPORT nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByPciBusId_v2(address, device);
}

/* The device */

EXPORT nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int size)
{
    return answer_text(device, name, size, get_gpu()->model);
}

EXPORT nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int size)
{
    return answer_text(device, uuid, size, GPU_UUID_TEXT);
}

EXPORT nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned int *index)
{
    return answer_number(device, index, 0);
}

EXPORT nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned int *number)
{
    return answer_number(device, number, 0);
}

EXPORT nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned int *is_mig)
{
    return answer_number(device, is_mig, false);
}

EXPORT nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    if (!is_valid_query(device, mode))
        return NVML_ERROR_INVALID_ARGUMENT;

    *mode = NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    if (!is_valid_query(device, major) || !minor)
        return NVML_ERROR_INVALID_ARGUMENT;

    *major = get_gpu()->sm / 10;
    *minor = get_gpu()->sm % 10;
    return NVML_SUCCESS;
}

static nvmlDeviceArchitecture_t find_family(int sm)
{
    if (sm >= 100)
        return NVML_DEVICE_ARCH_BLACKWELL;
    if (sm >= 90)
        return NVML_DEVICE_ARCH_HOPPER;
    if (sm >= 89)
        return NVML_DEVICE_ARCH_ADA;
    if (sm >= 80)
        return NVML_DEVICE_ARCH_AMPERE;
    if (sm >= 75)
        return NVML_DEVICE_ARCH_TURING;
    if (sm >= 70)
        return NVML_DEVICE_ARCH_VOLTA;
    if (sm >= 60)
        return NVML_DEVICE_ARCH_PASCAL;
    if (sm >= 50)
        return NVML_DEVICE_ARCH_MAXWELL;
    return NVML_DEVICE_ARCH_KEPLER;
}

EXPORT nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *family)
{
    return answer_number(device, family, find_family(get_gpu()->sm));
}

/* The older versions are refused: no current header gives the size of their structure. */
EXPORT nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    if (!is_valid_query(device, pci))
        return NVML_ERROR_INVALID_ARGUMENT;

    clear_bytes(pci, sizeof *pci);
    copy_text(pci->busIdLegacy, sizeof pci->busIdLegacy, GPU_PCI_ADDRESS);
    copy_text(pci->busId, sizeof pci->busId, GPU_PCI_LONG_ADDRESS);
    pci->bus = GPU_PCI_BUS;
    pci->pciDeviceId = GPU_PCI_ID;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    if (!is_valid_query(device, memory))
        return NVML_ERROR_INVALID_ARGUMENT;

    memory->total = get_memory_bytes();
    memory->free = memory->total;
    memory->used = 0;
    return NVML_SUCCESS;
}

EXPORT nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    if (!is_valid_query(device, memory))
        return NVML_ERROR_INVALID_ARGUMENT;
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

    memory->total = get_memory_bytes();
    memory->reserved = 0;
    memory->free = memory->total;
    memory->used = 0;
    return NVML_SUCCESS;
}

/* The queries of libcuda that are answered. None of them needs cuInit to have been called. */
#include "driver_api.h"
#include "gpu.h"

/* Check the arguments that most queries share: a place for the answer, and a device. */
static CUresult check_query(const void *answer, CUdevice device)
{
    if (!answer)
        return CUDA_ERROR_INVALID_VALUE;
    if (!is_visible_to_cuda())
        return CUDA_ERROR_NO_DEVICE;
    if (device != 0)
        return CUDA_ERROR_INVALID_DEVICE;
    return CUDA_SUCCESS;
}

static CUresult answer_number(int *answer, CUdevice device, int number)
{
    CUresult result = check_query(answer, device);
    if (result == CUDA_SUCCESS)
        *answer = number;
    return result;
}

static CUresult answer_text(char *buffer, int size, CUdevice device, const char *text)
{
    if (size <= 0)
        return CUDA_ERROR_INVALID_VALUE;

    CUresult result = check_query(buffer, device);
    if (result == CUDA_SUCCESS)
        copy_text(buffer, (size_t)size, text);
    return result;
}

EXPORT CUresult cuInit(unsigned int flags)
{
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return is_visible_to_cuda() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

EXPORT CUresult cuDriverGetVersion(int *version)
{
    if (!version)
        return CUDA_ERROR_INVALID_VALUE;

    *version = get_gpu()->cuda;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetCount(int *count)
{
    if (!count)
        return CUDA_ERROR_INVALID_VALUE;

    *count = is_visible_to_cuda() ? 1 : 0;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    return answer_number(device, ordinal, 0);
}

EXPORT CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address)
{
    if (!address)
        return CUDA_ERROR_INVALID_VALUE;
    if (!is_pci_address_of_gpu(address))
        return CUDA_ERROR_INVALID_DEVICE;
    return cuDeviceGet(device, 0);
}

EXPORT CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    return answer_text(name, size, device, get_gpu()->model);
}

EXPORT CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device)
{
    return answer_text(address, size, device, GPU_PCI_ADDRESS);
}

EXPORT CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    CUresult result = check_query(uuid, device);
    if (result == CUDA_SUCCESS)
        copy_bytes(uuid->bytes, GPU_UUID_BYTES, sizeof uuid->bytes);
    return result;
}

EXPORT CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    return cuDeviceGetUuid_v2(uuid, device);
}

EXPORT CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    CUresult result = check_query(bytes, device);
    if (result == CUDA_SUCCESS)
        *bytes = get_memory_bytes();
    return result;
}

/* The first version has 32 bits for the answer, and every pretended GPU has more than that. */
EXPORT CUresult cuDeviceTotalMem(unsigned int *bytes, CUdevice device)
{
    CUresult result = check_query(bytes, device);
    if (result == CUDA_SUCCESS)
        *bytes = UINT32_MAX;
    return result;
}

EXPORT CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (!is_attribute((int)attribute))
        return CUDA_ERROR_INVALID_VALUE;
    return answer_number(value, device, get_attribute((int)attribute));
}

EXPORT CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device)
{
    CUresult result = answer_number(major, device, get_gpu()->sm / 10);
    if (result != CUDA_SUCCESS)
        return result;
    return answer_number(minor, device, get_gpu()->sm % 10);
}

/* The last two queries are about contexts, and say that there is none. */

EXPORT CUresult cuCtxGetCurrent(CUcontext *context)
{
    CUresult result = check_query(context, 0);
    if (result == CUDA_SUCCESS)
        *context = NULL;
    return result;
}

EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *is_active)
{
    CUresult result = check_query(flags, device);
    if (result != CUDA_SUCCESS)
        return result;

    *flags = 0;
    return answer_number(is_active, device, false);
}

/* Errors */

struct error {
    CUresult code;
    const char *name;
    const char *description;
};

#define ERROR(code, description) {code, #code, description}

/* The codes that the stand-in returns. The last row stands for all others. */
static const struct error ERRORS[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};

static const struct error *find_error(CUresult code)
{
    size_t index = 0;
    while (index < COUNT_OF(ERRORS) - 1 && ERRORS[index].code != code)
        index++;
    return &ERRORS[index];
}

EXPORT CUresult cuGetErrorName(CUresult code, const char **name)
{
    if (!name)
        return CUDA_ERROR_INVALID_VALUE;

    *name = find_error(code)->name;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGetErrorString(CUresult code, const char **description)
{
    if (!description)
        return CUDA_ERROR_INVALID_VALUE;

    *description = find_error(code)->description;
    return CUDA_SUCCESS;
}

/* Functions by name */

void *find_refused_function(const char *name); /* driver_refusals.c */

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int cuda, cuuint64_t flags);
EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int cuda, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *status);

struct query {
    const char *name;
    int first_cuda; /* the release from which the name means this function */
    void *function;
};

#define QUERY(function) {#function, 0, (void *)function}

/* The newer version of a function comes first. The releases are those of cudaTypedefs.h. */
static const struct query QUERIES[] = {
    {"cuDeviceGetUuid", 11040, (void *)cuDeviceGetUuid_v2},
    {"cuDeviceTotalMem", 3020, (void *)cuDeviceTotalMem_v2},
    {"cuGetProcAddress", 12000, (void *)cuGetProcAddress_v2},
    QUERY(cuCtxGetCurrent),
    QUERY(cuDeviceComputeCapability),
    QUERY(cuDeviceGet),
    QUERY(cuDeviceGetAttribute),
    QUERY(cuDeviceGetByPCIBusId),
    QUERY(cuDeviceGetCount),
    QUERY(cuDeviceGetName),
    QUERY(cuDeviceGetPCIBusId),
    QUERY(cuDeviceGetUuid),
    QUERY(cuDevicePrimaryCtxGetState),
    QUERY(cuDeviceTotalMem),
    QUERY(cuDriverGetVersion),
    QUERY(cuGetErrorName),
    QUERY(cuGetErrorString),
    QUERY(cuGetProcAddress),
    QUERY(cuInit),
};

static void *find_function(const char *name, int cuda)
{
    for (size_t index = 0; index < COUNT_OF(QUERIES); index++) {
        const struct query *query = &QUERIES[index];
        if (cuda >= query->first_cuda && is_same_text(name, query->name))
            return query->function;
    }
    return find_refused_function(name);
}

/* As cuda.h documents, an unknown name gives success and a null function. */
EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int cuda, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult *status)
{
    (void)flags; /* they choose the default stream, which no query uses */
    if (!name || !function)
        return CUDA_ERROR_INVALID_VALUE;

    *function = find_function(name, cuda);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

/* The first version has no status, and returns an error for an unknown name. */
EXPORT CUresult cuGetProcAddress(const char *name, void **function, int cuda, cuuint64_t flags)
{
    CUresult result = cuGetProcAddress_v2(name, function, cuda, flags, NULL);
    if (result == CUDA_SUCCESS && !*function)
        return CUDA_ERROR_NOT_FOUND;
    return result;
}

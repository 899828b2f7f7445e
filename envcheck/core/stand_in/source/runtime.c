/* Five of the six queries of libcudart that are answered in its place; properties.c has the last.
 *
 * The real runtime cannot answer them, because it first asks the driver for private tables. These
 * symbols have no version, so the loader binds them for a caller of any release.
 */
#include "gpu.h"
#include "runtime_api.h"

cudaError_t check_runtime_device(int device)
{
    if (!is_visible_to_cuda())
        return cudaErrorNoDevice;
    if (device != 0)
        return cudaErrorInvalidDevice;
    return cudaSuccess;
}

EXPORT cudaError_t cudaDriverGetVersion(int *version)
{
    if (!version)
        return cudaErrorInvalidValue;

    *version = get_gpu()->cuda;
    return cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceCount(int *count)
{
    if (!count)
        return cudaErrorInvalidValue;

    *count = is_visible_to_cuda() ? 1 : 0;
    return check_runtime_device(0);
}

EXPORT cudaError_t cudaGetDevice(int *device)
{
    if (!device)
        return cudaErrorInvalidValue;

    *device = 0;
    return check_runtime_device(0);
}

EXPORT cudaError_t cudaSetDevice(int device)
{
    return check_runtime_device(device);
}

EXPORT cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    if (!value || !is_attribute((int)attribute))
        return cudaErrorInvalidValue;

    cudaError_t result = check_runtime_device(device);
    if (result == cudaSuccess)
        *value = get_attribute((int)attribute);
    return result;
}

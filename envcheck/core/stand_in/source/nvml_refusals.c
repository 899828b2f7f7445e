/* Every function of NVML that nvml.c does not define returns "not supported". */
#include "gpu.h"
#include "nvml_api.h"

/* driver_refusals.c explains why one function and weak aliases are enough. */
static nvmlReturn_t refuse(void)
{
    return NVML_ERROR_NOT_SUPPORTED;
}

#define F(name) EXPORT nvmlReturn_t name(void) __attribute__((weak, alias("refuse")));
#include "nvml_functions.inc"

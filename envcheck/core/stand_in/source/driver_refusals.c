/* Every other function of libcuda, cuGetExportTable among them, returns "not supported". */
#include "driver_api.h"
#include "gpu.h"

/* On both CPUs the caller removes the arguments, so one function can stand for any prototype. */
static CUresult refuse(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The aliases are weak, so the linker prefers a function of driver.c that has the same name. */
#define F(name) EXPORT CUresult name(void) __attribute__((weak, alias("refuse")));
#include "driver_functions.inc"
#undef F

/* Each name ends with a NUL, and an empty name ends the list. */
static const char NAMES[] =
#define F(name) #name "\0"
#include "driver_functions.inc"
#undef F
    ;

/* Return the function that refuses, or NULL if no public header declares this name. */
void *find_refused_function(const char *name)
{
    const char *listed = NAMES;
    while (*listed) {
        if (is_same_text(listed, name))
            return (void *)refuse;

        while (*listed)
            listed++;
        listed++;
    }
    return NULL;
}

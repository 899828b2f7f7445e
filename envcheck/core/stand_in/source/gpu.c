/* Reads the pretended GPU from the variables that session.py sets. */
#include "gpu.h"

/* The probes that judge real hardware look for this symbol, and refuse a library that has it. */
EXPORT const int envcheck_stand_in = 1;

/* The only symbol that is taken from the process. It is weak, so a program with no libc starts. */
extern char **environ __attribute__((weak, visibility("default")));

/* In rising order. A compute capability that has no row takes the one before it. */
static const struct architecture ARCHITECTURES[] = {
    /* sm, multiprocessors, GiB, L2 MiB; and for each multiprocessor: shared KiB, threads, blocks */
    {60, 56, 16, 4, 64, 2048, 32},     /* P100 */
    {70, 80, 32, 6, 96, 2048, 32},     /* V100 */
    {75, 40, 16, 4, 64, 1024, 16},     /* T4 */
    {80, 108, 80, 40, 164, 2048, 32},  /* A100 */
    {86, 72, 24, 6, 100, 1536, 16},    /* A10 */
    {89, 142, 48, 96, 100, 1536, 24},  /* L40S */
    {90, 132, 80, 50, 228, 2048, 32},  /* H100 */
    {100, 148, 180, 126, 228, 2048, 32}, /* B200 */
    {120, 188, 96, 128, 100, 1536, 24},  /* RTX PRO 6000 */
};

static struct gpu gpu = {.architecture = ARCHITECTURES};
static bool is_read;

/* Return the value of a variable, given its name with "=", or NULL if it is not set. */
static const char *find_variable(const char *name)
{
    if (!&environ || !environ)
        return NULL;

    for (char **entry = environ; *entry; entry++) {
        const char *value = skip_prefix(*entry, name);
        if (value)
            return value;
    }
    return NULL;
}

static const struct architecture *find_architecture(int sm)
{
    size_t index = COUNT_OF(ARCHITECTURES) - 1;
    while (index > 0 && ARCHITECTURES[index].sm > sm)
        index--;
    return &ARCHITECTURES[index];
}

/* This runs as the library loads, before there are threads, and before the program can change its
 * environment. The constructor of another library may ask even earlier, so get_gpu calls it too. */
__attribute__((constructor)) static void read_gpu(void)
{
    if (__atomic_load_n(&is_read, __ATOMIC_ACQUIRE))
        return;

    const char *model = find_variable("ENVCHECK_STAND_IN_MODEL=");
    const char *driver = find_variable("ENVCHECK_STAND_IN_DRIVER=");
    const char *sm = find_variable("ENVCHECK_STAND_IN_SM=");
    const char *cuda = find_variable("ENVCHECK_STAND_IN_CUDA=");
    if (!model || !driver || !sm || !cuda)
        return;

    copy_text(gpu.model, sizeof gpu.model, model);
    copy_text(gpu.driver, sizeof gpu.driver, driver);
    gpu.sm = parse_number(sm);
    gpu.cuda = parse_number(cuda);
    gpu.architecture = find_architecture(gpu.sm);

    __atomic_store_n(&is_read, true, __ATOMIC_RELEASE);
}

const struct gpu *get_gpu(void)
{
    read_gpu();
    return &gpu;
}

size_t get_memory_bytes(void)
{
    return (size_t)get_gpu()->architecture->memory_gib << 30;
}

/* An empty or negative CUDA_VISIBLE_DEVICES is how a program asks for the CPU. Any other value is
 * taken to name a GPU that the real host has. NVML ignores the variable. */
bool is_visible_to_cuda(void)
{
    if (!get_gpu()->sm)
        return false;

    const char *selection = find_variable("CUDA_VISIBLE_DEVICES=");
    return !selection || (selection[0] != '\0' && selection[0] != '-');
}

/* The domain and the function may be left out. */
bool is_pci_address_of_gpu(const char *address)
{
    const char *without_domain = skip_prefix(address, "00000000:");
    if (!without_domain)
        without_domain = skip_prefix(address, "0000:");
    if (!without_domain)
        without_domain = address;

    return is_same_text(without_domain, "01:00.0") || is_same_text(without_domain, "01:00");
}

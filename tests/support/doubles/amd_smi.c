/* libamd_smi.so. No package has its header, so the layouts are those that the real binding of 7.0.2 declares. */
#include <stdint.h>
#define PREFIX "AMDSMI"
#include "settings.h"

static int handles[16];
#define GPU(handle) ((int)((int *)(handle) - handles))
#define ENTER(gpu) do { int code = fault(__func__, gpu); if (code) return code; } while (0)

/* The real one makes its locks in /dev/shm, and this one the file that DOUBLE_AMDSMI_LOCK names. */
int amdsmi_init(uint64_t flags) {
    if (setting("LOCK", NULL) && !getenv("RSMI_MUTEX_THREAD_ONLY")) fclose(fopen(setting("LOCK", NULL), "w"));
    return fault(__func__, -1);
}

int amdsmi_get_socket_handles(uint32_t *count, void **sockets) {
    ENTER(-1);
    *count = gpus();
    for (int gpu = 0; sockets && gpu < gpus(); gpu++) sockets[gpu] = &handles[gpu];
    return 0;
}
int amdsmi_get_processor_handles(void *socket, uint32_t *count, void **processors) {
    ENTER(GPU(socket));
    *count = 1;
    if (processors) *processors = socket;
    return 0;
}
int amdsmi_get_gpu_asic_info(void *handle, char *market_name) {
    ENTER(GPU(handle));
    strcpy(market_name, "AMD Instinct MI300X");
    return 0;
}
int amdsmi_get_gpu_driver_info(void *handle, char *version) {
    ENTER(GPU(handle));
    strcpy(version, "6.10.5");
    return 0;
}
int amdsmi_get_gpu_device_bdf(void *handle, uint64_t *bdf) {
    ENTER(GPU(handle));
    *bdf = (GPU(handle) + 1) << 8;
    return 0;
}
int amdsmi_get_gpu_memory_total(void *handle, int kind, uint64_t *total) {
    ENTER(GPU(handle));
    *total = kind == 0 ? 192ULL << 30 : 1;
    return 0;
}
int amdsmi_get_gpu_total_ecc_count(void *handle, uint64_t *counts) {
    ENTER(GPU(handle));
    counts[0] = counts[2] = 77; /* corrected and deferred */
    counts[1] = number_of("ECC", GPU(handle), 0);
    return 0;
}

int not_supported(void) { return 2; }

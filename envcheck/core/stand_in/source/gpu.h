/* The pretended GPU, and the helpers that take the place of libc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The UUID spells "envcheck-standin", so that it can be recognised in a log. */
#define GPU_UUID_BYTES "envcheck-standin"
#define GPU_UUID_TEXT "GPU-656e7663-6865-636b-2d73-74616e64696e"

#define GPU_PCI_BUS 1
#define GPU_PCI_ADDRESS "0000:01:00.0"
#define GPU_PCI_LONG_ADDRESS "00000000:01:00.0"
#define GPU_PCI_ID 0x000010de /* no model in the upper half, and NVIDIA in the lower */

/* The figures of a typical GPU of one compute capability. */
struct architecture {
    int sm; /* 90 for compute capability 9.0 */
    int multiprocessors;
    int memory_gib;
    int l2_cache_mib;
    int shared_kib_per_multiprocessor;
    int threads_per_multiprocessor;
    int blocks_per_multiprocessor;
};

struct gpu {
    char model[96];
    char driver[32];
    int sm;   /* 0 if the environment describes no GPU */
    int cuda; /* 13000 for CUDA 13.0 */
    const struct architecture *architecture;
};

const struct gpu *get_gpu(void);
size_t get_memory_bytes(void);
bool is_visible_to_cuda(void);
bool is_pci_address_of_gpu(const char *address);

/* attributes.c */
bool is_attribute(int attribute);
int get_attribute(int attribute);

/* text.c */
const char *skip_prefix(const char *text, const char *prefix);
bool is_same_text(const char *first, const char *second);
bool copy_text(char *buffer, size_t size, const char *text);
void copy_bytes(void *buffer, const void *bytes, size_t size);
void clear_bytes(void *buffer, size_t size);
int parse_number(const char *text);

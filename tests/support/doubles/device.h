/* What the doubles of libcuda and HIP share: the GPUs, their memory, and the faults that a test asks for. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG = -1, IDLE = -2, MAX_BLOCKS = 256 };

/* With or without `_v2`, which cuda.h appends to some names. */
static int same_call(const char *one, const char *other) {
    size_t length = strcspn(one, "_");
    return length == strcspn(other, "_") && !strncmp(one, other, length);
}

static void crash(void) { raise(SIGSEGV); }

/* The error that DOUBLE_FAULT gives this call on this GPU, WRONG, IDLE, or 0. */
static int fault(const char *call, int gpu) {
    char *list = strdup(getenv("DOUBLE_FAULT") ?: ""), *rest = list, name[64], what[16];
    int result = 0, only;
    for (char *item; !result && (item = strsep(&rest, ","));) {
        int fields = sscanf(item, "%63[^:]:%15[^@]@%d", name, what, &only);
        if (fields < 2 || !same_call(name, call) || (fields == 3 && only != gpu)) continue;
        if (!strcmp(what, "crash")) raise(SIGSEGV);
        if (!strcmp(what, "exit")) _exit(0);
        if (!strcmp(what, "exitcrash")) atexit(crash);
        if (!strncmp(what, "sleep", 5)) usleep(atof(what + 5) * 1e6);
        if (!strcmp(what, "hang")) for (signal(SIGTERM, SIG_IGN);;) pause();
        result = !strcmp(what, "wrong") ? WRONG : !strcmp(what, "idle") ? IDLE : atoi(what);
    }
    free(list);
    return result;
}

/* As in the real drivers, a list of visible devices ends at its first invalid entry. */
static int visible(const char *variable) {
    int all = atoi(getenv("DOUBLE_GPUS") ?: "1"), count = 0, index, used;
    const char *list = getenv(variable);
    if (!list) return all;
    while (sscanf(list, count ? ",%d%n" : "%d%n", &index, &used) == 1 && index >= 0 && index < all)
        count++, list += used;
    return count;
}

static struct block { char *start; size_t size; int gpu; } blocks[MAX_BLOCKS];

static void *allocate(size_t size, int gpu) {
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++) {
        size_t unused = 0;
        if (!__atomic_compare_exchange_n(&block->size, &unused, size, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
        block->gpu = gpu;
        return block->start = calloc(1, size);
    }
    return NULL;
}

/* The allocation that holds the whole range. */
static struct block *holder(const void *address, size_t size) {
    const char *start = address;
    for (struct block *block = blocks; block < blocks + MAX_BLOCKS; block++)
        if (block->start && start >= block->start && start + size <= block->start + block->size) return block;
    return NULL;
}

static int on_gpu(const void *address, size_t size, int gpu) {
    return holder(address, size) && holder(address, size)->gpu == gpu;
}

static int release(void *address) {
    struct block *block = holder(address, 1);
    if (!block || block->start != address) return 0;
    free(block->start);
    *block = (struct block){0};
    return 1;
}

#include "hooks.h"

/* The linker marks the ends of a section only if there is one. */
CALL(0, 0);
extern HIDDEN const struct call __start_calls[], __stop_calls[];

/* dlopen tells its caller by the return address, so this must not become a tail call. */
static void *relay(opener open, const char *name, int mode) {
    void *volatile handle = open(name, mode);
    return handle;
}

const struct hooks hooks = {relay, __start_calls, __stop_calls};

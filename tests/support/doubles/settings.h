/* How the doubles of NVML and AMD SMI are steered. PREFIX is defined before this file. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A line NAME=value of the file that DOUBLE_FILE names, or else the variable. */
static const char *lookup(const char *name) {
    static char line[512];
    FILE *file = getenv("DOUBLE_FILE") ? fopen(getenv("DOUBLE_FILE"), "r") : NULL;
    size_t length = strlen(name);
    int found = 0;
    while (file && !found && fscanf(file, "%511s", line) == 1) found = !strncmp(line, name, length) && line[length] == '=';
    if (file) fclose(file);
    return found ? line + length + 1 : getenv(name);
}

static const char *setting(const char *name, const char *otherwise) {
    char full[64];
    snprintf(full, sizeof full, "DOUBLE_" PREFIX "_%s", name);
    const char *value = lookup(full);
    return value ? value : otherwise;
}

static int gpus(void) {
    const char *value = lookup("DOUBLE_GPUS");
    return value ? atoi(value) : 1;
}

/* From a list with commas, one for each GPU. The last stands for the rest. */
static int number_of(const char *name, int gpu, int otherwise) {
    const char *value = setting(name, NULL);
    while (value && gpu-- > 0 && strchr(value, ',')) value = strchr(value, ',') + 1;
    return value ? atoi(value) : otherwise;
}

static void crash(void) { raise(SIGSEGV); }

static int fault(const char *function, int gpu) {
    char call[96], what[16];
    int only = -1;
    if (sscanf(setting("FAULT", ""), "%95[^:]:%15[^@]@%d", call, what, &only) < 2) return 0;
    size_t length = strlen(call);
    int same = !strncmp(function, call, length) && (!function[length] || !strncmp(function + length, "_v", 2));
    if (!same || (only >= 0 && only != gpu)) return 0;
    if (!strcmp(what, "crash")) raise(SIGSEGV);
    if (!strcmp(what, "exitcrash")) atexit(crash);
    if (!strncmp(what, "sleep", 5)) usleep(atof(what + 5) * 1e6);
    if (!strcmp(what, "hang")) for (signal(SIGTERM, SIG_IGN);;) pause();
    return atoi(what);
}

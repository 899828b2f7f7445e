/* The program of every graph: driver [NAME MODE CALLER]...
 *
 * After the start and after each dlopen it prints "step", then "file PATH" for each new file, and
 * "lazy PATH SYMBOL" for each function that the file cannot call. A dlopen that fails prints "error TEXT" and
 * ends the run. CALLER counts through the generated files, modulo their number, and 0 is the program.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hooks.h"

static const struct hooks *generated[256];
static int generated_count, reported;

static int can_make(const struct call *call) {
    int status;
    if (fork() == 0) {
        close(2);
        call->make();
        _exit(0);
    }
    return wait(&status) > 0 && status == 0;
}

static int report(struct dl_phdr_info *info, size_t size, void *position) {
    if ((*(int *)position)++ < reported) return 0;
    int is_program = reported++ == 0;
    if (strstr(info->dlpi_name, "linux-vdso") || strstr(info->dlpi_name, "ld-linux")) return 0;
    char *path = realpath(is_program ? "/proc/self/exe" : info->dlpi_name, NULL);
    dprintf(1, "file %s\n", path);
    if (strstr(path, "libc.so")) return 0;
    const struct hooks *its = &hooks;
    if (!is_program) its = (void *)(info->dlpi_addr + ((ElfW(Ehdr) *)info->dlpi_addr)->e_entry);
    generated[generated_count++] = its;
    for (const struct call *call = its->first; call < its->end; call++)
        if (call->make && !can_make(call)) dprintf(1, "lazy %s %s\n", path, call->symbol);
    return 0;
}

int main(int count, char **words) {
    for (words++;; words += 3) {
        int position = 0;
        dprintf(1, "step\n");
        dl_iterate_phdr(report, &position);
        if (!*words) return 0;
        if (!generated[atoi(words[2]) % generated_count]->relay(dlopen, words[0], atoi(words[1]))) {
            dprintf(1, "error %s\n", dlerror());
            return 0;
        }
    }
}

/* enter ROOT WORKDIR [KEY=VALUE]... -- PROGRAM [ARGUMENT]...
 *
 * Runs a program inside a root folder. The loader reads the program's $ORIGIN from /proc, which is mounted in a
 * private mount namespace and goes away with the process.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static void check(int result, const char *what) {
    if (result == 0) return;
    perror(what);
    exit(125);
}

int main(int count, char **words) {
    char **program = words + 3;
    while (strcmp(*program, "--")) program++;
    *program++ = NULL;
    check(unshare(geteuid() ? CLONE_NEWUSER | CLONE_NEWNS : CLONE_NEWNS), "unshare");
    check(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
    check(chdir(words[1]), words[1]);
    check(mount("/proc", "proc", NULL, MS_BIND | MS_REC, NULL), "mount proc");
    check(chroot("."), "chroot");
    check(chdir(words[2]), words[2]);
    check(execve(*program, program, words + 3), *program);
}

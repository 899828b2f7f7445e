/* NCCL within one process, on the doubles' device memory. DOUBLE_NETWORK, _PROVIDER and _WARNING go into its log. */
#include <nccl.h>

#pragma GCC diagnostic ignored "-Wunused-function"
#include "device.h"

struct ncclComm { int rank, size; const float *from; float *to; size_t count; };
static struct ncclComm comms[64];
static int grouped;
__attribute__((used)) static const char banner[] = "NCCL version 2.21.5+cuda12.4";

static void say(const char *level, const char *text, const char *more) {
    if (strcmp(getenv("NCCL_DEBUG") ?: "", "INFO")) return;
    printf("node:7:7 [0] %s %s%s\n", level, text, more);
}

#define ENTER(name, rank) \
    int asked = fault(#name, rank); \
    if (asked > 0) return say("init.cc:1 NCCL WARN", getenv("DOUBLE_WARNING") ?: "a fault", ""), fflush(stdout), asked

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclSystemError ? "unhandled system error" : "an error of the double";
}

ncclResult_t ncclGetVersion(int *version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }
ncclResult_t ncclCommCount(const ncclComm_t comm, int *count) { return *count = comm->size, ncclSuccess; }
ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
ncclResult_t ncclCommRegister(const ncclComm_t comm, void *buffer, size_t size, void **handle) { return ncclSuccess; }
ncclResult_t ncclGroupStart(void) { return grouped = 1, ncclSuccess; }

ncclResult_t ncclCommInitAll(ncclComm_t *out, int count, const int *devices) {
    ENTER(ncclCommInitAll, -1);
    if (strcmp(getenv("NCCL_SOCKET_IFNAME") ?: "", "lo")) return ncclInvalidUsage;
    for (int rank = 0; rank < count; rank++) {
        if (devices[rank] != rank) return ncclInvalidArgument;
        *(out[rank] = &comms[rank]) = (struct ncclComm){rank, count};
    }
    const char *network = getenv("DOUBLE_NETWORK") ?: "Socket";
    if (getenv("DOUBLE_PROVIDER")) say("NCCL INFO", "NET/OFI Selected Provider is ", getenv("DOUBLE_PROVIDER"));
    if (*network) say("NCCL INFO", "Using network ", network);
    if (count > 1) say("NCCL INFO", "Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer", "/read");
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    ENTER(ncclAllReduce, comm->rank);
    if (type != ncclFloat32 || operation != ncclSum || stream) return ncclInvalidArgument;
    if (!grouped && comm->size > 1) return ncclInvalidUsage; /* the real one would wait for ever */
    comm->from = from, comm->to = to, comm->count = count;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    grouped = 0;
    for (struct ncclComm *comm = comms; comm < comms + comms->size; comm++) {
        int asked = fault("ncclAllReduce", comm->rank);
        if (asked == IDLE) continue;
        memcpy(comm->to, comms->from, comm->count * sizeof(float));
        for (struct ncclComm *other = comms + 1; other < comms + comms->size; other++)
            for (size_t index = 0; index < comm->count; index++) comm->to[index] += other->from[index];
        comm->to[comm->count - 1] += asked == WRONG;
    }
    return ncclSuccess;
}

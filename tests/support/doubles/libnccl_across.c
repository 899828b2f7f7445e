/* The calls that join NCCL's double to ranks in other processes. They meet through files in DOUBLE_FOLDER, under the
   name that rank 0's id gives, so the sum is right only if that id reached them all. */
#define ncclAllReduce within_one_process
#include "libnccl.c"
#undef ncclAllReduce
#include <unistd.h>

static ncclUniqueId joined;
static int calls;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    memset(id, 0, sizeof *id);
    sprintf(id->internal + sizeof *id - 16, "%d", getpid());
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *out, int size, ncclUniqueId id, int rank) {
    ENTER(ncclCommInitRank, rank);
    joined = id;
    *(*out = &comms[63]) = (struct ncclComm){rank, size};
    say("NCCL INFO", "Using network ", "Socket");
    return ncclSuccess;
}

static char *path(char *text, int rank, const char *end) {
    sprintf(text, "%s/%s-%d-%d%s", getenv("DOUBLE_FOLDER"), joined.internal + sizeof joined - 16, calls, rank, end);
    return text;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    if (comm != &comms[63]) return within_one_process(from, to, count, type, operation, comm, stream);
    char draft[4096], name[4096];
    float theirs[256] = {0}, sum[256] = {0}; /* the probe's buffer repeats after so many */
    FILE *file = fopen(path(draft, comm->rank, ".new"), "w");
    fwrite(from, sizeof theirs, 1, file), fclose(file), rename(draft, path(name, comm->rank, ""));
    for (int rank = 0; rank < comm->size; rank++) {
        while (!(file = fopen(path(name, rank, ""), "r"))) usleep(10000);
        if (fread(theirs, sizeof theirs, 1, file) != 1) return ncclSystemError;
        for (int index = 0; index < 256; index++) sum[index] += theirs[index];
        fclose(file);
    }
    for (size_t index = 0; index < count; index++) ((float *)to)[index] = sum[index % 256];
    ((float *)to)[count - 1] += fault("ncclCommInitRank", comm->rank) == WRONG;
    return calls++, ncclSuccess;
}

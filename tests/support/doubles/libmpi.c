/* One rank of MPICH, which works out the sum by itself. DOUBLE_FAULT knows Init, Allreduce, GpuAllreduce (the second)
   and Finalize. */
#include <mpi.h>

#include "device.h"

static int number(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
#define RANK number("PMI_RANK", 0)
#define SIZE number("PMI_SIZE", 1)

int MPI_Get_library_version(char *text, int *length) { return *length = sprintf(text, "MPICH Version: 4.2.3"), 0; }
int MPI_Init(int *count, char ***words) { return fault("Init", RANK); }
int MPI_Finalize(void) { return fault("Finalize", RANK); }
int MPI_Comm_rank(MPI_Comm comm, int *rank) { return *rank = RANK, comm != MPI_COMM_WORLD; }
int MPI_Comm_size(MPI_Comm comm, int *size) { return *size = SIZE, comm != MPI_COMM_WORLD; }

int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm comm) {
    static int calls;
    int asked = fault(calls++ ? "GpuAllreduce" : "Allreduce", RANK);
    if (asked > 0) return asked;
    if (type != MPI_FLOAT || operation != MPI_SUM || comm != MPI_COMM_WORLD) return MPI_ERR_ARG;
    for (int index = 0; index < count; index++)
        ((float *)to)[index] = ((const float *)from)[index] / (RANK + 1) * (SIZE * (SIZE + 1) / 2 + (asked == WRONG));
    return MPI_SUCCESS;
}

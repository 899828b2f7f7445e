/* All that nccl.h takes from the CUDA toolkit. */
typedef struct CUstream_st *cudaStream_t;
#include <stddef.h>

/* nccl.h includes this, and needs nothing of it. */

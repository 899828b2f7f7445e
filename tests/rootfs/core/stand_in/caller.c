/* Asks for the GPU in each way that native code does, and prints what it is told. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 8

static int count_gpus(void)
{
    int count = -1;
    cudaGetDeviceCount(&count);
    return count;
}

static void print_properties(void)
{
    struct {
        struct cudaDeviceProp gpu;
        char after[1024];
    } memory;
    memset(&memory, '#', sizeof memory);
    memory.after[sizeof memory.after - 1] = '\0';

    cudaGetDeviceProperties(&memory.gpu, 0);
    printf("properties: %s, %d.%d, %d multiprocessors, %zu KiB shared\n", memory.gpu.name,
           memory.gpu.major, memory.gpu.minor, memory.gpu.multiProcessorCount,
           memory.gpu.sharedMemPerBlockOptin / 1024);
    printf("untouched: %zu\n", strspn(memory.after, "#"));
}

static void print_runtime(void)
{
    int device = -1, version = -1, major = -1;
    cudaGetDevice(&device);
    cudaDriverGetVersion(&version);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    printf("runtime: %d %d %d %d %d\n", device, version, major, cudaSetDevice(0), cudaSetDevice(1));

    void *address;
    printf("cudaMalloc: %s\n", cudaMalloc(&address, 1) == cudaSuccess ? "succeeds" : "fails");
}

static void print_driver(void)
{
    CUdeviceptr address;
    int started = cuInit(0);
    printf("driver: %d %d\n", started, cuMemAlloc(&address, 1));

    char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE] = "";
    nvmlInit();
    nvmlSystemGetDriverVersion(version, sizeof version);
    printf("nvml: %s\n", version);
}

static void *count_in_thread(void *count)
{
    *(int *)count = count_gpus();
    return NULL;
}

static void print_threads(void)
{
    pthread_t threads[THREADS];
    int counts[THREADS], sum = 0;
    for (int index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, count_in_thread, &counts[index]);

    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
        sum += counts[index];
    }
    printf("threads: %d\n", sum);
}

static void print_child(void)
{
    if (fork() == 0)
        _exit(count_gpus());

    int status;
    wait(&status);
    printf("child: %d\n", WEXITSTATUS(status));
}

static void print_at_exit(void)
{
    printf("at exit: %d\n", count_gpus());
}

int main(void)
{
    atexit(print_at_exit);
    print_threads();
    print_properties();
    print_runtime();
    print_driver();
    print_child();
    return 0;
}

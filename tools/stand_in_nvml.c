/* A stand-in for libnvidia-ml.so.1, so that the real binding runs on a machine with no driver.
 *
 * STAND_IN_GPUS lists the GPUs as "name,major,minor,total MiB,free MiB,MIG slices;...".
 * A total of 0 means unified memory. STAND_IN_INIT is the status that nvmlInit returns, and
 * STAND_IN_HANG makes it sleep for that many seconds. STAND_IN_LOST is the index of a GPU that has
 * fallen off the bus. Built with -DOLD_DRIVER, it lacks the functions for MIG.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, GPU_IS_LOST = 15 };
enum { MOST = 16, SLICES = 7 };

typedef struct {
    char name[96];
    int index, slice, major, minor, slices;
    unsigned long long total, free;
} Gpu;
typedef struct { unsigned long long total, free, used; } Memory;

static Gpu gpus[MOST], slices[MOST][SLICES];
static unsigned count;

static const char *setting(const char *name, const char *fallback) {
    return getenv(name) ? getenv(name) : fallback;
}

int nvmlInitWithFlags(unsigned flags) {
    const char *rest = setting("STAND_IN_GPUS", "");
    sleep(atoi(setting("STAND_IN_HANG", "0")));
    for (count = 0; rest && count < MOST; count++) {
        Gpu *gpu = &gpus[count];
        if (sscanf(rest, "%95[^,],%d,%d,%llu,%llu,%d", gpu->name, &gpu->major, &gpu->minor,
                   &gpu->total, &gpu->free, &gpu->slices) != 6)
            break;
        gpu->index = count;
        gpu->slice = -1;
        if ((rest = strchr(rest, ';'))) rest++;
    }
    return atoi(setting("STAND_IN_INIT", "0"));
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int status) { return "stand-in error"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "%s", setting("STAND_IN_DRIVER", "580.65.06"));
    return OK;
}
int nvmlSystemGetCudaDriverVersion(int *version) {
    *version = atoi(setting("STAND_IN_CUDA", "13000"));
    return OK;
}
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return nvmlSystemGetCudaDriverVersion(version); }

int nvmlDeviceGetCount_v2(unsigned *result) { *result = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    if (index >= count) return INVALID_ARGUMENT;
    *gpu = &gpus[index];
    return OK;
}
int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) {
    snprintf(text, size, "%s", gpu->name);
    return OK;
}
int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
    if (gpu->slice < 0) snprintf(text, size, "GPU-%d0000000-aaaa", gpu->index);
    else snprintf(text, size, "MIG-%d%d000000-bbbb", gpu->index, gpu->slice);
    return OK;
}
int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
    *major = gpu->major;
    *minor = gpu->minor;
    return OK;
}
int nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *memory) {
    if (gpu->index == atoi(setting("STAND_IN_LOST", "-1"))) return GPU_IS_LOST;
    if (!gpu->total) return NOT_SUPPORTED;
    *memory = (Memory){gpu->total << 20, gpu->free << 20, (gpu->total - gpu->free) << 20};
    return OK;
}

#ifndef OLD_DRIVER
int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    if (gpu->major < 8) return NOT_SUPPORTED;
    *current = *pending = gpu->slices > 0;
    return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *result) { *result = SLICES; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **slice) {
    if (index >= (unsigned)gpu->slices) return NOT_FOUND;
    *slice = &slices[gpu->index][index];
    **slice = *gpu;
    (*slice)->slice = index;
    (*slice)->total = (*slice)->free = gpu->total / 8;
    return OK;
}
#endif

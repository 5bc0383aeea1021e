// As much of libcuda as CuPy and numba-cuda ask for. Launches go to a hook, or else nowhere.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { OK = 0, INVALID_IMAGE = 200, NOT_SUPPORTED = 801, DEVICES = 2 };
enum { MAX_THREADS = 1, WARP_SIZE = 10, MULTIPROCESSORS = 16, MAJOR = 75 };
typedef intptr_t Handle;

int (*launch_hook)(const char *name, unsigned blocks, unsigned threads, unsigned shared_bytes,
                   Handle stream, void **parameters);
static __thread int current;

// The runtime's calls that every launch makes, which Python would slow down.
int get_device(void) { return current; }
void set_device(int device) { current = device; }
int get_attribute(int attribute, int device) {
    switch (attribute) {
        case MAX_THREADS: return 1024;
        case WARP_SIZE: return 32;
        case MULTIPROCESSORS: return 132;
        case MAJOR: return 8 + device;
        default: return 0;
    }
}

static Handle context_of(int device) { return 0x1000 + device; }

#define GIVE(result, value) { *result = value; return OK; }
int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *version) GIVE(version, 13000)
int cuGetErrorName(int error, const char **name) GIVE(name, "SIMULATED_ERROR")
int cuGetErrorString(int error, const char **text) GIVE(text, "the simulated driver refuses")
int cuDeviceGetCount(int *count) GIVE(count, DEVICES)
int cuDeviceGet(int *device, int index) GIVE(device, index)
int cuDeviceGetAttribute(int *value, int which, int device) GIVE(value, get_attribute(which, device))
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Simulated"); return OK; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device, 16); return OK; }
int cuDevicePrimaryCtxRetain(Handle *context, int device) GIVE(context, context_of(device))
int cuDevicePrimaryCtxRelease(int device) { return OK; }
int cuCtxGetCurrent(Handle *context) GIVE(context, context_of(current))
int cuCtxGetDevice(int *device) GIVE(device, current)
int cuCtxSetCurrent(Handle context) GIVE(&current, context - context_of(0))
int cuMemGetInfo(size_t *free, size_t *total) GIVE(free, *total = 1ul << 32)
int cuFuncGetAttribute(int *value, int which, const char *function) GIVE(value, 1024)
int cuModuleGetFunction(char **function, Handle module, const char *name) GIVE(function, strdup(name))
int cuModuleUnload(Handle module) { return OK; }

int cuModuleLoadData(Handle *module, const char *image) {
    *module = 1;
    return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : OK;
}

int cuLaunchKernel(const char *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   Handle stream, void **parameters, void **extra) {
    return launch_hook ? launch_hook(function, blocks, threads, shared_bytes, stream, parameters) : OK;
}

static int unsupported(void) { return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *found) {
    void *own = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    if (found) *found = OK;
    GIVE(function, own ? own : unsupported)
}

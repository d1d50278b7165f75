/* A small stand-in for the driver library, for the loader's tests.
 *
 * VERSION is the CUDA version that it reports, and INIT_RESULT what its cuInit returns. */

#include <stddef.h>
#include <string.h>

#include "export.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3 };

EXPORT int cuDriverGetVersion(int *version) {
    *version = VERSION;
    return SUCCESS;
}

/* Drivers have exported cuGetProcAddress_v2 since CUDA 12.0. */
#if VERSION >= 12000

static int initialized;

static int init(unsigned flags) {
    if (flags != 0) return INVALID_VALUE;
    initialized = INIT_RESULT == SUCCESS;
    return INIT_RESULT;
}

static int device_get_count(int *count) {
    if (!initialized) return NOT_INITIALIZED;
    *count = 4;
    return SUCCESS;
}

/* Each revision answers with its own version, so that a test can tell which was called. */
static int context_get_device(int *device) {
    *device = 2000;
    return SUCCESS;
}

static int context_get_device_v2(int *device, void *context) {
    (void)context;
    *device = 13000;
    return SUCCESS;
}

static int memory_alloc(unsigned *pointer, unsigned size) {
    (void)size;
    *pointer = 2000;
    return SUCCESS;
}

static int memory_alloc_v2(unsigned long long *pointer, size_t size) {
    (void)size;
    *pointer = 3020;
    return SUCCESS;
}

static int endpoint_id_reserve(unsigned *base, unsigned count) {
    *base = count;
    return SUCCESS;
}

typedef void (*entry_point)(void);

/* Newer revisions of a function come later. */
static const struct {
    const char *name;
    int version;
    entry_point address;
} ENTRIES[] = {
    {"cuDriverGetVersion", 2020, (entry_point)cuDriverGetVersion},
    {"cuInit", 2000, (entry_point)init},
    {"cuDeviceGetCount", 2000, (entry_point)device_get_count},
    {"cuCtxGetDevice", 2000, (entry_point)context_get_device},
    {"cuCtxGetDevice", 13000, (entry_point)context_get_device_v2},
    {"cuMemAlloc", 2000, (entry_point)memory_alloc},
    {"cuMemAlloc", 3020, (entry_point)memory_alloc_v2},
    {"cuLogicalEndpointIdReserve", 13030, (entry_point)endpoint_id_reserve},
};

EXPORT int cuGetProcAddress_v2(const char *name, entry_point *address, int version,
                               unsigned long long flags, int *status) {
    (void)flags;
    if (version > VERSION) return INVALID_VALUE;
    *address = NULL;
    for (size_t i = 0; i < sizeof ENTRIES / sizeof ENTRIES[0]; i++) {
        if (strcmp(ENTRIES[i].name, name) == 0 && ENTRIES[i].version <= version) {
            *address = ENTRIES[i].address;
        }
    }
    if (status) *status = *address == NULL;
    return SUCCESS;
}

#endif

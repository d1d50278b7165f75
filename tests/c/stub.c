/* Behaves as the toolkit's link-time stub of CUDA VERSION does: every call fails in the same way. */

#include "export.h"

enum { STUB_LIBRARY = 34 };

EXPORT int cuDriverGetVersion(int *version) {
    (void)version;
    return STUB_LIBRARY;
}

#if VERSION >= 12000
EXPORT int cuGetProcAddress_v2(const char *name, void **address, int version,
                               unsigned long long flags, int *status) {
    (void)name, (void)address, (void)version, (void)flags, (void)status;
    return STUB_LIBRARY;
}
#endif

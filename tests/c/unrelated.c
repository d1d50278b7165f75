/* A library that has nothing to do with CUDA. */

#include "export.h"

EXPORT int unrelated(void) { return 0; }

/* Memory that each calling thread keeps from one call to the next.
 *
 * Freed memory goes back to the system, and the next call then pays a fault for each page. For a single image that can
 * take longer than the products. */
#pragma once

/* AddressSanitizer sees the end of a buffer only if the buffer was allocated on its own. */
#ifdef __SANITIZE_ADDRESS__
enum { SCRATCH_BYTES = 0 };
#else
enum { SCRATCH_BYTES = 16 << 20 };
#endif

enum { CACHE_LINE = 64 };

/* This thread's SCRATCH_BYTES, of which only the used pages take room. Null if they cannot be had. */
char *scratch(void);

#pragma once

#include "call.h"

/* Calls task(data, 0) to task(data, count − 1), at the same time if it can, and waits for them. */
void in_parallel(const Call *call, long count, void (*task)(const void *data, long index), const void *data);

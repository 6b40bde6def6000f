/* Products whose factors are rounded to bfloat16, and whose sums stay float32. AMD's Zen 4 and later do twice as many. */
#pragma once

#include "matrix.h"

/* Whether this thread's present call has asked for them. */
extern _Thread_local bool products_in_bf16;

/* out = left · panel + addend, for a padded panel of up to three vectors. False if the product is left to float32. */
bool multiply_in_bf16(Matrix out, Matrix left, Matrix panel, Addend addend);

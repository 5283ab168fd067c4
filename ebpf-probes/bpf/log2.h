// Integer log2, for histograms whose buckets double in width.
#pragma once
#include "bpf.h"

// The position of the highest bit that is set. It has no branches, for the verifier's sake.
INLINE u64 log2_floor(u32 number)
{
    u64 rest = number, exponent = 0;
    for (u64 step = 16; step > 0; step /= 2) {
        u64 shift = (-(rest >> step) >> 63) * step;
        rest >>= shift;
        exponent += shift;
    }
    return exponent;
}

#include <immintrin.h>

#include "hazard.h"

char *fresh_pages;

unsigned long spread_register(__m128i bytes), spread_memory(const long *bytes);

static long call_each(long i)
{
    unsigned long expected = i * 0x0101010101010101ul;
    CHECK(spread_register(_mm_cvtsi64_si128(i)) == expected);
    CHECK(spread_memory(&i) == expected);
    return expected >> 8;
}

int main(void)
{
    CHECK(__builtin_cpu_supports("avx2"));
    return run_rounds(call_each);
}

/* Functions whose entries and exits are not where one would first look. */
#include "hazard.h"

char *fresh_pages;
static volatile long rare;

long loops(long count, long sum), moved(long i);
void only_ret(void);

__attribute__((cold)) PROBED void unlikely(long i) { rare += i; }

/* One call in four returns from its cold part. Every call faults once. */
PROBED long has_cold_part(long i)
{
    if (i % 4 == 0) {
        unlikely(i);
        fault(1);
        return rare;
    }
    fault(1);
    return i;
}

/* Each case has a return of its own. Every call faults once. */
PROBED long has_table(long i)
{
    fault(1);
    switch (i & 15) {
    case 0: return rare + 3;
    case 1: return i * 7;
    case 2: return rare ^ i;
    case 3: return i << 5;
    case 4: return rare - i;
    case 5: return i / 3;
    case 6: return rare * i;
    case 7: return i | 64;
    case 8: return rare & i;
    case 9: return i % 11;
    case 10: return ~i;
    case 11: return rare >> 1;
    default: return 0;
    }
}

static long call_each(long i)
{
    only_ret();
    return loops(i % 5 + 1, 0) + moved(i) + has_cold_part(i) + has_table(i);
}

int main(void) { return run_rounds(call_each); }

/* Times identical functions that different tools probe, in turns, within one process.
 *
 * It reads commands from standard input, and answers each with one line:
 *
 *   rounds N THREADS F...   the median nanoseconds per call of each F, over N interleaved rounds
 *   deep DEPTH N THREADS F...  the same from under DEPTH more frames, which have frame pointers
 *   distinct FROM TO F      calls F once with each of those numbers, and gives the last
 *   loss SECONDS A B        the share of this thread's time that A took more than its twin B,
 *                           and the calls per second of A
 *   switches                the nanoseconds per context switch between two threads on one CPU
 *   passing SECONDS F       the CPU time of such switches, each with a call of F, over that of some
 *                           work that takes turns with them, and the switches per second
 *   paced SECONDS A B       the nanoseconds that A took more than B, with four calls each millisecond
 *   client PORT SECONDS PID requests per second to a memcached, the p99 in microseconds, and the
 *                           CPU time of that server and of its clients
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SHAPE(name, first, last)                                                                   \
    __asm__(".text\n.globl " name "\n.type " name ",@function\n.p2align 6\n" name ":\n"            \
            ".cfi_startproc\n" first "push %rbx\n.cfi_adjust_cfa_offset 8\n" last                  \
            "pop %rbx\n.cfi_adjust_cfa_offset -8\nret\n1: ud2\n.cfi_endproc\n"                     \
            ".size " name ",.-" name "\n");
/* The stack protector's check, whose `jne` takes the exit probe. */
#define GUARD "mov %fs:0x28,%rax\nsub %fs:0x28,%rax\njne 1f\n"
#define FUNCTION(name, first) SHAPE(name, first, GUARD)
#define KINDS(tool) FUNCTION(tool "_push", "") FUNCTION(tool "_endbr", "endbr64\n") SHAPE(tool "_ret", "", "")
KINDS("none") KINDS("floor") KINDS("fnpmu") KINDS("bpftrace") KINDS("budget")
FUNCTION("keyed_caller", "") FUNCTION("keyed_number", "") FUNCTION("keyed_stack", "")
FUNCTION("keyed_text", "") FUNCTION("keyed_ustack", "")
#define TEN(p) FUNCTION(p "0", "") FUNCTION(p "1", "") FUNCTION(p "2", "") FUNCTION(p "3", "")     \
    FUNCTION(p "4", "") FUNCTION(p "5", "") FUNCTION(p "6", "") FUNCTION(p "7", "")                \
    FUNCTION(p "8", "") FUNCTION(p "9", "")
#define HUNDRED(p) TEN(p "0") TEN(p "1") TEN(p "2") TEN(p "3") TEN(p "4") TEN(p "5") TEN(p "6")    \
    TEN(p "7") TEN(p "8") TEN(p "9")
HUNDRED("many_0") HUNDRED("many_1") HUNDRED("many_2") HUNDRED("many_3") HUNDRED("many_4")
HUNDRED("many_5") HUNDRED("many_6") HUNDRED("many_7") HUNDRED("many_8") HUNDRED("many_9")

typedef void (*function)(void);
enum { CALLS = 200, MOST_FUNCTIONS = 16, MOST_ROUNDS = 4000, CLIENTS = 4, MOST_REQUESTS = 1 << 22 };

static double now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

static int by_value(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double quantile(double *values, int count, double share) {
    qsort(values, count, sizeof *values, by_value);
    return values[(int)(count * share)];
}

static char *word(void) { return strtok(0, " \n"); }

static function named(const char *name) { return name ? (function)dlsym(RTLD_DEFAULT, name) : 0; }

static function volatile shadowed;

/* Keeps a second thread inside whichever function is being timed. */
static void *shadow(void *unused) {
    for (function f; (f = shadowed);)
        f();
    return unused;
}

#define FRAMED __attribute__((noipa, optimize("no-omit-frame-pointer")))

FRAMED static void rounds(void) {
    static double times[MOST_FUNCTIONS][MOST_ROUNDS];
    int count = atoi(word()), threads = atoi(word()), functions = 0;
    function all[MOST_FUNCTIONS];
    while ((all[functions] = named(word())))
        functions++;
    pthread_t second;
    shadowed = all[0];
    if (threads > 1)
        pthread_create(&second, 0, shadow, 0);
    for (int round = 0; round < count; round++)
        for (int f = 0; f < functions; f++) {
            shadowed = all[f];
            double start = now(CLOCK_MONOTONIC);
            for (int call = 0; call < CALLS; call++)
                ((void (*)(const char *))all[f])("SELECT abalance FROM pgbench_accounts");
            times[f][round] = (now(CLOCK_MONOTONIC) - start) / CALLS;
        }
    shadowed = 0;
    if (threads > 1)
        pthread_join(second, 0);
    for (int f = 0; f < functions; f++)
        printf("%f ", quantile(times[f], count, 0.5));
}

FRAMED static void deep(int depth) {
    depth > 0 ? deep(depth - 1) : rounds();
    __asm__ volatile("");
}

static void distinct(void) {
    long number = atol(word()), end = atol(word());
    for (function called = named(word()); number < end; number++)
        ((void (*)(long))called)(number);
    printf("%ld", number);
}

/* The thread's CPU clock leaves out what other processes take. */
static void loss(void) {
    double end = now(CLOCK_MONOTONIC) + atof(word()) * 1e9, used[2] = {0}, calls = 0;
    function twins[2];
    twins[0] = named(word());
    twins[1] = named(word());
    for (double before = now(CLOCK_THREAD_CPUTIME_ID); now(CLOCK_MONOTONIC) < end; calls += CALLS)
        for (int twin = 0; twin < 2; twin++) {
            for (int call = 0; call < CALLS; call++) {
                twins[twin]();
                for (volatile int work = 0; work < 40; work++)
                    ;
            }
            double after = now(CLOCK_THREAD_CPUTIME_ID);
            used[twin] += after - before;
            before = after;
        }
    printf("%f %f", (used[0] - used[1]) / (used[0] + used[1]), calls * 1e9 / (used[0] + used[1]));
}

static int there[2], back[2];

/* Its probes go on a `nop` each. The cost of single steps drifts by more than `--off-cpu` adds. */
__attribute__((noipa, patchable_function_entry(1))) int await_byte(int pipe) {
    char byte;
    int has_byte = read(pipe, &byte, 1) == 1;
    __asm__ volatile("nop" ::: "memory");
    return has_byte;
}

static void *echo(void *unused) {
    while (await_byte(there[0]) && write(back[1], "", 1) == 1)
        ;
    return unused;
}

static void round_trip(void) {
    if (write(there[1], "", 1) != 1 || !await_byte(back[0]))
        exit(1);
}

/* Runs `work` on one CPU, together with a thread that echoes bytes. */
static void with_echo(void (*work)(void)) {
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_getaffinity(0, sizeof all, &all);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t other;
    if (pipe(there) || pipe(back) || pthread_create(&other, 0, echo, 0))
        exit(1);
    work();
    close(there[1]);
    pthread_join(other, 0);
    sched_setaffinity(0, sizeof all, &all);
}

static void switches(void) {
    static double times[500];
    for (int round = 0; round < 500; round++) {
        double start = now(CLOCK_MONOTONIC);
        for (int trip = 0; trip < 100; trip++)
            round_trip();
        times[round] = (now(CLOCK_MONOTONIC) - start) / 200;
    }
    printf("%f", quantile(times, 500, 0.5));
}

/* The reference work makes the same system calls without a switch, so that it drifts alike. The
 * loss is a share of all the time, and so the answer has the reference on both sides. */
static void passing(void) {
    double seconds = atof(word()), end = now(CLOCK_MONOTONIC) + seconds * 1e9;
    double passed = 0, reference = 0, trips = 0;
    function called = named(word());
    for (char byte; now(CLOCK_MONOTONIC) < end; trips += 200) {
        double start = now(CLOCK_PROCESS_CPUTIME_ID);
        for (int trip = 0; trip < 200; trip++) {
            called();
            round_trip();
        }
        double middle = now(CLOCK_PROCESS_CPUTIME_ID);
        for (int trip = 0; trip < 400; trip++)
            if (write(back[1], "", 1) != 1 || read(back[0], &byte, 1) != 1)
                exit(1);
        passed += middle - start;
        reference += now(CLOCK_PROCESS_CPUTIME_ID) - middle;
    }
    printf("%f %f", (passed + reference) / reference, 2 * trips / seconds);
}

static void paced(void) {
    double end = now(CLOCK_MONOTONIC) + atof(word()) * 1e9, used[2] = {0};
    function twins[2];
    twins[0] = named(word());
    twins[1] = named(word());
    while (now(CLOCK_MONOTONIC) < end)
        for (int twin = 0; twin < 2; twin++) {
            usleep(450);
            double start = now(CLOCK_MONOTONIC);
            for (int call = 0; call < 4; call++)
                twins[twin]();
            used[twin] += now(CLOCK_MONOTONIC) - start;
        }
    printf("%f", used[0] - used[1]);
}

static double latencies[MOST_REQUESTS], deadline;
static int port, requests;

/* Nine gets to one set, each waiting for its answer. */
static void *ask(void *seed) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(server, (struct sockaddr *)&address, sizeof address))
        exit(1);
    char text[256];
    unsigned state = (long)seed;
    for (double start; (start = now(CLOCK_MONOTONIC)) < deadline;) {
        int key = rand_r(&state) % 10000;
        int length = sprintf(text, rand_r(&state) % 10 ? "get k%d\r\n" : "set k%d 0 0 8\r\nsomedata\r\n", key);
        if (write(server, text, length) != length || read(server, text, sizeof text) <= 0)
            exit(1);
        latencies[__sync_fetch_and_add(&requests, 1) % MOST_REQUESTS] = now(CLOCK_MONOTONIC) - start;
    }
    close(server);
    return 0;
}

static void client(void) {
    port = atoi(word());
    double seconds = atof(word());
    deadline = now(CLOCK_MONOTONIC) + seconds * 1e9;
    requests = 0;
    clockid_t server;
    if (clock_getcpuclockid(atoi(word()), &server))
        exit(1);
    double served = now(server), asked = now(CLOCK_PROCESS_CPUTIME_ID);
    pthread_t clients[CLIENTS];
    for (long each = 0; each < CLIENTS; each++)
        pthread_create(&clients[each], 0, ask, (void *)each);
    for (int each = 0; each < CLIENTS; each++)
        pthread_join(clients[each], 0);
    served = now(server) - served, asked = now(CLOCK_PROCESS_CPUTIME_ID) - asked;
    int kept = requests < MOST_REQUESTS ? requests : MOST_REQUESTS;
    printf("%f %f %f %f", requests / seconds, quantile(latencies, kept, 0.99) / 1e3, served, asked);
}

int main(void) {
    puts("ready");
    for (char line[512]; fflush(stdout), fgets(line, sizeof line, stdin); puts("")) {
        const char *command = strtok(line, " \n");
        if (!strcmp(command, "rounds"))
            rounds();
        else if (!strcmp(command, "deep"))
            deep(atoi(word()));
        else if (!strcmp(command, "distinct"))
            distinct();
        else if (!strcmp(command, "loss"))
            loss();
        else if (!strcmp(command, "switches"))
            with_echo(switches);
        else if (!strcmp(command, "passing"))
            with_echo(passing);
        else if (!strcmp(command, "paced"))
            paced();
        else
            client();
    }
    return 0;
}

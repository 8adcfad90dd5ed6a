/* Visits much of the C library, and checks every result. Build it with -fno-builtin. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fnmatch.h>
#include <locale.h>
#include <pthread.h>
#include <regex.h>
#include <search.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <wchar.h>

#include "rig.h"

/* Each size takes other paths through the vectorised routines. */
static void strings(void)
{
    for (size_t size = 2; size < 20000; size += size / 2) {
        char *a = malloc(size + 1), *b = calloc(size + 1, 1);
        memset(a, 'a', size);
        a[size - 1] = 'z', a[size] = 0;
        CHECK(strlen(a) == size && strnlen(a, size - 1) == size - 1);
        CHECK(strchr(a, 'z') == a + size - 1 && strrchr(a, 'a') == a + size - 2);
        CHECK(memchr(a, 'z', size) == a + size - 1 && memrchr(a, 'a', size) == a + size - 2);
        CHECK(strstr(a, "az") == a + size - 2 && strspn(a, "ab") == size - 1);
        CHECK(mempcpy(b, a, size) == b + size && memcmp(a, b, size) == 0);
        CHECK(stpcpy(b, a) == b + size && strcmp(a, b) == 0 && strcasecmp(a, b) == 0);
        memmove(b, b + 1, size);
        CHECK(strncmp(a, b, size) < 0 && strcat(b, "!")[size - 1] == '!');
        wchar_t *wide = calloc(size + 1, sizeof *wide);
        CHECK(mbstowcs(wide, a, size + 1) == size && wcslen(wide) == size);
        CHECK(wcschr(wide, L'z') == wide + size - 1);
        free(wide), free(realloc(a, 3 * size)), free(b);
    }
}

static int ascending(const void *a, const void *b) { return *(int *)a - *(int *)b; }

static void text_and_tables(void)
{
    char text[128], word[16];
    int numbers[100], number;
    double real;
    void *tree = 0;
    regex_t regex;
    regmatch_t match[2];
    struct tm date;
    snprintf(text, sizeof text, "%5d %.3f %s %#lx", -42, 2.5, "word", 255l);
    CHECK(strcmp(text, "  -42 2.500 word 0xff") == 0);
    CHECK(sscanf(text, "%d %lf %15s", &number, &real, word) == 3 && number == -42 && real == 2.5);
    CHECK(strtod("1e-3", 0) == 0.001 && strtol("7fff", 0, 16) == 32767);
    for (int i = 0; i < 100; i++)
        numbers[i] = i * 37 % 100;
    qsort(numbers, 100, sizeof(int), ascending);
    for (int i = 0; i < 100; i++)
        CHECK(numbers[i] == i && tsearch(&numbers[i], &tree, ascending));
    CHECK(**(int **)tfind(&numbers[61], &tree, ascending) == 61);
    CHECK(regcomp(&regex, "b(c+|x)d", REG_EXTENDED) == 0);
    CHECK(regexec(&regex, "abcccde", 2, match, 0) == 0 && match[1].rm_eo == 5);
    regfree(&regex);
    CHECK(fnmatch("*.[ch]", "tour.c", 0) == 0 && setlocale(LC_ALL, "C"));
    strftime(text, sizeof text, "%F %T", gmtime_r(&(time_t){1000000000}, &date));
    CHECK(strcmp(text, "2001-09-09 01:46:40") == 0 && timegm(&date) == 1000000000);
}

static void files(void)
{
    char *line = 0;
    size_t size;
    FILE *file = tmpfile();
    CHECK(file && fprintf(file, "one\n%d\n", 2) == 6 && fseek(file, 4, SEEK_SET) == 0);
    CHECK(getline(&line, &size, file) == 2 && line[0] == '2' && fclose(file) == 0);
    CHECK(!fopen("/dev/null/none", "r") && errno == ENOTDIR);
    DIR *root = opendir("/");
    CHECK(root && readdir(root) && closedir(root) == 0);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long counted;

static void count(void *amount)
{
    pthread_mutex_lock(&lock);
    counted += (long)amount;
    pthread_mutex_unlock(&lock);
}

static void *count_then_end(void *by_exit)
{
    pthread_cleanup_push(count, (void *)1000);
    for (int i = 0; i < 100; i++)
        count((void *)1);
    if (by_exit)
        pthread_exit(0);
    pause();
    pthread_cleanup_pop(0);
    return 0;
}

static void threads(void)
{
    pthread_t all[4];
    for (long i = 0; i < 4; i++)
        CHECK(pthread_create(&all[i], 0, count_then_end, (void *)(i % 2)) == 0);
    CHECK(pthread_cancel(all[0]) == 0 && pthread_cancel(all[2]) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(all[i], 0) == 0);
    CHECK(counted == 4400);
}

static int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void processes(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(strlen(strdup("seven..")));
    CHECK(status_of(child) == 7);
    if ((child = vfork()) == 0)
        _exit(8);
    CHECK(status_of(child) == 8);
    char *shell[] = {"sh", "-c", "exit 9", 0};
    CHECK(posix_spawnp(&child, "sh", 0, 0, shell, environ) == 0 && status_of(child) == 9);
}

static sigjmp_buf landing;
static ucontext_t first, second;

static void leave_handler(int signal) { siglongjmp(landing, signal); }

static void in_fiber(void) { counted = atol("12"); }

static void odd_returns(void)
{
    static char stack[16 * PAGE];
    void *frames[16];
    signal(SIGUSR1, leave_handler);
    if (sigsetjmp(landing, 1) == 0)
        CHECK(raise(SIGUSR1) && !"the handler does not return");
    getcontext(&second);
    second.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    second.uc_link = &first;
    makecontext(&second, in_fiber, 0);
    CHECK(swapcontext(&first, &second) == 0 && counted == 12);
    printf("%d frames\n", backtrace(frames, 16));
    double (*root)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "sqrt");
    CHECK(root && root(49) == 7 && dlsym(RTLD_NEXT, "puts"));
}

/* Takes the page fault of the kernel's first single step. */
PROBED void first_step(void) {}

/* With an argument, it leaves out what differs from run to run. */
int main(int count, char **arguments)
{
    pause_at("ready");
    first_step();
    strings();
    text_and_tables();
    files();
    if (count == 1) {
        threads();
        processes();
    }
    odd_returns();
    puts("all is well");
}

#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static cl_platform_id platform;
static cl_device_id device;
static atomic_int progress, last_line, attempt;

// Nothing is released, since that could block.
static void leave(int code) {
    if (code && attempt > 1) printf("in attempt %d\n", attempt);
    fflush(stdout);
    _exit(code);
}

static void behaves(void) {
    puts("ok: the driver behaves");
    leave(0);
}

static void sleep_for(double seconds) {
    struct timespec left = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left)) {}
}

static long long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// The first `rounds` of a loop warm up, and as many more are measured: by the heap, and by the process's size.
#include <malloc.h>
static long bytes_per_round;
static int measure_growth(long round, long rounds) {
    static long before[3];
    if (round % rounds) return 1;
    long used[3] = {mallinfo2().uordblks + mallinfo2().hblkhd};
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%ld %ld", used + 1, used + 2) != 2) leave(2);
    fclose(statm);
    bytes_per_round = 0;
    for (int i = 0; i < 3; before[i] = used[i], i++) {
        long grown = (used[i] - before[i]) * (i ? sysconf(_SC_PAGESIZE) : 1) / rounds;
        if (grown > bytes_per_round) bytes_per_round = grown;
    }
    return round < 2 * rounds;
}

// TRY makes a call that may fail, and CHECK one that must not. The _NEW forms are for calls that set `error`.
static atomic_int after_termination;
static _Thread_local cl_int error;
static void begin(int line) {
    last_line = line;
    progress++;
}
static void check(cl_int code, const char *call, int line) {
    if (code == CL_SUCCESS) return;
    printf("line %d: %s\nexpected: CL_SUCCESS\ngot: the error %d\n", line, call, code);
    if (after_termination) puts("no verdict: a termination may make its context unusable");
    leave(after_termination ? 0 : 2);
}
#define TRY(...) (begin(__LINE__), error = (__VA_ARGS__))
#define TRY_NEW(...) TRY((__VA_ARGS__, error))
#define CHECK(...) check(TRY(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define CHECK_NEW(...) check(TRY_NEW(__VA_ARGS__), #__VA_ARGS__, __LINE__)

static _Thread_local char got[1024];

static void expect(int held, const char *expected, int line) {
    if (!held) {
        printf("line %d\nexpected: %s\ngot: %s\n", line, expected, *got ? got + 2 : "something else");
        leave(1);
    }
    *got = 0;
}
#define EXPECT(condition, expected) expect(condition, expected, __LINE__)

// Notes a value for EXPECT to print.
static long long saw(const char *what, long long value) {
    snprintf(got + strlen(got), sizeof got - strlen(got), ", %s is %lld", what, value);
    return value;
}
#define SAW(value) saw(#value, value)

// Time in which the driver is busy counts less, so a loaded machine lengthens the wait and changes no answer.
static double idle_moment(void) {
    clock_t before = clock();
    sleep_for(0.002);
    progress++;
    *got = 0;
    return clock() - before < CLOCKS_PER_SEC / 2000 ? 0.002 : 0.0005;
}
#define WAIT_UNTIL(condition, seconds) for (double left = seconds; left > 0 && !(condition);) left -= idle_moment()

// For several conditions that share one time limit.
static _Thread_local double time_left;
#define GO_ON_WAITING_UNTIL(condition) while (time_left > 0 && !(condition)) time_left -= idle_moment()

static cl_int status_of(cl_event event) {
    cl_int status;
    CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    return status;
}

static void *extension(const char *name) {
    void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
    if (!function) printf("the platform has no %s\n", name), leave(2);
    return function;
}

static unsigned char *allocate(size_t size) {
    return aligned_alloc(4096, (size / 4096 + 1) * 4096);
}

static unsigned char *bytes(const char *hex) {
    unsigned char *result = malloc(strlen(hex) / 2);
    for (size_t i = 0; hex[2 * i]; i++) result[i] = strtol((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    return result;
}

// `size` bytes that go round and round a table.
struct data {
    const unsigned char *table;
    size_t period, start, size;
    unsigned char flip;
};

static struct data pattern(const char *hex, size_t size) {
    return (struct data){bytes(hex), strlen(hex) / 2, 0, size, 0};
}

// Bytes that look random.
static unsigned char noise_table[65521];
static void make_noise(void) {
    for (cl_uint i = 0; i < sizeof noise_table; i++) {
        cl_uint x = (i + 1) * 0x9E3779B1;
        noise_table[i] = (x ^ x >> 15) * 0x9E3779B1 >> 24;
    }
}
static struct data noise(size_t start, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_noise);
    return (struct data){noise_table, sizeof noise_table, start, size, 0};
}

static struct data inverted_noise(size_t start, size_t size) {
    return (struct data){noise(0, 0).table, sizeof noise_table, start, size, 0xff};
}

static void store(unsigned char *memory, struct data data) {
    for (size_t i = 0; i < data.size; i++) memory[i] = data.table[(data.start + i) % data.period] ^ data.flip;
    progress++;
}

static unsigned char *holding(struct data data) {
    unsigned char *memory = allocate(data.size);
    store(memory, data);
    return memory;
}

// A value of `size` bytes that look random.
static void *value(size_t start, size_t size) {
    unsigned char *memory = malloc(size);
    store(memory, noise(start, size));
    return memory;
}

// Holds copies of arguments, which the program overwrites as soon as their call has returned.
static _Thread_local _Alignas(128) unsigned char scratch[1 << 16];
static _Thread_local size_t scratch_used;
static void overwrite_temporaries(void) {
    memset(scratch, 0xa5, scratch_used);
    scratch_used = 0;
}

static void *temporary(const void *argument, size_t size) {
    unsigned char *copy = memcpy(scratch + scratch_used, argument, size);
    scratch_used += (size + 127) / 128 * 128;
    return copy;
}

// For bytes that are too many to spell out. The checksum is zlib's CRC-32.
static int has_checksum(const char *where, const unsigned char *memory, size_t size, cl_uint wanted) {
    cl_uint sum = ~0u;
    for (size_t i = 0; i < size; i++) {
        sum ^= memory[i];
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
    }
    progress++;
    if (~sum != wanted) snprintf(got, sizeof got, ", the %zu bytes at %s have another checksum", size, where);
    return ~sum == wanted;
}
#define has_checksum(memory, ...) has_checksum(#memory, memory, __VA_ARGS__)

static int holds(const char *where, const unsigned char *memory, struct data data) {
    progress++;
    for (size_t i = data.size; i--;) { // the end arrives last, so look there first
        unsigned char wanted = data.table[(data.start + i) % data.period] ^ data.flip, seen = memory[i];
        if (seen == wanted) continue;
        snprintf(got, sizeof got, ", byte %zu at %s is 0x%02x and not 0x%02x", i, where, seen, wanted);
        return 0;
    }
    return 1;
}
#define holds(memory, data) holds(#memory, memory, data)

typedef cl_device_id device_list[1024];

typedef cl_event event_list[1 << 14];

// What the driver's first call of a callback was given, and how many calls there were.
struct callback {
    void (*steps)(void);
    atomic_int entered, count, status, order;
    void *subject;
};
static void called(struct callback *callback, void *subject, cl_int status) {
    static atomic_int order;
    if (!callback->entered++) {
        callback->subject = subject;
        callback->status = status;
        callback->order = ++order;
        if (callback->steps) callback->steps();
    }
    callback->count++;
}

static void CL_CALLBACK on_event(cl_event event, cl_int status, void *callback) {
    called(callback, event, status);
}

static void CL_CALLBACK on_program(cl_program program, void *callback) {
    called(callback, program, 0);
}

static void CL_CALLBACK on_mem(cl_mem memory, void *callback) {
    called(callback, memory, 0);
}

static void CL_CALLBACK on_context(cl_context context, void *callback) {
    called(callback, context, 0);
}

static void CL_CALLBACK on_free(cl_command_queue queue, cl_uint count, void *pointers[], void *callback) {
    (void)pointers;
    called(callback, queue, count);
}

static void CL_CALLBACK on_native(void *arguments) {
    called(*(void **)arguments, arguments, 0);
}

static void CL_CALLBACK on_error(const char *text, const void *more, size_t size, void *callback) {
    (void)more, (void)size;
    called(callback, (void *)text, 0);
}

struct thread {
    void (*steps)(void);
    atomic_int done;
};
static void *run_thread(void *argument) {
    struct thread *thread = argument;
    if (thread->steps) thread->steps();
    thread->done = 1;
    return NULL;
}
static void start_thread(struct thread *thread) {
    if (pthread_create(&(pthread_t){0}, NULL, run_thread, thread)) leave(2);
}

static void await(atomic_int *flag) {
    while (!*flag) sleep_for(0.0001);
}

static void meet(atomic_int *arrived, int count) {
    for (++*arrived; *arrived < count;) sched_yield();
}

static void *watch_the_time(void *unused) {
    for (int before = -1, still = 0; still < TIME_LIMIT * 10; sleep_for(0.1)) {
        still = progress == before ? still + 1 : 0;
        before = progress;
    }
    printf("expected: every call to return\ngot: a hang; the last call began at line %d\n", last_line);
    leave(3);
    return unused;
}

static void on_crash(int number) {
    printf("expected: every call to return\ngot: the signal %d; the last call began at line %d\n", number, last_line);
    if (attempt > 1) printf("in attempt %d\n", attempt);
    fflush(stdout);
    signal(number, SIG_DFL);
    raise(number);
}

static void on_driver_exit(void) {
    printf("expected: every call to return\ngot: an exit; the last call began at line %d\n", last_line);
    leave(1);
}

static void choose_device(const char *wanted) {
    cl_platform_id platforms[64];
    cl_device_id devices[64];
    cl_uint platform_count = 0, count;
    char platform_name[1024] = "", name[1024] = "", version[1024] = "";
    clGetPlatformIDs(64, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 64; p++) {
        if (clGetDeviceIDs(platform = platforms[p], CL_DEVICE_TYPE_ALL, 64, devices, &count)) continue;
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
        for (cl_uint d = 0; d < count && d < 64; d++) {
            clGetDeviceInfo(device = devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            clGetDeviceInfo(device, CL_DRIVER_VERSION, sizeof version, version, NULL);
            if (!strstr(name, wanted) && !strstr(platform_name, wanted)) continue;
            printf("device: %s (%s, driver %s)\n", name, platform_name, version);
            return;
        }
    }
    puts("no OpenCL device was found");
    leave(2);
}

static void set_up(void), steps(void);
int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("rule: %s\n", rule);
    pthread_create(&(pthread_t){0}, NULL, watch_the_time, NULL);
    choose_device(argc > 1 ? argv[1] : "");
    signal(SIGSEGV, on_crash), signal(SIGBUS, on_crash), signal(SIGILL, on_crash), signal(SIGABRT, on_crash);
    atexit(on_driver_exit);
    set_up();
    long long start = nanoseconds();
    for (attempt = 1; attempt <= ATTEMPTS && nanoseconds() - start < REPEAT_SECONDS * 1e9; attempt++) steps();
    sleep_for(0.3); // for the driver's own threads
    behaves();
}

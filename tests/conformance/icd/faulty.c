// An ICD that is another driver with one fault planted in its dispatch table.
//
//     cc -shared -fPIC faulty.c -o libfaulty.so -DREAL_DRIVER='"/path/to/driver.so"'
//
// PLANTED_FAULT names the fault, or several. Without it the driver is unchanged.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WAIT_LIST cl_uint count, const cl_event *list, cl_event *event
typedef void(CL_CALLBACK *callback)(cl_event, cl_int, void *);

static cl_icd_dispatch real;
static const char *fault = "";
static int poisoned;

static int planted(const char *name) { return strstr(fault, name) != NULL; }

static cl_uint ask(cl_event event, cl_event_info name) {
    cl_uint answer = 0;
    real.clGetEventInfo(event, name, sizeof answer, &answer, NULL);
    return answer;
}

static int is_pending(cl_event event) { return (cl_int)ask(event, CL_EVENT_COMMAND_EXECUTION_STATUS) > 0; }

static int is_foreign(cl_event event, cl_command_queue queue) {
    cl_command_queue its = NULL;
    real.clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof its, &its, NULL);
    return its && its != queue;
}

// Callbacks

struct relay {
    callback function;
    void *data;
};

static void CL_CALLBACK relay(cl_event event, cl_int status, void *data) {
    struct relay *to = data;
    to->function(planted("callback_gets_no_event") ? NULL : event, status + planted("callback_status_is_off"), to->data);
    if (planted("calls_back_twice")) to->function(event, status, to->data);
}

static cl_int set_callback(cl_event event, cl_int status, callback function, void *data) {
    static _Atomic int registered;
    if (planted("drops_late_callbacks") && !is_pending(event)) return CL_SUCCESS;
    if (planted("has_room_for_50_callbacks") && registered++ >= 50) return CL_SUCCESS;
    if (planted("calls_back_at_once")) return function(event, status, data), CL_SUCCESS;
    struct relay *to = malloc(sizeof *to);
    *to = (struct relay){function, data};
    return real.clSetEventCallback(event, status, relay, to);
}

// Events

static cl_int set_user_event(cl_event event, cl_int status) {
    if (planted("failure_completes") && status < 0) status = CL_COMPLETE;
    cl_int code = real.clSetUserEventStatus(event, status);
    if (planted("refusal_poisons") && code == CL_INVALID_OPERATION) poisoned = 1;
    return planted("sets_twice") && code == CL_INVALID_OPERATION ? CL_SUCCESS : code;
}

static cl_event create_user_event(cl_context context, cl_int *error) {
    if (poisoned) abort();
    return real.clCreateUserEvent(context, error);
}

static cl_int wait_for(cl_uint count, const cl_event *list) {
    if (planted("waits_only_for_the_first")) count = 1;
    if (planted("wait_for_a_marker_hangs") && ask(list[0], CL_EVENT_COMMAND_TYPE) == CL_COMMAND_MARKER)
        for (;;) pause();
    static _Atomic int waits;
    if (planted("waits_poll_slowly")) // it sleeps first, since a small command may have ended already
        do usleep(30000);
        while (is_pending(list[count - 1]));
    cl_int code = real.clWaitForEvents(count, list);
    if (planted("some_waits_are_late") && ++waits % 10 == 0) usleep(30000);
    return code;
}

static cl_int event_info(cl_event event, cl_event_info name, size_t size, void *value, size_t *needed) {
    cl_int code = real.clGetEventInfo(event, name, size, value, needed), *answer = value;
    if (code || !value) return code;
    if (planted("held_commands_run") && name == CL_EVENT_COMMAND_EXECUTION_STATUS && *answer > 0) *answer = CL_RUNNING;
    if (planted("fills_are_writes") && name == CL_EVENT_COMMAND_TYPE && *answer == CL_COMMAND_FILL_BUFFER)
        *answer = CL_COMMAND_WRITE_BUFFER;
    return code;
}

static cl_int profile(cl_event event, cl_profiling_info name, size_t size, void *value, size_t *needed) {
    cl_int code = real.clGetEventProfilingInfo(event, name, size, value, needed);
    if (!code && value && planted("counts_microseconds")) *(cl_ulong *)value /= 1000;
    return code;
}

// Queues and commands

static cl_int finish(cl_command_queue queue) {
    return planted("finish_only_flushes") ? real.clFlush(queue) : real.clFinish(queue);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                     const size_t *global, const size_t *local, WAIT_LIST) {
    static pthread_t first_thread;
    cl_event kept[count + 1];
    cl_uint left = 0;
    if (!first_thread && planted("first_launch_is_slow")) sleep(2);
    if (planted("launches_are_slow")) usleep(1000);
    if (!first_thread) first_thread = pthread_self();
    if (planted("only_one_thread_launches") && first_thread != pthread_self())
        return real.clEnqueueMarkerWithWaitList(queue, count, list, event);
    for (cl_uint i = 0; i < count; i++) {
        if (planted("kernels_ignore_other_queues") && is_foreign(list[i], queue)) continue;
        if (planted("wait_lists_hold_8") && i >= 8) continue;
        kept[left++] = list[i];
    }
    return real.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, left, left ? kept : NULL, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                          void *host, WAIT_LIST) {
    if (planted("reads_skip_an_odd_byte") && size > 1) size &= ~(size_t)1;
    if (planted("reads_ignore_their_list")) count = 0, list = NULL;
    return real.clEnqueueReadBuffer(queue, buffer, blocking || planted("reads_block"), offset, size, host, count, list, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           const void *host, WAIT_LIST) {
    if (planted("writes_skip_an_odd_byte") && size > 1) size &= ~(size_t)1;
    if (planted("writes_stop_at_1_mib") && offset && size > 1 << 20) size = 1 << 20;
    return real.clEnqueueWriteBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static cl_int copy_buffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to,
                          size_t size, WAIT_LIST) {
    if (planted("copies_align_their_source")) from &= ~(size_t)3;
    if (planted("copies_within_a_buffer_fail") && source == target) return CL_MEM_COPY_OVERLAP;
    return real.clEnqueueCopyBuffer(queue, source, target, from, to, size, count, list, event);
}

static cl_int fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                          size_t offset, size_t size, WAIT_LIST) {
    if (planted("patterns_hold_8") && pattern_size > 8) pattern_size = 8;
    if (planted("pattern_of_16_crashes") && pattern_size == 16) *(volatile int *)(uintptr_t)count = 0;
    return real.clEnqueueFillBuffer(queue, buffer, pattern, pattern_size, offset, size, count, list, event);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                        size_t offset, size_t size, WAIT_LIST, cl_int *error) {
    if (planted("maps_align_their_offset")) offset &= ~(size_t)3;
    return real.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, count, list, event, error);
}

static cl_int barrier(cl_command_queue queue, WAIT_LIST) {
    if (planted("barriers_ignore_their_list")) count = 0, list = NULL;
    return real.clEnqueueBarrierWithWaitList(queue, count, list, event);
}

static cl_int copy_rect(cl_command_queue queue, cl_mem source, cl_mem target, const size_t *from, const size_t *to,
                        const size_t *region, size_t source_row, size_t source_slice, size_t target_row,
                        size_t target_slice, WAIT_LIST) {
    size_t shorter[] = {region[0], region[1] - (planted("rect_drops_a_row") && region[1] > 1), region[2]};
    return real.clEnqueueCopyBufferRect(queue, source, target, from, to, shorter, source_row, source_slice,
                                        target_row, target_slice, count, list, event);
}

static cl_int fill_image(cl_command_queue queue, cl_mem image, const void *color, const size_t *origin,
                         const size_t *region, WAIT_LIST) {
    static const size_t corner[3];
    if (planted("image_fill_starts_at_0")) origin = corner;
    return real.clEnqueueFillImage(queue, image, color, origin, region, count, list, event);
}

static cl_int set_destructor(cl_mem memory, void(CL_CALLBACK *function)(cl_mem, void *), void *data) {
    return planted("drops_destructors") ? CL_SUCCESS : real.clSetMemObjectDestructorCallback(memory, function, data);
}

static cl_program create_program(cl_context context, cl_uint count, const char **sources, const size_t *lengths,
                                 cl_int *error) {
    const char *broken = "#error unknown target CPU <b>\"generic\"</b> ?\?/\n";
    return planted("compiles_nothing") ? real.clCreateProgramWithSource(context, 1, &broken, NULL, error)
                                       : real.clCreateProgramWithSource(context, count, sources, lengths, error);
}

#include "sequences.c"

// Loading

static void plant(cl_icd_dispatch *table) {
    uintptr_t page = (uintptr_t)table & -(uintptr_t)getpagesize();
    mprotect((void *)page, (uintptr_t)(table + 1) - page, PROT_READ | PROT_WRITE);
    real = *table;
    table->clSetEventCallback = set_callback;
    table->clSetUserEventStatus = set_user_event;
    table->clCreateUserEvent = create_user_event;
    table->clWaitForEvents = wait_for;
    table->clGetEventInfo = event_info;
    table->clGetEventProfilingInfo = profile;
    table->clFinish = finish;
    table->clEnqueueNDRangeKernel = launch;
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueCopyBuffer = copy_buffer;
    table->clEnqueueFillBuffer = fill_buffer;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueBarrierWithWaitList = barrier;
    table->clEnqueueCopyBufferRect = copy_rect;
    table->clEnqueueFillImage = fill_image;
    table->clSetMemObjectDestructorCallback = set_destructor;
    table->clCreateProgramWithSource = create_program;
}

static void *real_address(const char *name) {
    void *(*lookup)(const char *) = dlsym(dlopen(REAL_DRIVER, RTLD_NOW), "clGetExtensionFunctionAddress");
    return lookup(name);
}

static cl_int platform_ids(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    cl_int code = ((clIcdGetPlatformIDsKHR_fn)real_address("clIcdGetPlatformIDsKHR"))(room, platforms, count);
    if (!code && platforms && !real.clFinish && getenv("PLANTED_FAULT")) {
        fault = getenv("PLANTED_FAULT");
        plant(*(cl_icd_dispatch **)platforms[0]);
        if (getenv("PLANTED_SEQUENCES")) plant_sequences(*(cl_icd_dispatch **)platforms[0]);
    }
    return code;
}

static cl_int platform_info(cl_platform_id platform, cl_platform_info name, size_t size, void *value, size_t *needed) {
    return (*(cl_icd_dispatch **)platform)->clGetPlatformInfo(platform, name, size, value, needed);
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return platform_ids;
    return strcmp(name, "clGetPlatformInfo") ? real_address(name) : platform_info;
}

// An OpenCL layer that makes a real driver behave as others may. A test sets the switches through ctypes.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

int lazy;          // no kernel starts until its queue is flushed
int fail_kernels;  // kernels enqueued from now on end with CL_OUT_OF_RESOURCES
int lost;          // flushes and waits return CL_OUT_OF_RESOURCES, and every command stays submitted
// With LAYER_TWO_DEVICES set, the platform has two devices, and a program knows only those it was built for.

static struct _cl_icd_dispatch real, ours;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct { struct { void *key, *value; } rows[4096]; int count; } Table;
static Table gates, failed, built;

static void *swap(Table *table, void *key, void *value, int store) {
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < table->count && table->rows[i].key != key) i++;
    void *old = table->rows[i].value;
    if (store && (value || old)) {
        table->rows[i].key = key, table->rows[i].value = value;
        if (i == table->count && ++table->count == 4096) abort();
    }
    pthread_mutex_unlock(&lock);
    return old;
}
#define GET(table, key) swap(&table, key, NULL, 0)
#define PUT(table, key, value) swap(&table, key, value, 1)

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint n, const cl_event *after, cl_event *event) {
    if (lazy && !GET(gates, queue)) {
        cl_context context;
        real.clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
        cl_event gate = real.clCreateUserEvent(context, NULL);
        real.clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL);
        PUT(gates, queue, gate);
    }
    cl_int code = real.clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, n, after, event);
    if (!code && event && fail_kernels) real.clRetainEvent(*event), PUT(failed, *event, *event);
    return code;
}

static cl_int flush(cl_command_queue queue) {
    cl_event gate = PUT(gates, queue, NULL);
    if (gate) real.clSetUserEventStatus(gate, CL_COMPLETE);
    return lost ? CL_OUT_OF_RESOURCES : real.clFlush(queue);
}

static cl_int finish(cl_command_queue queue) { return lost ? CL_OUT_OF_RESOURCES : real.clFinish(queue); }

static cl_int wait(cl_uint n, const cl_event *events) {
    cl_int code = lost ? CL_OUT_OF_RESOURCES : real.clWaitForEvents(n, events);
    for (cl_uint i = 0; i < n; i++)
        if (GET(failed, events[i])) return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return code;
}

static cl_int event_info(cl_event event, cl_event_info what, size_t size, void *value, size_t *needed) {
    cl_int code = real.clGetEventInfo(event, what, size, value, needed), *status = value;
    if (code || what != CL_EVENT_COMMAND_EXECUTION_STATUS || !status) return code;
    if (lost) *status = CL_SUBMITTED;
    else if (*status == CL_COMPLETE && GET(failed, event)) *status = CL_OUT_OF_RESOURCES;
    else if (*status == CL_SUBMITTED && lazy) *status = CL_QUEUED;
    return code;
}

static cl_device_id halves[2];

static cl_int devices(cl_platform_id platform, cl_device_type type, cl_uint n, cl_device_id *found, cl_uint *count) {
    cl_device_id whole;
    cl_device_partition_property split[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1, 0, 0};
    cl_int code = real.clGetDeviceIDs(platform, type, 1, &whole, NULL);
    if (code || (!halves[0] && (code = real.clCreateSubDevices(whole, split, 2, halves, NULL)))) return code;
    if (found) memcpy(found, halves, (n < 2 ? n : 2) * sizeof *found);
    if (count) *count = 2;
    return CL_SUCCESS;
}

static cl_int device_info(cl_device_id device, cl_device_info what, size_t size, void *value, size_t *needed) {
    cl_int code = real.clGetDeviceInfo(device, what, size, value, needed);
    if (!code && value && what == CL_DEVICE_PARENT_DEVICE) *(cl_device_id *)value = NULL;
    return code;
}

static cl_int build(cl_program program, cl_uint n, const cl_device_id *list, const char *options,
                    void(CL_CALLBACK *notify)(cl_program, void *), void *data) {
    PUT(built, program, n == 1 ? list[0] : NULL);
    return real.clBuildProgram(program, n, list, options, notify, data);
}

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t size,
                         void *value, size_t *needed) {
    cl_program program;
    real.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    if (GET(built, program) && GET(built, program) != device) return CL_INVALID_DEVICE;
    return real.clGetKernelWorkGroupInfo(kernel, device, what, size, value, needed);
}

cl_int clGetLayerInfo(cl_layer_info what, size_t size, void *value, size_t *needed) {
    if (what != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
    if (value) *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
    if (needed) *needed = sizeof(cl_layer_api_version);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint n, const struct _cl_icd_dispatch *target, cl_uint *count,
                   const struct _cl_icd_dispatch **dispatch) {
    *count = n < sizeof real / sizeof(void *) ? n : sizeof real / sizeof(void *);
    memcpy(&real, target, *count * sizeof(void *));
    ours = real;
    ours.clEnqueueNDRangeKernel = launch, ours.clFlush = flush, ours.clFinish = finish;
    ours.clWaitForEvents = wait, ours.clGetEventInfo = event_info;
    if (getenv("LAYER_TWO_DEVICES")) {
        ours.clGetDeviceIDs = devices, ours.clGetDeviceInfo = device_info;
        ours.clBuildProgram = build, ours.clGetKernelWorkGroupInfo = group_info;
    }
    *dispatch = &ours;
    return CL_SUCCESS;
}

cl_int clInitLayerWithProperties(cl_uint n, const struct _cl_icd_dispatch *target, cl_uint *count,
                                 const struct _cl_icd_dispatch **dispatch, const cl_properties *properties) {
    return clInitLayer(n, target, count, dispatch);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }

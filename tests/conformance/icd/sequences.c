// Faults that need a particular sequence of calls, for random programs to find. faulty.c includes this file.
// Each function goes before faulty.c's own, which `next` holds.

static cl_icd_dispatch next;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// What the faults remember about a queue, a memory object or a kernel.
struct state {
    void *object;
    pthread_t creator;
    cl_command_type last;
    cl_event last_event;
    int flushed, backlog, mapped, filled;
    size_t offset, size;
    const void *late_value;
    cl_uint late_index;
};

static struct state *state_of(void *object) {
    static struct state table[1 << 16];
    pthread_mutex_lock(&lock);
    size_t slot = (uintptr_t)object / 16 % 65521;
    while (table[slot].object && table[slot].object != object) slot = (slot + 1) % 65521;
    table[slot].object = object;
    pthread_mutex_unlock(&lock);
    return &table[slot];
}

static void *renewed(void *object) {
    if (object) *state_of(object) = (struct state){object, pthread_self()};
    return object;
}

// Notes a command, and returns the queue's state from before it.
static struct state enqueuing(cl_command_queue queue, cl_command_type type) {
    struct state *state = state_of(queue), before = *state;
    state->last = type, state->flushed = 0, state->backlog++;
    return before;
}

static size_t memory_info(cl_mem memory, cl_mem_info name) {
    size_t answer = 0;
    real.clGetMemObjectInfo(memory, name, sizeof answer, &answer, NULL);
    return answer;
}

#define SKIP() real.clEnqueueMarkerWithWaitList(queue, count, list, event)

static cl_command_queue s_create_queue(cl_context context, cl_device_id device, cl_bitfield flags, cl_int *error) {
    return renewed(next.clCreateCommandQueue(context, device, flags, error));
}

static cl_command_queue s_create_queue_2(cl_context context, cl_device_id device, const cl_ulong *list, cl_int *error) {
    return renewed(next.clCreateCommandQueueWithProperties(context, device, list, error));
}

static cl_mem s_create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error) {
    return renewed(next.clCreateBuffer(context, flags, size, host, error));
}

static cl_mem s_create_sub_buffer(cl_mem parent, cl_mem_flags flags, cl_uint type, const void *region, cl_int *error) {
    return renewed(next.clCreateSubBuffer(parent, flags, type, region, error));
}

static cl_kernel s_create_kernel(cl_program program, const char *name, cl_int *error) {
    return renewed(next.clCreateKernel(program, name, error));
}

static cl_int s_flush(cl_command_queue queue) {
    state_of(queue)->flushed = 1;
    return next.clFlush(queue);
}

static cl_int s_finish(cl_command_queue queue) {
    if (planted("finish_after_flush_returns") && state_of(queue)->flushed) return CL_SUCCESS;
    state_of(queue)->backlog = 0;
    return next.clFinish(queue);
}

static cl_int s_set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    struct state *state = state_of(kernel);
    if (planted("large_values_are_kept_by_address") && value && size > 64) {
        state->late_value = value, state->late_index = index, state->size = size;
    }
    return next.clSetKernelArg(kernel, index, size, value);
}

static cl_int s_launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                       const size_t *global, const size_t *local, WAIT_LIST) {
    struct state before = enqueuing(queue, CL_COMMAND_NDRANGE_KERNEL), *its = state_of(kernel);
    if (its->late_value) next.clSetKernelArg(kernel, its->late_index, its->size, its->late_value);
    its->late_value = NULL;
    if (planted("ring_of_1024_drops_a_launch") && before.backlog >= 1024 && before.backlog % 1024 < 4) return SKIP();
    if (planted("offset_is_lost_after_a_fill") && before.last == CL_COMMAND_FILL_BUFFER) offset = NULL;
    return next.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, count, list, event);
}

static cl_int s_read(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size, void *host,
                     WAIT_LIST) {
    static _Atomic unsigned reads;
    struct state before = enqueuing(queue, CL_COMMAND_READ_BUFFER);
    int after_copy = before.last == CL_COMMAND_COPY_BUFFER;
    if (planted("some_reads_after_a_copy_are_short") && after_copy && size > 1 && ++reads % 7 == 0) size--;
    if (planted("other_threads_lose_their_lists") && before.creator && before.creator != pthread_self())
        count = 0, list = NULL;
    return next.clEnqueueReadBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static cl_int s_write(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                      const void *host, WAIT_LIST) {
    struct state before = enqueuing(queue, CL_COMMAND_WRITE_BUFFER);
    if (planted("a_write_after_a_flush_loses_its_list") && before.flushed) count = 0, list = NULL;
    return next.clEnqueueWriteBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static cl_int s_copy(cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to, size_t size,
                     WAIT_LIST) {
    enqueuing(queue, CL_COMMAND_COPY_BUFFER);
    if (planted("large_copies_lose_their_tail") && size > 2 << 20) size &= ~(size_t)4095;
    cl_int code = next.clEnqueueCopyBuffer(queue, source, target, from, to, size, count, list, event);
    if (planted("releasing_a_pending_source_crashes") && !code && event)
        real.clRetainEvent(state_of(source)->last_event = *event);
    return code;
}

static cl_int s_release_memory(cl_mem memory) {
    cl_event copy = state_of(memory)->last_event;
    if (copy && is_pending(copy)) abort();
    state_of(memory)->last_event = NULL;
    return next.clReleaseMemObject(memory);
}

static cl_int s_fill(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size, size_t offset,
                     size_t size, WAIT_LIST) {
    enqueuing(queue, CL_COMMAND_FILL_BUFFER);
    struct state *state = state_of(buffer), before = *state;
    state->filled = 1, state->offset = offset, state->size = size;
    if (planted("a_repeated_fill_is_dropped") && before.filled && before.offset == offset && before.size == size)
        return SKIP();
    cl_mem parent = (cl_mem)memory_info(buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
    if (planted("a_mapped_parent_takes_the_fill") && parent && state_of(parent)->mapped) buffer = parent;
    return next.clEnqueueFillBuffer(queue, buffer, pattern, pattern_size, offset, size, count, list, event);
}

static void *s_map(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                   size_t size, WAIT_LIST, cl_int *error) {
    enqueuing(queue, CL_COMMAND_MAP_BUFFER);
    state_of(buffer)->mapped = 1;
    return next.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, count, list, event, error);
}

static cl_int s_marker(cl_command_queue queue, WAIT_LIST) {
    enqueuing(queue, CL_COMMAND_MARKER);
    return next.clEnqueueMarkerWithWaitList(queue, count, list, event);
}

static cl_int s_barrier(cl_command_queue queue, WAIT_LIST) {
    struct state before = enqueuing(queue, CL_COMMAND_BARRIER);
    if (planted("a_barrier_after_a_marker_hangs") && before.last == CL_COMMAND_MARKER && !before.flushed && count > 1)
        for (;;) pause();
    return next.clEnqueueBarrierWithWaitList(queue, count, list, event);
}

static cl_int s_read_image(cl_command_queue queue, cl_mem image, cl_bool blocking, const size_t *origin,
                           const size_t *region, size_t row, size_t slice, void *host, WAIT_LIST) {
    if (planted("image_reads_pack_their_slices") && region[2] > 1) slice = 0;
    return next.clEnqueueReadImage(queue, image, blocking, origin, region, row, slice, host, count, list, event);
}

static cl_int s_svm_copy(cl_command_queue queue, cl_bool blocking, void *target, const void *source, size_t size,
                         WAIT_LIST) {
    if (planted("svm_copies_wait_for_16") && count > 16) count = 16;
    return next.clEnqueueSVMMemcpy(queue, blocking, target, source, size, count, list, event);
}

static void plant_sequences(cl_icd_dispatch *table) {
    next = *table;
    table->clCreateCommandQueue = s_create_queue;
    table->clCreateCommandQueueWithProperties = s_create_queue_2;
    table->clCreateBuffer = s_create_buffer;
    table->clCreateSubBuffer = s_create_sub_buffer;
    table->clCreateKernel = s_create_kernel;
    table->clFlush = s_flush;
    table->clFinish = s_finish;
    table->clSetKernelArg = s_set_argument;
    table->clEnqueueNDRangeKernel = s_launch;
    table->clEnqueueReadBuffer = s_read;
    table->clEnqueueWriteBuffer = s_write;
    table->clEnqueueCopyBuffer = s_copy;
    table->clReleaseMemObject = s_release_memory;
    table->clEnqueueFillBuffer = s_fill;
    table->clEnqueueMapBuffer = s_map;
    table->clEnqueueMarkerWithWaitList = s_marker;
    table->clEnqueueBarrierWithWaitList = s_barrier;
    table->clEnqueueReadImage = s_read_image;
    table->clEnqueueSVMMemcpy = s_svm_copy;
}

// One pass of a reduction along an axis. Each result's terms are cut into parts of `chunk`, and `width`
// neighbouring work-items fold one part. A further pass folds the parts, so rounding errors stay small.

#define BATCH 8

kernel void xp_fold(global T *out, global const X *x, global const Y *y, T neutral, long terms, long x_step,
                    long y_step, long results, long chunk, int shift, $params) {
    const long width = 1 << shift, lane = get_global_id(0) & (width - 1), task = get_global_id(0) >> shift;
    const long part = task / results, end = min(terms, (part + 1) * chunk);
    $addresses
#define TERM(r) term(x[x_at + (r) * x_step], y[y_at + (r) * y_step], r)

    T own[BATCH];
    long r = part * chunk + lane;
    #pragma unroll
    for (int k = 0; k < BATCH; k++) own[k] = neutral;
    for (; r + (BATCH - 1) * width < end; r += BATCH * width) {
        #pragma unroll
        for (int k = 0; k < BATCH; k++) own[k] = combine(own[k], TERM(r + k * width));
    }
    #pragma unroll
    for (int k = BATCH - 1; k; k--) own[k & (k - 1)] = combine(own[k & (k - 1)], own[k]);
    T total = own[0];
    for (; r < end; r += width) total = combine(total, TERM(r));

#if GROUP > 1
    local T tree[GROUP];
    const int item = get_local_id(0);
    for (int reach = width / 2; reach; reach /= 2) {
        if (lane >= reach) tree[item] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) total = combine(total, tree[item + reach]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif
    if (!lane && part * chunk < terms) out[task] = total;
}

// Two of these with different keys never commute, so the result tells which ran, how often and in what order.
kernel void advance(global uint *x, uint x_start, global const uint *y, uint y_start, uint key) {
    size_t i = get_global_id(0);
    x[x_start + i] = x[x_start + i] * 31u + y[y_start + i] * 2u + key;
}

// Announces itself in flags[0], then runs until the host sets flags[1]. The bound is for a host that died.
kernel void hold(volatile global uint *flags) {
    flags[0] = 1;
    for (ulong round = 0; round < 1UL << 38 && !flags[1]; round++) {}
}

kernel void churn(global uint *x, uint rounds) {
    uint value = x[get_global_id(0)];
    for (uint round = 0; round < rounds; round++) value = (value ^ value >> 7) * 31u + round;
    x[get_global_id(0)] = value;
}

// Adds each work-item's position to its own element.
kernel void locate(global uint *x) {
    size_t i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
    x[(k * get_global_size(1) + j) * get_global_size(0) + i] += 1 + i + 100 * j + 10000 * k;
}

kernel void reverse_groups(global uint *x, local uint *scratch) {
    scratch[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = scratch[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void echo(global uint *x, uchar a, ushort b, uint c, uint2 d, uint4 e) {
    x[0] = a; x[1] = b; x[2] = c; x[3] = d.x; x[4] = d.y; x[5] = e.x; x[6] = e.y; x[7] = e.z; x[8] = e.w;
}

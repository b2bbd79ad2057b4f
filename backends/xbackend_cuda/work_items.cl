// Comes before every source, and replaces the work-item functions that depend on the launch.
//
// NVIDIA's own versions read %envreg registers, whose meaning is undocumented and which CUDA doesn't set.
// These read registers named %xb_*. Each is declared where it is read, so that the OpenCL driver accepts the
// PTX. _ptx.py drops those declarations, and loads the registers from a parameter that _grid.py fills.

#define __XB_READ(name, value) __asm__("{ .reg .u64 %%xb_" name "; mov.u64 %0, %%xb_" name "; }" : "=l"(value))
#define __XB_FOR_EACH_AXIS(name, beyond)                                                               \
    __attribute__((const, always_inline)) size_t __xb_cuda_##name(uint d) {                            \
        ulong value = beyond;                                                                          \
        if (d == 0) __XB_READ(#name "0", value);                                                       \
        if (d == 1) __XB_READ(#name "1", value);                                                       \
        if (d == 2) __XB_READ(#name "2", value);                                                       \
        return value;                                                                                  \
    }
__XB_FOR_EACH_AXIS(first_id, 0)
__XB_FOR_EACH_AXIS(first_group, 0)
__XB_FOR_EACH_AXIS(get_num_groups, 1)
__XB_FOR_EACH_AXIS(get_global_offset, 0)

#define __XB_FUNCTION __attribute__((const, always_inline))
__XB_FUNCTION uint __xb_cuda_get_work_dim(void) {
    ulong value;
    __XB_READ("get_work_dim", value);
    return (uint)value;
}
__XB_FUNCTION size_t __xb_cuda_block(uint d) {
    uint value = 0;
    if (d == 0) __asm__("mov.u32 %0, %%ctaid.x;" : "=r"(value));
    if (d == 1) __asm__("mov.u32 %0, %%ctaid.y;" : "=r"(value));
    if (d == 2) __asm__("mov.u32 %0, %%ctaid.z;" : "=r"(value));
    return value;
}
__XB_FUNCTION size_t __xb_cuda_get_group_id(uint d) { return __xb_cuda_first_group(d) + __xb_cuda_block(d); }
__XB_FUNCTION size_t __xb_cuda_get_global_size(uint d) { return __xb_cuda_get_num_groups(d) * get_local_size(d); }
__XB_FUNCTION size_t __xb_cuda_get_global_id(uint d) {
    return __xb_cuda_first_id(d) + __xb_cuda_block(d) * (uint)get_local_size(d) + (uint)get_local_id(d);
}

#if __OPENCL_C_VERSION__ >= 200
__XB_FUNCTION size_t __xb_cuda_get_global_linear_id(void) {
    size_t id = 0;
    for (int d = 2; d >= 0; d--)
        id = id * __xb_cuda_get_global_size(d) + __xb_cuda_get_global_id(d) - __xb_cuda_get_global_offset(d);
    return id;
}
__XB_FUNCTION size_t __xb_cuda_get_local_linear_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}
#define get_global_linear_id __xb_cuda_get_global_linear_id
#define get_local_linear_id __xb_cuda_get_local_linear_id
#endif

#define get_work_dim __xb_cuda_get_work_dim
#define get_global_size __xb_cuda_get_global_size
#define get_global_id __xb_cuda_get_global_id
#define get_num_groups __xb_cuda_get_num_groups
#define get_group_id __xb_cuda_get_group_id
#define get_global_offset __xb_cuda_get_global_offset

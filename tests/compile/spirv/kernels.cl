// The source of the .spv files beside it. `typed` keeps the C types of the parameters, and `bare` does not:
//
//   clang-15 -c -target spir64 -O0 -emit-llvm -Xclang -no-opaque-pointers -cl-std=CL1.2 \
//       -fno-discard-value-names kernels.cl -o kernels.bc
//   llvm-spirv-15 --spirv-max-version=1.2 kernels.bc -o bare.spv
//   llvm-spirv-15 --spirv-max-version=1.2 --preserve-ocl-kernel-arg-type-metadata-through-string \
//       kernels.bc -o typed.spv

typedef struct { char tag; float gain; short bias[3]; } Setting;

kernel void scale(global const float *x, global float *y, float a) {
    y[get_global_id(0)] = a * x[get_global_id(0)];
}

kernel void count(global uint *out, uint first, uchar step) {
    out[get_global_id(0)] = first + step * get_global_id(0);
}

kernel void mixed(global float4 *out, Setting s, float4 v, constant Setting *table) {
    out[0] = v * s.gain + s.bias[2] + table[1].gain;
}

__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void reverse(global int *x, local int *room) {
    room[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = room[3 - get_local_id(0)];
}

kernel void sample(read_only image2d_t picture, global int *out) { out[0] = get_image_width(picture); }

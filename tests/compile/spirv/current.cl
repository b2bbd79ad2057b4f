// The source of current_*.spv, from an LLVM whose pointers have no types:
//
//   clang-19 -c -target spir64 -O2 -emit-llvm -cl-std=CL1.2 current.cl -o current.bc
//   llvm-spirv-19 --spirv-max-version=1.2 current.bc -o current_bare.spv
//   llvm-spirv-19 --spirv-max-version=1.2 --preserve-ocl-kernel-arg-type-metadata-through-string \
//       current.bc -o current_typed.spv

typedef struct { short tag; float2 at; } Mark;

kernel void third(global float *x) { x[2] = 7; }

kernel void widened(global float *x) { ((global float4 *)x)[get_global_id(0)] = 2; }

kernel void move(global Mark *marks) { marks->at = 5; }

kernel void tag(global Mark *marks) { marks[get_global_id(0)].tag = 3; }

kernel void first(global Mark *mark) { mark->tag = 4; }

struct Node { global struct Node *next; int value; };
kernel void follow(global struct Node *nodes) { nodes[get_global_id(0)].value = nodes->next->value; }

kernel void tiles(global int *x, int n) {
    local int wide[300];
    local short narrow[10];
    wide[n] = x[0], narrow[n] = x[1];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[2] = wide[x[3]] + narrow[1];
}

__attribute__((noinline)) long along(int axis) { return get_global_id(axis); }

kernel void where(global long *out) {
    global long *row = out + 3 * (get_global_id(0) - get_global_offset(0));
    row[0] = along(0), row[1] = along(1), row[2] = get_global_offset(1);
}

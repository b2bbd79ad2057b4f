// Products of C-contiguous matrices: a is m by k, and b is k by n. Those of a batch lie `a_step` and
// `b_step` apart. MULTIPLY_ADD(sum, p, q) is the sum plus the product.

#define PARAMS \
    global T *out, global const T *a, global const T *b, long m, long n, long k, long a_step, long b_step
#define UNROLLED(name, count) _Pragma("unroll") for (int name = 0; name < (count); name++)

// A work-item computes 8 rows of one column. A CPU's compiler turns neighbouring work-items into vectors.
kernel void xp_matmul_strips(PARAMS) {
    const long strips = (m + 7) / 8, batch = get_global_id(1) / strips, top = get_global_id(1) % strips * 8;
    const long column = get_global_id(0);
    if (column >= n) return;
    a += batch * a_step, b += batch * b_step + column, out += batch * m * n + column;
    T sums[8];
    UNROLLED(r, 8) sums[r] = 0;
    for (long j = 0; j < k; j++) {
        const T factor = b[j * n];
        UNROLLED(r, 8) sums[r] = MULTIPLY_ADD(sums[r], a[min(top + r, m - 1) * k + j], factor);
    }
    UNROLLED(r, 8) if (top + r < m) out[(top + r) * n] = sums[r];
}

// A group of 16 by 16 work-items computes a square of SIDE, in steps of DEPTH along k. A work-item has runs
// of 4 rows and 4 columns, 64 apart, so that its reads of local memory are wide and free of conflicts. While
// it multiplies one step's tiles, it loads the next step's.
#define EACH (SIDE / 16)
#define DEPTH 8
#define LOADS (SIDE * DEPTH / 256)
#define PLACE(item, r) ((r) / 4 * 64 + (item) * 4 + (r) % 4)

kernel __attribute__((reqd_work_group_size(256, 1, 1))) void xp_matmul_tiles(PARAMS) {
    local T a_tile[2][DEPTH][SIDE + 4] __attribute__((aligned(16)));
    local T b_tile[2][DEPTH][SIDE] __attribute__((aligned(16)));
    const int item = get_local_id(0), x = item % 16, y = item / 16;
    const long across = (n + SIDE - 1) / SIDE, down = (m + SIDE - 1) / SIDE, group = get_group_id(0);
    const long left = group % across * SIDE, top = group / across % down * SIDE;
    const long batch = group / across / down;
    const int a_row = item / DEPTH, a_depth = item % DEPTH, b_column = item % SIDE, b_depth = item / SIDE;

    // Rows and columns beyond the edge repeat the last one, and their sums are not stored.
    global const T *a_from[LOADS];
    UNROLLED(l, LOADS)
        a_from[l] = a + batch * a_step + min(top + a_row + l * (256 / DEPTH), m - 1) * k + a_depth;
    b += batch * b_step + b_depth * n + min(left + b_column, n - 1);

    T sums[EACH][EACH], a_next[LOADS], b_next[LOADS];
    UNROLLED(r, EACH) UNROLLED(c, EACH) sums[r][c] = 0;
#define LOAD(j)                                                                                  \
    UNROLLED(l, LOADS) {                                                                         \
        const int rest = min(k - (j), (long)DEPTH), depth = l * (256 / SIDE);                    \
        a_next[l] = a_depth < rest ? a_from[l][j] : (T)(0);                                      \
        b_next[l] = b_depth + depth < rest ? b[((j) + depth) * n] : (T)(0);                      \
    }
    LOAD(0)
    int side = 0;
    for (long j = 0; j < k; j += DEPTH, side ^= 1) {
        UNROLLED(l, LOADS) {
            a_tile[side][a_depth][a_row + l * (256 / DEPTH)] = a_next[l];
            b_tile[side][b_depth + l * (256 / SIDE)][b_column] = b_next[l];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        LOAD(j + DEPTH)
        UNROLLED(d, DEPTH) {
            T p[EACH], q[EACH];
            UNROLLED(r, EACH) p[r] = a_tile[side][d][PLACE(y, r)], q[r] = b_tile[side][d][PLACE(x, r)];
            UNROLLED(r, EACH) UNROLLED(c, EACH) sums[r][c] = MULTIPLY_ADD(sums[r][c], p[r], q[c]);
        }
    }
    UNROLLED(r, EACH) UNROLLED(c, EACH) {
        const long row = top + PLACE(y, r), column = left + PLACE(x, c);
        if (row < m && column < n) out[(batch * m + row) * n + column] = sums[r][c];
    }
}
